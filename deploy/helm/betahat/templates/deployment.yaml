{{- $secrets := list
  (dict "name" "tls" "path" "/etc/betahat/tls" "secret" .Values.tls.existingSecret)
  (dict "name" "client-ca" "path" "/etc/betahat/client-ca" "secret" .Values.tls.clientCaSecret)
  (dict "name" "dask" "path" "/etc/dask" "secret" .Values.dask.existingSecret)
-}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "betahat.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "betahat.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "betahat.labels" . | nindent 8 }}
      annotations:
        checksum/store: {{ sha256sum .Values.store.url | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # A Service called betahat would set BETAHAT_PORT to an address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.drainTimeout 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "betahat.selector" . | nindent 14 }}
      containers:
        - name: betahat
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          env:
            - name: BETAHAT_STORE
              valueFrom:
                secretKeyRef: { name: {{ .Values.store.existingSecret | default (include "betahat.name" .) | quote }}, key: url }
            {{- range $flag, $value := mergeOverwrite (deepCopy .Values.settings) (include "betahat.flags" . | fromYaml) }}
            - name: BETAHAT_{{ $flag | upper | replace "-" "_" }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8080 }
          startupProbe:
            {{- include "betahat.probe" (dict "tls" .Values.tls "path" "/readyz") | nindent 12 }}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            {{- include "betahat.probe" (dict "tls" .Values.tls "path" "/readyz") | nindent 12 }}
            periodSeconds: 5
            failureThreshold: 2
          livenessProbe:
            {{- include "betahat.probe" (dict "tls" .Values.tls "path" "/healthz") | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The pod must leave every node's routing before it starts to refuse calls.
            preStop:
              exec: { command: [sleep, "5"] }
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            {{- range $secrets }}{{ if .secret }}
            - { name: {{ .name }}, mountPath: {{ .path }}, readOnly: true }
            {{- end }}{{ end }}
      volumes:
        - name: tmp
          emptyDir: { medium: Memory, sizeLimit: 256Mi }
        {{- range $secrets }}{{ if .secret }}
        - name: {{ .name }}
          secret: { secretName: {{ quote .secret }}, defaultMode: 288 } # 0440
        {{- end }}{{ end }}
