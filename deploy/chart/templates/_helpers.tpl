{{- define "gpuslice.labels" -}}
{{ dict "app.kubernetes.io/name" "gpuslice" "app.kubernetes.io/instance" .Release.Name
        "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service
        "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version) | toJson }}
{{- end }}

{{- /* The node's settings, with the chart's own defaults. A key may be spelt in any of the ways that the node reads. */}}
{{- define "gpuslice.settings" -}}
{{- $plain := dict "deviceliststrategy" "envvar,cdi-cri" "failoniniterror" false "migstrategy" "none" }}
{{- range $key, $value := .Values.settings }}
{{- $_ := set $plain (regexReplaceAll "[-_ ]" (lower $key) "") $value }}
{{- end }}
{{- toJson $plain }}
{{- end }}

{{- /* An account with these rules in the whole cluster. */}}
{{- define "gpuslice.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ quote .name }}, labels: {{ include "gpuslice.labels" .top }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ quote .name }}, labels: {{ include "gpuslice.labels" .top }}}
rules: {{ toJson .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ quote .name }}, labels: {{ include "gpuslice.labels" .top }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote .top.Release.Namespace }}}
{{- end }}
