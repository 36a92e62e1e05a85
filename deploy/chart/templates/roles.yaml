{{- define "certshift.rules.state" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [certshift-operator], verbs: [get, patch]}
{{- if .certificates }}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
{{- else if .onChange }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [certshift-fingerprint-key], verbs: [get]}
{{- end }}
{{- end }}

{{- define "certshift.rules.certificates" }}
- {apiGroups: [certshift.dev], resources: [servicecertificates], verbs: [get, list, watch]}
- {apiGroups: [certshift.dev], resources: [servicecertificates/status], verbs: [patch]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [get]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
{{- end }}

{{- define "certshift.rules.bundles" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  verbs: [get, list, watch, patch]
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list, watch, patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch, patch]}
{{- end }}

{{- define "certshift.rules.authorities" }}
- {apiGroups: [certshift.dev], resources: [clusterauthorities], verbs: [get, list, watch]}
- {apiGroups: [certshift.dev], resources: [clusterauthorities/status], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
{{- end }}

{{- define "certshift.rules.cert-manager" }}
- {apiGroups: [cert-manager.io], resources: [clusterissuers], verbs: [list, watch]}
- {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, list, watch]}
- {apiGroups: [cert-manager.io], resources: [certificates/status], verbs: [patch]}
{{- end }}

{{- define "certshift.rules.evict" }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}

{{- define "certshift.rules.on-change" }}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list, watch, patch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list, watch, patch]}
- {apiGroups: [keda.sh], resources: [scaledobjects, scaledjobs], verbs: [get, list, watch, patch]}
- {apiGroups: [keda.sh], resources: [triggerauthentications], verbs: [get, list, watch]}
{{- end }}

{{- define "certshift.rules.on-change-defaults" }}
{{- if .namespace }}
- {apiGroups: [""], resources: [namespaces], resourceNames: [{{ .namespace | quote }}], verbs: [list, watch]}
{{- else }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [keda.sh], resources: [clustertriggerauthentications], verbs: [get, list, watch]}
{{- end }}
{{- end }}

{{- define "certshift.rules.cluster-api" }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters, machines], verbs: [get, list]}
- {apiGroups: [bootstrap.cluster.x-k8s.io], resources: [kubeadmconfigs], verbs: [get, patch]}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- with .Values.operator }}
{{- if .enabled }}
{{- $grants := dict "state" $.Release.Namespace }}
{{- if .certificates }}{{ $grants = merge $grants (dict "certificates" .namespace "bundles" "") }}{{ end }}
{{- if .onChange }}{{ $grants = merge $grants (dict "on-change" .namespace "on-change-defaults" "") }}{{ end }}
{{- if include "certshift.hasAuthorities" $ }}{{ $grants = merge $grants (dict "authorities" "") }}{{ end }}
{{- if include "certshift.hasCertManager" $ }}{{ $grants = merge $grants (dict "cert-manager" "") }}{{ end }}
{{- if and .onChange .evict }}{{ $grants = merge $grants (dict "evict" .namespace) }}{{ end }}
{{- if .clusterApi }}{{ $grants = merge $grants (dict "cluster-api" .namespace) }}{{ end }}
{{- $account := dict "name" (include "certshift.name" $) "namespace" $.Release.Namespace }}
{{- range $name, $namespace := $grants }}
{{- $rules := include (printf "certshift.rules.%s" $name) $.Values.operator }}
{{- include "certshift.grant" (dict "root" $ "name" $name "namespace" $namespace "account" $account "rules" $rules) }}
{{- end }}
{{- if .certificates }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "certshift.name" $ }}-{{ $role }}
  labels:
    {{- include "certshift.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules: [{apiGroups: [certshift.dev], resources: [servicecertificates], verbs: [{{ $verbs }}]}]
{{- end }}
{{- end }}
{{- end }}
{{- end }}
