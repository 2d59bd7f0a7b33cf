apiVersion: v1
kind: Service
metadata: {{- include "betahat.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "betahat.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ if .Values.tls.existingSecret }}tls{{ else }}grpc{{ end }} }
    - { name: http, port: 8080, targetPort: http, appProtocol: {{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }} }
---
# Its name gives every ready pod's address, for clients that balance each call.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "betahat.name" . }}-headless
  labels: {{- include "betahat.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "betahat.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
