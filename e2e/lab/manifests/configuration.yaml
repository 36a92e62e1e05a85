apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks:
  - name: first.example.com
    clientConfig: {service: {namespace: default, name: hook, path: /admit}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    objectSelector: {matchLabels: {judged: "yes"}}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
  - name: second.example.com
    clientConfig: {service: {namespace: default, name: hook, path: /admit}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    objectSelector: {matchLabels: {judged: "yes"}}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
