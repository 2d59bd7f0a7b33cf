{{- if not .Values.store.existingSecret }}
{{- if not (hasPrefix "postgresql" .Values.store.url) }}
{{- fail "replicas share a PostgreSQL database: set store.existingSecret, or store.url to postgresql://..." }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "betahat.metadata" . | nindent 2 }}
stringData:
  url: {{ quote .Values.store.url }}
{{- end }}
