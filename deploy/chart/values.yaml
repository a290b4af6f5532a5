# No image is published: build deploy/Dockerfile, and push it to your own registry.
image:
  repository: descant
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Unless autoscaling is enabled.
replicas: 2

# The deploy file, without its [server] table. A change restarts the replicas, one at a time.
models: |
  [models.tts]
  checkpoint = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"

# More lines of TOML for [server], such as: admission = "realtime"
server: ""

drain:
  # A replica that is told to stop serves on for this long, while the Service forgets it.
  delaySeconds: 5
  # Then its running requests have this long.
  seconds: 30

# A Secret that holds the API keys, with commas between. With no name, anyone who reaches the Service may use it.
apiKey:
  secretName: ""
  secretKey: api-key

# Each is an existing claim's name, or the size of a claim to make. Replicas on several nodes need ReadWriteMany.
volumes:
  # With neither, no voice can be stored.
  voices:
    existingClaim: ""
    size: ""
    storageClass: ""
  # With neither, each pod downloads its models.
  models:
    existingClaim: ""
    size: ""
    storageClass: ""

# The engine starts a thread for each core of its CPU limit, or without one of the node.
resources:
  requests:
    cpu: 4
    memory: 4Gi
  limits:
    cpu: 4

# For each replica. It needs the image's `cuda` target.
gpu:
  count: 0
  resource: nvidia.com/gpu

# A rollout starts a new replica before it stops an old one. With no spare GPU, swap these two.
rollout:
  maxSurge: 1
  maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Annotates the pods for Prometheus, and lets /metrics be read without a key.
metrics:
  scrape: true

# It needs an adapter that serves these gauges as custom metrics of pods.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean of descant_requests_waiting to aim for.
  waitingRequests: 2
  # The same for descant_requests_running, or 0. Set it for real-time admission, which refuses instead of queueing.
  runningRequests: 0

service:
  type: ClusterIP
  port: 8000
  # If not 0, Wyoming is served too. It carries no key, so with one, list its clients in `server` as wyoming_peers.
  wyomingPort: 0
  annotations: {}

# Such as HF_TOKEN from a Secret.
env: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

runtimeClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
