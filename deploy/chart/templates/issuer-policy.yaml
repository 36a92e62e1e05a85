{{- /*
A ClusterIssuer signs for any namespace. This admits a request for the issuer of a ClusterAuthority
only from the namespaces that the authority selects. It cannot check the names, which are in the CSR.
*/}}
{{- if include "certshift.hasCertManager" . }}
{{- $name := printf "%s-issuer-access" (include "certshift.name" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: certshift.dev/v1alpha1, kind: ClusterAuthority}
  matchConstraints:
    resourceRules:
      - {apiGroups: [cert-manager.io], apiVersions: ["*"], operations: [CREATE], resources: [certificaterequests]}
  matchConditions:
    - name: is-for-its-issuer
      expression: >-
        has(dyn(params).spec.certManager) && dyn(object).spec.issuerRef.name == dyn(params).spec.certManager.clusterIssuer
        && dyn(object).spec.issuerRef.?kind.orValue('') == 'ClusterIssuer'
        && dyn(object).spec.issuerRef.?group.orValue('') in ['', 'cert-manager.io']
  variables:
    - {name: labels, expression: "dyn(namespaceObject).metadata.?labels.orValue({})"}
    - {name: wanted, expression: "dyn(params).spec.namespaceSelector.?matchLabels.orValue({})"}
  validations:
    - reason: Forbidden
      messageExpression: "'the ClusterAuthority ' + string(dyn(params).metadata.name) + ' does not select the namespace ' + request.namespace"
      expression: >-
        variables.wanted.all(k, k in variables.labels && variables.labels[k] == variables.wanted[k])
        && dyn(params).spec.namespaceSelector.?matchExpressions.orValue([]).all(e,
        (e.operator in ['In', 'Exists']) == (e.key in variables.labels
        && (e.operator in ['Exists', 'DoesNotExist'] || variables.labels[e.key] in e.?values.orValue([]))))
    - reason: Forbidden
      message: the issuer of a ClusterAuthority signs no CA
      expression: "!dyn(object).spec.?isCA.orValue(false)"
{{- include "certshift.binding" (list $ $name) }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
