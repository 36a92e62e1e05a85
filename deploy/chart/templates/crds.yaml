{{- range $path := (include "certshift.crds" . | fromJson).own }}
{{- $crd := $.Files.Get $path | fromYaml }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels: {{- include "certshift.labelsWith" (list $ (dict "app.kubernetes.io/managed-by" "Helm")) | nindent 4 }}
  annotations:
    # Deleting a CRD would delete all of its resources.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    # With these, applying the output of `helm template` hands a CRD over to the release.
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
spec: {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
