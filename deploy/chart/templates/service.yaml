apiVersion: v1
kind: Service
metadata:
  name: {{ include "descant.name" . }}
  labels: {{- include "descant.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "descant.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
    {{- with .Values.service.wyomingPort }}
    - {name: wyoming, port: {{ int . }}, targetPort: wyoming}
    {{- end }}
