{{- $labels := include "gpuslice.labels" . | fromJson }}
{{- $selector := pick $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" | toJson }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ quote .Release.Name }}, labels: {{ toJson $labels }}}
spec:
  clusterIP: None
  selector: {{ $selector }}
  ports:
    - {name: metrics, port: {{ .Values.port }}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: {{ quote .Release.Name }}, labels: {{ merge (deepCopy .Values.serviceMonitor.labels) $labels | toJson }}}
spec:
  selector: {matchLabels: {{ $selector }}}
  jobLabel: app.kubernetes.io/name
  endpoints:
    # Otherwise `pod` and `namespace` would name this chart's pod, and not the slice's.
    - {port: metrics, honorLabels: true, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: {{ quote .Release.Name }}, labels: {{ merge (deepCopy .Values.alerts.labels) $labels | toJson }}}
spec: {{ .Files.Get "files/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ printf "%s-dashboard" .Release.Name | quote }}, labels: {{ merge (deepCopy .Values.dashboard.labels) $labels | toJson }}}
data:
  gpuslice.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
