# device-plugin or dra. Use one of them on a node.
mode: device-plugin

# Built from the project's Containerfile.
image: gpuslice:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# gpuslice-node's flags, without their dashes. For example: {device-split-count: 4}
settings: {}

# For /metrics, /healthz and /readyz.
port: 9410

# Directories on the host.
kubeletDir: /var/lib/kubelet
stateDir: /dev/shm/gpuslice
dataDir: /var/lib/gpuslice
cdiDir: /var/run/cdi

# Name NVIDIA's runtime here, unless it is the nodes' default.
runtimeClassName: ""
priorityClassName: system-node-critical
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
resources:
  requests: {cpu: 10m, memory: 64Mi}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
hostNetwork: false
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
