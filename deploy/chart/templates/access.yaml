{{- define "gpuslice.nodeRules" -}}
rules:
  # To tell a pod that its image has loaded no guest.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if eq .Values.mode "dra" }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
{{- end }}
{{- include "gpuslice.account" (merge (dict "top" . "name" .Release.Name) (include "gpuslice.nodeRules" . | fromYaml)) }}
{{- if eq .Values.mode "dra" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpuslice, labels: {{ include "gpuslice.labels" . }}}
spec:
  selectors:
    - cel: {expression: 'device.driver == "gpuslice"'}
{{- end }}
