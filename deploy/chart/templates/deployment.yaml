{{- $name := include "descant.name" . }}
{{- $voices := .Values.volumes.voices }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "descant.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "descant.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{- toYaml .Values.rollout | nindent 6 }}
  # A first start may download many gigabytes.
  progressDeadlineSeconds: 3600
  template:
    metadata:
      labels: {{- include "descant.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "descant.deployFile" . | sha256sum | quote }}
        {{- if .Values.metrics.scrape }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.seconds 10 }}
      automountServiceAccountToken: false
      # A Service named descant would otherwise set variables named DESCANT_*.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "descant.selector" . | nindent 14 }}
      containers:
        - name: engine
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/descant/descant.toml
            - --log-format=json
            # The Service's name from another namespace. With no key, the engine cannot tell it from a public name.
            - --allow-host={{ include "descant.name" . }}.{{ .Release.Namespace }}
          env:
            - {name: HF_HOME, value: /models}
            - {name: XDG_CACHE_HOME, value: /cache}
            {{- with .Values.apiKey.secretName }}
            - name: DESCANT_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.apiKey.secretKey }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if .Values.service.wyomingPort }}
            - {name: wyoming, containerPort: 10200}
            {{- end }}
          # The port opens before the models load, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          {{- $resources := deepCopy .Values.resources }}
          {{- if .Values.gpu.count }}
          {{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource .Values.gpu.count)) }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/descant, readOnly: true}
            # With no claim an upload fails, instead of reaching one replica and dying with it.
            - {name: voices, mountPath: /voices, readOnly: {{ not (or $voices.existingClaim $voices.size) }}}
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- range $use, $volume := .Values.volumes }}
        - name: {{ $use }}
          {{- if or $volume.existingClaim $volume.size }}
          persistentVolumeClaim: {claimName: {{ $volume.existingClaim | default (printf "%s-%s" $name $use) | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
