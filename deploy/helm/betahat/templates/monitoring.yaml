{{- if .Values.monitoring.enabled }}
{{- $name := include "betahat.name" . }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "betahat.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # It makes `job` betahat, which the alerts and the dashboard expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "betahat.selector" . | nindent 6 }}
  endpoints:
    - port: http
      {{- if .Values.auth }}
      authorization:
        credentials: { name: {{ required "with auth, set monitoring.tokenSecret" .Values.monitoring.tokenSecret | quote }}, key: token }
      {{- end }}
      {{- with .Values.tls.existingSecret }}
      {{- $own := dict "serverName" (printf "%s.%s.svc" $name $.Release.Namespace) "ca" (dict "secret" (dict "name" . "key" "ca.crt")) }}
      scheme: https
      {{- range $key, $value := $.Values.monitoring.tlsConfig }}{{ $_ := set $own $key $value }}{{ end }}
      tlsConfig: {{ toJson $own }}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "betahat.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
