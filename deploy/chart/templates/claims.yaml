{{- range $use, $volume := .Values.volumes }}
{{- if and $volume.size (not $volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "descant.name" $ }}-{{ $use }}
  labels: {{- include "descant.labels" $ | nindent 4 }}
  {{- if eq $use "voices" }}
  annotations:
    # Voices outlive an uninstall.
    helm.sh/resource-policy: keep
  {{- end }}
spec:
  accessModes: [ReadWriteMany]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $volume.size }}}
{{- end }}
{{- end }}
