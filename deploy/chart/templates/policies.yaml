{{- if and .Values.operator.enabled .Values.policies.confineOperator }}
{{- $name := printf "%s-own-fields" (include "certshift.name" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [secrets, configmaps, pods]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [DELETE], resources: [secrets]}
      - {apiGroups: [cert-manager.io], apiVersions: ["*"], operations: [UPDATE], resources: [certificates/status]}
      - apiGroups: [apps, argoproj.io, keda.sh, bootstrap.cluster.x-k8s.io, admissionregistration.k8s.io, apiregistration.k8s.io, apiextensions.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: ["*"]
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "certshift.name" . }}'
  variables:
    - {name: now, expression: "object == null ? dyn(oldObject) : dyn(object)"}
    - {name: was, expression: "oldObject == null ? dyn(object) : dyn(oldObject)"}
    - {name: kind, expression: request.kind.kind}
    - name: isState
      expression: variables.kind == 'Secret' && variables.now.type == 'certshift.dev/state' && request.namespace == '{{ .Release.Namespace }}'
    - name: isBundle
      expression: >-
        variables.kind == 'ConfigMap' && 'certshift.dev/authority' in variables.was.metadata.?labels.orValue({})
        && !(variables.was.metadata.name in ['certshift-rotation', 'kube-root-ca.crt', 'extension-apiserver-authentication'])
  validations:
    - message: certshift may create only TLS Secrets, its bundles and its own state
      expression: >-
        request.operation != 'CREATE' || variables.isState || (variables.kind == 'Secret' && variables.now.type == 'kubernetes.io/tls')
        || (variables.isBundle && variables.now.?data.orValue({}).all(k, k == 'ca.crt') && !has(variables.now.binaryData))
    - message: certshift may change only ca.crt, and only in a ConfigMap that is one of its bundles
      expression: >-
        variables.kind != 'ConfigMap' || (variables.isBundle && variables.now.?immutable == variables.was.?immutable
        && variables.now.?binaryData == variables.was.?binaryData
        && {{ include "certshift.keeps" (list "data" "k == 'ca.crt'") }})
    - message: certshift may set only the condition Issuing in the status of a Certificate
      expression: >-
        variables.kind != 'Certificate' || ({{ include "certshift.keeps" (list "status" "k == 'conditions'") }}
        && variables.now.?status.?conditions.orValue([]).filter(c, c.type != 'Issuing') == variables.was.?status.?conditions.orValue([]).filter(c, c.type != 'Issuing'))
    - message: certshift may delete only its own state
      expression: request.operation != 'DELETE' || variables.isState
    - message: certshift may change only its own labels and annotations
      expression: >-
        {{ include "certshift.keeps" (list "metadata" "k in ['labels', 'annotations', 'managedFields', 'generation', 'resourceVersion']") }}
        && {{ include "certshift.keeps" (list "metadata.labels" "k == 'certshift.dev/managed' || (k == 'certshift.dev/authority' && variables.kind == 'Secret') || variables.isState") }}
        && {{ include "certshift.keeps" (list "metadata.annotations" "k.matches('^(refresh[.])?certshift[.]dev/') || (variables.kind == 'ScaledJob' && k == 'autoscaling.keda.sh/paused') || (variables.kind == 'KubeadmConfig' && k == 'machine.cluster.x-k8s.io/certificates-expiry' && !(k in variables.now.metadata.?annotations.orValue({}))) || k == 'deprecated.daemonset.template.generation'") }}
    - message: certshift may change only tls.crt, tls.key, ca.crt and ca.key in a Secret
      expression: >-
        variables.kind != 'Secret' || variables.isState
        || ({{ include "certshift.keeps" (list "data" "k in ['tls.crt', 'tls.key', 'ca.crt', 'ca.key']") }})
    - message: certshift may change only the caBundle of a webhook
      expression: >-
        !variables.kind.endsWith('WebhookConfiguration')
        || (variables.now.?webhooks.orValue([]).map(w, w.name) == variables.was.?webhooks.orValue([]).map(w, w.name)
        && variables.now.?webhooks.orValue([]).all(w, variables.was.webhooks.all(o, o.name != w.name
        || ({{ include "certshift.sameBut" (list "w" "o" "k == 'clientConfig'") }}
        && {{ include "certshift.sameBut" (list "w.clientConfig" "o.clientConfig" "k == 'caBundle'") }}))))
    - message: certshift may change only the caBundle of an APIService or a CRD
      expression: >-
        variables.kind == 'APIService' ? {{ include "certshift.keeps" (list "spec" "k == 'caBundle'") }}
        : variables.kind != 'CustomResourceDefinition' || ({{ include "certshift.keeps" (list "spec" "k == 'conversion'") }}
        && {{ include "certshift.keeps" (list "spec.conversion" "k == 'webhook'") }}
        && {{ include "certshift.keeps" (list "spec.conversion.webhook" "k == 'clientConfig'") }}
        && {{ include "certshift.keeps" (list "spec.conversion.webhook.clientConfig" "k == 'caBundle'") }})
    {{- with .Values.operator.namespace }}
    - message: certshift may change only the caBundle of what calls a Service in {{ . }}
      expression: >-
        variables.kind.endsWith('WebhookConfiguration')
        ? variables.now.?webhooks.orValue([]).all(w, w in variables.was.webhooks || w.clientConfig.?service.?namespace.orValue('') == '{{ . }}')
        : variables.kind == 'APIService' ? variables.now.spec.?service.?namespace.orValue('') == '{{ . }}'
        : variables.kind != 'CustomResourceDefinition'
        || variables.now.spec.?conversion.?webhook.?clientConfig.?service.?namespace.orValue('') == '{{ . }}'
    {{- end }}
    - message: certshift may change only its own annotation in a Pod template
      expression: >-
        !(variables.kind in ['Deployment', 'StatefulSet', 'DaemonSet', 'Rollout'])
        || ({{ include "certshift.keeps" (list "spec" "k in ['template', 'restartAt']") }}
        && {{ include "certshift.keeps" (list "spec.template" "k == 'metadata'") }}
        && {{ include "certshift.keeps" (list "spec.template.metadata" "k == 'annotations'") }}
        && {{ include "certshift.keeps" (list "spec.template.metadata.annotations" "k == 'certshift.dev/restarted-at'") }})
    - message: certshift may change only the fields of a nudge in a ScaledObject
      expression: >-
        variables.kind != 'ScaledObject'
        || ({{ include "certshift.keeps" (list "spec" "k in ['initialCooldownPeriod', 'cooldownPeriod', 'pollingInterval', 'advanced']") }}
        && {{ include "certshift.keeps" (list "spec.advanced" "k == 'restoreToOriginalReplicaCount'") }})
    - message: certshift may not change the spec of a Pod, a ScaledJob or a KubeadmConfig
      expression: >-
        !(variables.kind in ['Pod', 'ScaledJob', 'KubeadmConfig']) || variables.now.?spec == variables.was.?spec
{{- include "certshift.binding" (list $ $name) }}
{{- end }}

{{- if and .Values.operator.enabled .Values.operator.certificates .Values.policies.guardSecrets }}
{{- $name := printf "%s-secret-access" (include "certshift.name" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [certshift.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [servicecertificates]}
  validations:
    - reason: Forbidden
      messageExpression: "'only someone who may update the Secret ' + object.spec.secretName + ' may name it in a ServiceCertificate'"
      expression: >-
        (oldObject != null && object.spec == oldObject.spec
        && dyn(object).metadata.?annotations == dyn(oldObject).metadata.?annotations)
        || authorizer.group('').resource('secrets').namespace(request.namespace).name(object.spec.secretName).check('update').allowed()
{{- include "certshift.binding" (list $ $name) }}
{{- end }}
