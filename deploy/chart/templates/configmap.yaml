apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "descant.name" . }}
  labels: {{- include "descant.labels" . | nindent 4 }}
data:
  descant.toml: | {{- include "descant.deployFile" . | nindent 4 }}
