{{- define "certshift.name" -}}
{{- contains "certshift" .Release.Name | ternary .Release.Name (printf "%s-certshift" .Release.Name) -}}
{{- end }}

{{- define "certshift.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "certshift.labels" -}}
app.kubernetes.io/name: certshift
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* These two are empty for false. An upgrade with --reuse-values lacks their values, and gets the defaults. */}}
{{- define "certshift.hasAuthorities" -}}
{{- with .Values.operator }}{{ if and .enabled .certificates (not .namespace) (dig "clusterAuthorities" true .) }}true{{ end }}{{ end -}}
{{- end }}

{{- define "certshift.hasCertManager" -}}
{{- if and (include "certshift.hasAuthorities" .) .Values.operator.certManager }}true{{ end -}}
{{- end }}

{{/* A role and its binding. Takes root, name, namespace (empty for the cluster), account and rules. */}}
{{- define "certshift.grant" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
{{- range $object := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ include "certshift.name" $.root }}-{{ $.name }}
  {{- with $.namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "certshift.labels" $.root | nindent 4 }}
{{- if eq $object $kind }}
rules:
{{ $.rules | trim }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "certshift.name" $.root }}-{{ $.name }}}
subjects: [{kind: ServiceAccount, name: {{ $.account.name }}, namespace: {{ $.account.namespace }}}]
{{- end }}
{{- end }}
{{- end }}

{{/* CEL: two maps differ in no key but those that pass a test. Takes the new, the old, and the test of k. */}}
{{- define "certshift.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $test := index . 2 -}}
{{ $new }}.all(k, {{ $test }} || (k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k])) && {{ $old }}.all(k, {{ $test }} || k in {{ $new }})
{{- end }}

{{/* The same for what lies at a path in the object, which may be missing. Takes the path and the test. */}}
{{- define "certshift.keeps" -}}
{{- $path := index . 0 | replace "." ".?" -}}
{{ include "certshift.sameBut" (list (printf "variables.now.?%s.orValue({})" $path) (printf "variables.was.?%s.orValue({})" $path) (index . 1)) }}
{{- end }}

{{/* The binding that enforces an admission policy. Takes the name of the policy. */}}
{{- define "certshift.binding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {app.kubernetes.io/name: certshift}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
