{{- define "betahat.name" -}}
{{ ternary .Release.Name (printf "%s-betahat" .Release.Name) (contains "betahat" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "betahat.selector" -}}
app.kubernetes.io/name: betahat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "betahat.labels" -}}
{{ include "betahat.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "betahat.metadata" -}}
name: {{ include "betahat.name" . }}
labels: {{- include "betahat.labels" . | nindent 2 }}
{{- end }}

{{/* The kubelet's gRPC probe cannot speak TLS, and its HTTPS probe has no client certificate. */}}
{{- define "betahat.probe" -}}
{{- if .tls.clientCaSecret -}}
tcpSocket: { port: grpc }
{{- else if .tls.existingSecret -}}
httpGet: { scheme: HTTPS, port: http, path: {{ .path }} }
{{- else -}}
grpc: { port: 50051 }
{{- end }}
timeoutSeconds: 3
{{- end }}

{{/* The server's flags, by name. */}}
{{- define "betahat.flags" -}}
{{- $tls := .Values.tls }}
{{- if and $tls.clientCaSecret (not $tls.existingSecret) }}
{{- fail "tls.clientCaSecret needs tls.existingSecret" }}
{{- end }}
{{- if not (or .Values.insecure (and $tls.existingSecret (or .Values.auth $tls.clientCaSecret))) }}
{{- fail "set tls.existingSecret, with auth or tls.clientCaSecret; or insecure=true, where a service mesh protects the pods" }}
{{- end -}}
auth: {{ .Values.auth }}
insecure: {{ .Values.insecure }}
max-connection-age: {{ .Values.maxConnectionAge }}
drain-timeout: {{ .Values.drainTimeout }}
{{- if $tls.existingSecret }}
tls-cert: /etc/betahat/tls/tls.crt
tls-key: /etc/betahat/tls/tls.key
{{- end }}
{{- if $tls.clientCaSecret }}
tls-client-ca: /etc/betahat/client-ca/ca.crt
{{- end }}
{{- with .Values.dask.address }}
dask: {{ quote . }}
{{- end }}
{{- end }}
