{{- $dra := eq .Values.mode "dra" }}
{{- $settings := include "gpuslice.settings" . | fromJson }}
{{- $mig := ne (lower (toString $settings.migstrategy)) "none" }}
{{- $security := deepCopy .Values.securityContext }}
{{- if or $mig (contains "volume-mounts" (lower (toString $settings.deviceliststrategy))) }}
{{- /* Without it, NVIDIA's runtime gives this pod no GPU in that strategy, and no sight of MIG instances. */}}
{{- $_ := unset $security "allowPrivilegeEscalation" }}
{{- $_ := set $security "capabilities" (merge (dict "add" (append (dig "capabilities" "add" list $security) "SYS_ADMIN")) (dig "capabilities" dict $security)) }}
{{- end }}
{{- $runtime := .Values.runtimeClassName }}
{{- if and (not $runtime) (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") }}{{ $runtime = "nvidia" }}{{ end }}
{{- /* Containers are given these paths, so each is mounted where the host has it. */}}
{{- $directories := dict "state" .Values.stateDir "data" .Values.dataDir "cdi" .Values.cdiDir }}
{{- $_ := set $directories "pods" (printf "%s/pod-resources" .Values.kubeletDir) }}
{{- $_ := set $directories "plugins" (ternary (printf "%s/plugins_registry" .Values.kubeletDir) .Values.devicePluginDir $dra) }}
{{- $annotations := dict "checksum/settings" (toYaml .Values.settings | sha256sum) }}
{{- /* The GPU Operator's NRI plugin gives the driver to a container that is named so. */}}
{{- $_ := set $annotations "nvidia.cdi.k8s.io/container.node" "management.nvidia.com/gpu=all" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ quote .Release.Name }}, labels: {{ include "gpuslice.labels" . }}}
data:
  {{- $file := deepCopy .Values.settings }}
  {{- $given := regexReplaceAll "[-_ ]" (keys $file | join "," | lower) "" | splitList "," }}
  {{- if not (has "deviceliststrategy" $given) }}{{ $_ := set $file "device-list-strategy" $settings.deviceliststrategy }}{{ end }}
  {{- if not (has "failoniniterror" $given) }}{{ $_ := set $file "fail-on-init-error" false }}{{ end }}
  settings.yaml: {{ toYaml $file | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ quote .Release.Name }}, labels: {{ include "gpuslice.labels" . }}}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuslice
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  updateStrategy: {{ toJson .Values.updateStrategy }}
  template:
    metadata:
      labels: {{ merge (include "gpuslice.labels" . | fromJson) .Values.podLabels | toJson }}
      annotations: {{ merge (deepCopy .Values.podAnnotations) $annotations | toJson }}
    spec:
      serviceAccountName: {{ quote .Release.Name }}
      automountServiceAccountToken: true
      {{- with $runtime }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      hostNetwork: {{ .Values.hostNetwork }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              # The operator changes this label while it upgrades a node's driver.
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
                  {{- if .Capabilities.APIVersions.Has "nvidia.com/v1/ClusterPolicy" }}
                  - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
                  {{- end }}
      {{- end }}
      containers:
        - name: node
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/opt/gpuslice/bin/gpuslice-node, {{ .Values.mode }}]
          env:
            - {name: CONFIG_FILE, value: /etc/gpuslice/settings.yaml}
            - {name: LISTEN_ADDRESS, value: ":{{ .Values.port }}"}
            - {name: KUBELET_DIR, value: {{ quote .Values.kubeletDir }}}
            - {name: DEVICE_PLUGIN_DIR, value: {{ quote .Values.devicePluginDir }}}
            - {name: GPUSLICE_STATE_DIR, value: {{ quote .Values.stateDir }}}
            - {name: GPUSLICE_DATA_DIR, value: {{ quote .Values.dataDir }}}
            - {name: CDI_DIR, value: {{ quote .Values.cdiDir }}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if $mig }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 1, failureThreshold: 180}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 2}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson $security }}
          volumeMounts:
            - {name: settings, mountPath: /etc/gpuslice, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $path := $directories }}
            - {name: {{ $name }}, mountPath: {{ quote $path }}}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- range $name, $path := $directories }}
        - {name: {{ $name }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
