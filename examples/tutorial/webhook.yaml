# The admission webhook of docs/tutorial.md. It allows every ConfigMap in its namespace, with a warning.
# A shell script answers, and `certshift proxy` in front of it serves TLS and reloads the certificate.
apiVersion: v1
kind: Namespace
metadata: {name: tutorial}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hook, namespace: tutorial}
data:
  admit: |
    #!/bin/sh
    uid=$(head -c "$CONTENT_LENGTH" | grep -o '"uid":"[^"]*"' | head -n 1)
    printf 'Content-Type: application/json\r\n\r\n'
    echo '{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",'
    echo "\"response\": {$uid, \"allowed\": true, \"warnings\": [\"checked by $(hostname)\"]}}"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook, namespace: tutorial}
spec:
  replicas: 2
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: script
          image: busybox:1.37
          command: [httpd, -f, -p, "127.0.0.1:8080", -h, /www]
          volumeMounts: [{name: script, mountPath: /www/cgi-bin}]
        - name: tls
          image: certshift:0.1.1
          args: [proxy, "--listen=[::]:8443", "--upstream=127.0.0.1:8080", --cert=/tls/tls.crt, --key=/tls/tls.key]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 2}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes:
        - {name: script, configMap: {name: hook, defaultMode: 0555}}
        - {name: tls, secret: {secretName: hook-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: hook, namespace: tutorial}
spec:
  selector: {app: hook}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: tutorial}
webhooks:
  - name: hook.tutorial.example.com
    # There is no caBundle here, because certshift writes it.
    clientConfig: {service: {namespace: tutorial, name: hook, path: /cgi-bin/admit}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tutorial}}
    # Kubernetes creates this ConfigMap in each namespace, and no Pod starts without it.
    matchConditions: [{name: not-the-root-ca, expression: "request.name != 'kube-root-ca.crt'"}]
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
