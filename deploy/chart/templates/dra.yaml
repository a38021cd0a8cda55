{{- /* The device plugin never calls the API server, so it has no account. */}}
{{- if eq .Values.mode "dra" }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpuslice
spec:
  selectors:
    - cel: {expression: 'device.driver == "gpuslice"'}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name | quote }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
