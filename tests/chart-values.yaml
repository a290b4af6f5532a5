# Every option of deploy/chart, for scripts/chart.sh.
image: {repository: registry.example/descant, tag: 0.1.0-cuda, pullPolicy: Always, pullSecrets: [{name: registry}]}
models: |
  [models.tts]
  checkpoint = "Qwen/Qwen3-TTS-12Hz-1.7B-Base"
  backend = "cuda"
server: |
  admission = "realtime"
  cors_origins = ["https://app.example"]
drain: {delaySeconds: 10, seconds: 120}
apiKey: {secretName: descant, secretKey: keys}
volumes:
  voices: {size: 1Gi, storageClass: shared}
  models: {size: 50Gi}
gpu: {count: 1}
rollout: {maxSurge: 0, maxUnavailable: 25%}
disruptionBudget: {maxUnavailable: 25%}
autoscaling: {enabled: true, waitingRequests: 0.5, runningRequests: 24}
service: {type: LoadBalancer, port: 80, wyomingPort: 10200, annotations: {example.com/internal: "true"}}
env:
  - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
runtimeClassName: nvidia
podAnnotations: {example.com/team: speech}
nodeSelector: {example.com/pool: gpu}
tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}]
