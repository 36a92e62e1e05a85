{{/*
An upgrade with --reuse-values has only the values of the chart that was installed before. So a value
that the first chart lacked is read with `dig` or `with`, and a template repeats its default.
*/}}

{{- define "certshift.name" -}}
{{- contains "certshift" .Release.Name | ternary .Release.Name (printf "%s-certshift" .Release.Name) -}}
{{- end }}

{{/* Helm reads a number as a float, which `toString` would write with an exponent. */}}
{{- define "certshift.string" -}}
{{- kindIs "string" . | ternary . (toJson .) -}}
{{- end }}

{{- define "certshift.image" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | include "certshift.string") -}}
image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root and a component. A workload's selector cannot change, so no value adds to this. */}}
{{- define "certshift.selector" -}}
app.kubernetes.io/name: certshift
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* Takes a list of maps, of which later ones win. `--set a=1` gives a number, where a label needs a string. */}}
{{- define "certshift.strings" -}}
{{- $all := dict }}
{{- range $map := . }}{{ range $key, $value := $map }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $all $key (include "certshift.string" $value) }}{{ end }}
{{- end }}{{ end }}
{{- toYaml $all }}
{{- end }}

{{- define "certshift.labels" -}}
{{ include "certshift.labelsWith" (list . dict) }}
{{- end }}

{{/* Takes the root and further labels. */}}
{{- define "certshift.labelsWith" -}}
{{- $root := index . 0 }}
{{- $own := dict "app.kubernetes.io/name" "certshift" "app.kubernetes.io/instance" $root.Release.Name }}
{{- include "certshift.strings" (list $root.Values.commonLabels (index . 1) $own) }}
{{- end }}

{{/* Takes the root, a component and its podLabels. */}}
{{- define "certshift.podLabels" -}}
{{- $root := index . 0 }}
{{- include "certshift.strings" (list $root.Values.commonLabels (index . 2) (include "certshift.selector" . | fromYaml)) }}
{{- end }}

{{/* Takes a map, and a value whose fields replace those of the map. */}}
{{- define "certshift.override" -}}
{{- $fields := index . 0 }}
{{- range $key, $value := index . 1 }}{{ $_ := set $fields $key $value }}{{ end }}
{{- toYaml $fields }}
{{- end }}

{{/* These two are empty for false. */}}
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

{{/* The binding that enforces an admission policy. Takes the root and the name of the policy. */}}
{{- define "certshift.binding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels: {{- include "certshift.labels" (index . 0) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}
