# Retiring is over in a moment, unless the old CA cannot be taken out of the caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: hold-retiring}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [validatingwebhookconfigurations]}
  validations:
    - expression: size(object.webhooks[0].clientConfig.caBundle) >= size(oldObject.webhooks[0].clientConfig.caBundle)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: hold-retiring}
spec: {policyName: hold-retiring, validationActions: [Deny]}
