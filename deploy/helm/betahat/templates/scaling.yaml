apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "betahat.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "betahat.selector" . | nindent 6 }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "betahat.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "betahat.name" . }} }
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ .Values.autoscaling.targetPercent }} }
  behavior:
    # A fit fills its pod's idle cores for a while, which is no reason for more pods.
    scaleUp: { stabilizationWindowSeconds: 120 }
    scaleDown: { stabilizationWindowSeconds: 600 }
{{- end }}
