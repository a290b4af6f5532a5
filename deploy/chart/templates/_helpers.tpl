{{/* Short enough for a suffix. */}}
{{- define "descant.name" -}}
{{- $name := contains "descant" .Release.Name | ternary .Release.Name (printf "%s-descant" .Release.Name) -}}
{{- $name | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "descant.selector" -}}
app.kubernetes.io/name: descant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "descant.labels" -}}
{{ include "descant.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "descant.deployFile" -}}
[server]
listen = "0.0.0.0:8000"
voices_dir = "/voices"
drain_delay_seconds = {{ int .Values.drain.delaySeconds }}
drain_seconds = {{ int .Values.drain.seconds }}
{{- if and .Values.metrics.scrape (not (contains "public_routes" .Values.server)) }}
public_routes = ["/metrics"]
{{- end }}
{{- if .Values.service.wyomingPort }}
wyoming_listen = "0.0.0.0:10200"
{{- end }}
{{ .Values.server }}
{{ .Values.models }}
{{- end -}}
