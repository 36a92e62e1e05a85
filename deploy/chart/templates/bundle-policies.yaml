{{- /*
The operator puts the CA of a ServiceCertificate into every caBundle that calls one of its Services.
Whoever holds that certificate can then answer those calls, so asking for it takes the same right as
writing the caBundle.
*/}}

{{- define "certshift.optInLabel" }}certshift.dev/allow-injection{{ end }}

{{- /* CEL: the user may update every webhook configuration, including those that do not exist yet. */}}
{{- define "certshift.mayUpdateWebhooks" -}}
['validatingwebhookconfigurations', 'mutatingwebhookconfigurations'].all(r, authorizer.group('admissionregistration.k8s.io').resource(r).check('update').allowed())
{{- end }}

{{- /* CEL: the end of a denial. */}}
{{- define "certshift.optInAdvice" -}}
'; ask an administrator to apply it, or to run: kubectl label namespace ' + request.namespace + ' {{ include "certshift.optInLabel" . }}=true'
{{- end }}

{{- /*
Matches the ServiceCertificates of the namespaces that have not opted in. The variable `claimed` holds
the Services whose caBundles this request could newly reach.
*/}}
{{- define "certshift.claims" }}
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [certshift.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [servicecertificates]}
    namespaceSelector:
      matchExpressions:
        - {key: {{ include "certshift.optInLabel" . }}, operator: NotIn, values: ["true"]}
        {{- with .Values.operator.namespace }}
        - {key: kubernetes.io/metadata.name, operator: In, values: [{{ . | quote }}]}
        {{- end }}
  variables:
    - name: claimed
      expression: >-
        object.spec.?services.orValue([]).map(s, s.name).filter(name, oldObject == null
        || !oldObject.spec.?services.orValue([]).exists(s, s.name == name)
        || object.spec.?authorityRef != oldObject.spec.?authorityRef
        || (object.spec.?adopt.orValue(false) && !oldObject.spec.?adopt.orValue(false))
        || (has(object.spec.external) && !has(oldObject.spec.external)))
{{- end }}

{{- if and .Values.operator.enabled .Values.operator.certificates (dig "guardBundles" true .Values.policies) }}
{{- $webhooks := "dyn(params).?webhooks.orValue([]).map(w, w.clientConfig)" }}
{{- range $caller := list
  (dict "kind" "ValidatingWebhookConfiguration" "group" "admissionregistration.k8s.io" "clients" $webhooks)
  (dict "kind" "MutatingWebhookConfiguration" "group" "admissionregistration.k8s.io" "clients" $webhooks)
  (dict "kind" "APIService" "group" "apiregistration.k8s.io" "clients" "[dyn(params).spec]")
  (dict "kind" "CustomResourceDefinition" "group" "apiextensions.k8s.io" "clients" "[dyn(params).spec.?conversion.?webhook.?clientConfig.orValue({})]")
}}
{{- $resource := printf "%ss" (lower $caller.kind) }}
{{- $name := printf "%s-called-by-%s" (include "certshift.name" $) $resource }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "certshift.labels" $ | nindent 4 }}
spec:
  paramKind: {apiVersion: {{ $caller.group }}/v1, kind: {{ $caller.kind }}}
  {{- /* The policy runs once for each object of that kind, so this ends most runs early. */}}
  matchConditions:
    - name: calls-one-of-its-services
      expression: >-
        {{ $caller.clients }}
        .exists(c, c.?service.?namespace.orValue('') == request.namespace && object.spec.?services.orValue([]).exists(s, s.name == c.service.name))
  {{- include "certshift.claims" $ }}
    - name: called
      expression: >-
        {{ $caller.clients }}
        .filter(c, c.?service.?namespace.orValue('') == request.namespace && c.service.name in variables.claimed)
        .map(c, c.service.name)
  validations:
    - reason: Forbidden
      messageExpression: >-
        'the {{ $caller.kind }} ' + string(dyn(params).metadata.name) + ' calls the Service ' + string(variables.called[0])
        + ', so only someone who may update it may ask for that certificate' + {{ include "certshift.optInAdvice" $ }}
      expression: >-
        size(variables.called) == 0
        || authorizer.group('{{ $caller.group }}').resource('{{ $resource }}').name(dyn(params).metadata.name).check('update').allowed()
{{- include "certshift.binding" (list $ $name) }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}

{{- $name := printf "%s-adoption" (include "certshift.name" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "certshift.labels" . | nindent 4 }}
spec:
  {{- include "certshift.claims" . }}
  validations:
    - reason: Forbidden
      messageExpression: >-
        'adopt also takes over caBundles that are made later, so only someone who may update webhook configurations may set it or extend it'
        + {{ include "certshift.optInAdvice" . }}
      expression: >-
        !object.spec.?adopt.orValue(false) || size(variables.claimed) == 0
        || {{ include "certshift.mayUpdateWebhooks" . }}
{{- include "certshift.binding" (list $ $name) }}

{{- /* A Role can let a user patch their own Namespace, and its subresources can change labels too. */}}
{{- $name = printf "%s-injection-label" (include "certshift.name" .) }}
{{- $label := include "certshift.optInLabel" . }}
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
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [namespaces, namespaces/status, namespaces/finalize]}
    objectSelector:
      matchLabels: { {{- $label }}: "true"}
  validations:
    - reason: Forbidden
      message: only someone who may update webhook configurations may set the label {{ $label }}
      expression: >-
        (oldObject != null && oldObject.metadata.?labels[?'{{ $label }}'].orValue('') == 'true')
        || {{ include "certshift.mayUpdateWebhooks" . }}
{{- include "certshift.binding" (list $ $name) }}
{{- end }}
