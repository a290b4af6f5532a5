{{- with .Values.autoscaling }}
{{- if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "descant.name" $ }}
  labels: {{- include "descant.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "descant.name" $ }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- range $metric, $target := dict "descant_requests_waiting" .waitingRequests "descant_requests_running" .runningRequests }}
    {{- if $target }}
    - type: Pods
      pods:
        metric: {name: {{ $metric }}}
        target: {type: AverageValue, averageValue: {{ quote $target }}}
    {{- end }}
    {{- end }}
  behavior:
    # An empty queue does not say how much room is spare, and a replica is slow to start. So shrink one at a time.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}
{{- end }}
