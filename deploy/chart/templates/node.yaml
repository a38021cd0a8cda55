{{- $dra := eq .Values.mode "dra" }}
{{- /* Containers are given these paths, so each is mounted where the host has it. */}}
{{- $directories := dict "state" .Values.stateDir "data" .Values.dataDir }}
{{- $_ := set $directories "pods" (printf "%s/pod-resources" .Values.kubeletDir) }}
{{- $_ := set $directories "plugins" (printf "%s/%s" .Values.kubeletDir (ternary "plugins_registry" "device-plugins" $dra)) }}
{{- if $dra }}{{ $_ := set $directories "cdi" .Values.cdiDir }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
data:
  settings.yaml: {{ toYaml .Values.settings | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpuslice
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels: *labels
      annotations: {{ merge (dict "checksum/settings" (toYaml .Values.settings | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- /* Left out, it would keep its old value through an upgrade that removes that account. */}}
      serviceAccountName: {{ ternary .Release.Name "default" $dra | quote }}
      automountServiceAccountToken: {{ $dra }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      hostNetwork: {{ .Values.hostNetwork }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: node
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/opt/gpuslice/bin/gpuslice-node, {{ .Values.mode }}]
          env:
            - {name: CONFIG_FILE, value: /etc/gpuslice/settings.yaml}
            - {name: LISTEN_ADDRESS, value: ":{{ .Values.port }}"}
            - {name: KUBELET_DIR, value: {{ quote .Values.kubeletDir }}}
            - {name: GPUSLICE_STATE_DIR, value: {{ quote .Values.stateDir }}}
            - {name: GPUSLICE_DATA_DIR, value: {{ quote .Values.dataDir }}}
            - {name: CDI_DIR, value: {{ quote .Values.cdiDir }}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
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
          securityContext: {{ toJson .Values.securityContext }}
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
