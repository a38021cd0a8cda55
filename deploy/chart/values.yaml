# device-plugin or dra. Use one of them on a node.
mode: device-plugin

# Built from the project's Containerfile.
image: gpuslice:0.2.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# gpuslice-node's flags, without their dashes. For example: {device-split-count: 4}
# Unless they are set here, device-list-strategy is "envvar,cdi-cri" and fail-on-init-error is false.
settings: {}

# For /metrics, /healthz and /readyz.
port: 9410

# Directories on the host. A kubelet with another --root-dir still has its device plugins in the usual place.
kubeletDir: /var/lib/kubelet
devicePluginDir: /var/lib/kubelet/device-plugins
stateDir: /dev/shm/gpuslice
dataDir: /var/lib/gpuslice
cdiDir: /var/run/cdi

# For the node's pod. Empty is "nvidia" if the cluster has that RuntimeClass, and otherwise the default runtime.
runtimeClassName: ""
priorityClassName: system-node-critical
nodeSelector: {}
# Empty keeps it off nodes whose driver the GPU Operator is upgrading; and under that operator, off nodes with no GPU.
affinity: {}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
updateStrategy: {type: RollingUpdate}
resources:
  requests: {cpu: 10m, memory: 64Mi}
# SYS_ADMIN is added for the strategy volume-mounts, and for a mig-strategy other than none.
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
hostNetwork: false
podAnnotations: {}
podLabels: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Turns HAMi's, KAI's and Volcano's requests into claims. It needs mode dra. It has hostNetwork and the three extras too.
webhook:
  enabled: false
  replicas: 2
  port: 9443
  # Schedulers whose pods are not moved to the stock one.
  keepSchedulers: []
  # Otherwise the chart makes a certificate for ten years, and keeps it through upgrades.
  certManager: false
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# The first two are for the Prometheus Operator, and the third is a ConfigMap for Grafana's sidecar.
serviceMonitor: {enabled: false, interval: 15s, labels: {}}
alerts: {enabled: false, labels: {}}
dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
