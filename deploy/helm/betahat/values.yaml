image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: betahat
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# PostgreSQL. Give one of the two.
store:
  # A Secret whose key `url` is postgresql://USER:PASSWORD@HOST/DATABASE.
  existingSecret: ""
  # The chart makes that Secret from this, and Helm keeps a copy with the release.
  url: ""

tls:
  # A kubernetes.io/tls Secret, for both ports. A renewal needs no restart.
  existingSecret: ""
  # A Secret whose key `ca.crt` must have signed every caller's certificate.
  clientCaSecret: ""

# Ask every caller for a token.
auth: true
# Allows running without TLS, or with nothing to authenticate callers, where a service mesh does that.
insecure: false

# Seconds until a gRPC client is asked to reconnect, so that new pods get their share of long-lived connections.
maxConnectionAge: 300
# Seconds for calls and fits to end once a pod is told to stop.
drainTimeout: 20
# Any other flag of `betahat serve`, by name. Sizes are in MiB. With `processes`, request a core for each.
settings:
  fit-workers: 1
  fit-memory: 1024
  model-cache: 512
  dataset-cache: 512

dask:
  # The scheduler, as tls://HOST:8786. Fits run in the pods if it is empty.
  address: ""
  # A Secret with dask.yaml and the certificates that it names. It is mounted at /etc/dask.
  existingSecret: ""

resources:
  requests: { cpu: 1, memory: 2Gi }
  # No limit on CPU: a fit would use up the quota, and predictions would be throttled with it.
  limits: { memory: 5Gi }

# Used without autoscaling.
replicas: 2
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  # Of the requested CPU.
  targetPercent: 70
# Pods that a node's drain may take away at once.
maxUnavailable: 1

service:
  type: ClusterIP
  annotations: {}

# A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring:
  enabled: false
  # Those by which your Prometheus selects them.
  labels: {}
  # A Secret whose key `token` has the role `monitor`. Needed with `auth`.
  tokenSecret: ""
  # Fields to set in the ServiceMonitor's tlsConfig. By default it trusts `ca.crt` in tls.existingSecret.
  tlsConfig: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
