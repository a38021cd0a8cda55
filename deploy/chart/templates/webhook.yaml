{{- if .Values.webhook.enabled }}
{{- if ne .Values.mode "dra" }}{{ fail "webhook.enabled makes claims, so it needs mode: dra" }}{{ end }}
{{- $name := printf "%s-webhook" .Release.Name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $selector := dict "app.kubernetes.io/name" "gpuslice-webhook" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (deepCopy $selector) (include "gpuslice.labels" . | fromJson) | toJson }}
{{- $client := dict "service" (dict "name" $name "namespace" .Release.Namespace "path" "/mutate" "port" .Values.webhook.port) }}
{{- include "gpuslice.account" (dict "top" . "name" $name "rules" (list
      (dict "apiGroups" (list "resource.k8s.io") "resources" (list "resourceslices") "verbs" (list "list"))
      (dict "apiGroups" (list "resource.k8s.io") "resources" (list "resourceclaimtemplates") "verbs" (list "get" "create")))) }}
---
{{- if .Values.webhook.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: {{ quote $name }}, labels: {{ $labels }}}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: {{ quote $name }}, labels: {{ $labels }}}
spec:
  secretName: {{ quote $name }}
  dnsNames: [{{ quote $host }}]
  issuerRef: {name: {{ quote $name }}}
{{- else }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $authority := genCA $name 3650 }}
{{- $own := genSignedCert $host nil (list $host) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
{{- $_ := set $client "caBundle" (get $data "ca.crt") }}
apiVersion: v1
kind: Secret
metadata: {name: {{ quote $name }}, labels: {{ $labels }}}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ quote $name }}, labels: {{ $labels }}}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: https, port: {{ .Values.webhook.port }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ quote $name }}, labels: {{ $labels }}}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector: {matchLabels: {{ toJson $selector }}}
  {{- if .Values.hostNetwork }}
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  template:
    metadata: {labels: {{ $labels }}}
    spec:
      serviceAccountName: {{ quote $name }}
      hostNetwork: {{ .Values.hostNetwork }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.webhook.nodeSelector }}
      tolerations: {{ toJson .Values.webhook.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ toJson $selector }}}
      containers:
        - name: webhook
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/opt/gpuslice/bin/gpuslice-node, webhook]
          env:
            - {name: LISTEN_ADDRESS, value: ":{{ .Values.webhook.port }}"}
            - {name: KEEP_SCHEDULERS, value: {{ join "," .Values.webhook.keepSchedulers | quote }}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.webhook.port }}}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 2}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.webhook.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/gpuslice/tls, readOnly: true}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tls, secret: {secretName: {{ quote $name }}}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
{{- $asks := `(has(POD.metadata) && has(POD.metadata.annotations) && POD.metadata.annotations.exists(k,
      k.matches('^(gpu-fraction.*|gpu-memory|nvidia[.]com/container[.].*[.]gpu-memory[.].*)$'))) ||
    (POD.spec.containers + (has(POD.spec.initContainers) ? POD.spec.initContainers : [])).exists(c, has(c.resources) &&
      [has(c.resources.limits) ? c.resources.limits : {}, has(c.resources.requests) ? c.resources.requests : {}].exists(r,
        r.exists(k, k.matches('^(nvidia[.]com/(gpu|gpumem|gpumem-percentage|gpucores|priority)|volcano[.]sh/vgpu-.*)$'))))` }}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") "operations" (list "CREATE") }}
{{- $edits := list "CREATE" "UPDATE" }}
{{- /* Only pods that ask for a GPU depend on the webhook. A workload's pods are reviewed again when they are made. */}}
{{- $hooks := list
      (list "gpus" "Fail" $pods (replace "POD" "object" $asks))
      (list "schedulers" "Ignore" $pods "has(object.spec.schedulerName) && object.spec.schedulerName in ['hami-scheduler', 'kai-scheduler', 'volcano']")
      (list "workloads" "Ignore" (dict "apiGroups" (list "apps" "batch") "resources" (list "deployments" "statefulsets" "daemonsets" "jobs") "operations" $edits) (replace "POD" "object.spec.template" $asks))
      (list "cronjobs" "Ignore" (dict "apiGroups" (list "batch") "resources" (list "cronjobs") "operations" $edits) (replace "POD" "object.spec.jobTemplate.spec.template" $asks)) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ quote $name }}
  labels: {{ $labels }}
  {{- if .Values.webhook.certManager }}
  annotations: {cert-manager.io/inject-ca-from: {{ printf "%s/%s" .Release.Namespace $name | quote }}}
  {{- end }}
webhooks:
  {{- range $hooks }}
  - name: {{ index . 0 }}.gpuslice.local
    admissionReviewVersions: [v1]
    clientConfig: {{ toJson $client }}
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    failurePolicy: {{ index . 1 }}
    timeoutSeconds: {{ eq (index . 1) "Fail" | ternary 10 2 }}
    rules: [{{ merge (dict "apiVersions" (list "v1")) (index . 2) | toJson }}]
    matchConditions: [{name: applies, expression: {{ index . 3 | toJson }}}]
    {{- range list "namespaceSelector" "objectSelector" }}
    {{ . }}: {matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]}
    {{- end }}
  {{- end }}
{{- end }}
