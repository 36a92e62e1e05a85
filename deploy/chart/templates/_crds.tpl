{{/*
Sorts the CRDs into `own`, which this release installs and upgrades, and `foreign`, which exist and are not
this release's. Helm refuses a whole upgrade for one object that it does not own, so those are left out.
`helm template` looks nothing up, and so renders every CRD.
*/}}
{{- define "certshift.crds" -}}
{{- $own := list }}{{ $foreign := list }}
{{- if and .Values.operator.enabled (dig "enabled" true (.Values.crds | default dict)) }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $name := printf "%s.certshift.dev" (base $path | trimSuffix ".yaml") }}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live }}
{{- $manager := dig "metadata" "labels" "app.kubernetes.io/managed-by" "" $live }}
{{- if or (not $live) (and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace) (eq $manager "Helm")) }}
{{- $own = append $own $path }}
{{- else }}
{{- $foreign = append $foreign (dict "name" $name "release" $release "namespace" $namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- dict "own" $own "foreign" $foreign | toJson }}
{{- end }}
