{{- $monitoring := .Values.monitoring | default dict }}
{{- if dig "podMonitor" "enabled" false $monitoring }}
{{- $namespaces := dict }}
{{- if .Values.operator.enabled }}{{ $_ := set $namespaces "operator" .Release.Namespace }}{{ end }}
{{- if .Values.agent.enabled }}{{ $_ := set $namespaces "agent" .Values.agent.namespace }}{{ end }}
{{- if and .Values.agent.enabled .Values.agent.workers }}{{ $_ := set $namespaces "agent-worker" .Values.agent.namespace }}{{ end }}
{{- range $component, $namespace := $namespaces }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "certshift.name" $ }}-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "certshift.labelsWith" (list $ $monitoring.podMonitor.labels) | nindent 4 }}
spec:
  namespaceSelector: {matchNames: [{{ $namespace | quote }}]}
  selector:
    matchLabels: {{- include "certshift.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      # A metric's `namespace` is that of its certificate, which the Pod's must not replace.
      honorLabels: true
      {{- with $monitoring.podMonitor.interval }}
      interval: {{ . | quote }}
      {{- end }}
{{- end }}
{{- end }}

{{- if dig "prometheusRule" "enabled" false $monitoring }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "certshift.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "certshift.labelsWith" (list . $monitoring.prometheusRule.labels) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if dig "dashboard" "enabled" false $monitoring }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "certshift.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  {{- $labels := dig "dashboard" "labels" (dict "grafana_dashboard" "1") $monitoring }}
  labels: {{- include "certshift.labelsWith" (list . $labels) | nindent 4 }}
data:
  certshift.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
