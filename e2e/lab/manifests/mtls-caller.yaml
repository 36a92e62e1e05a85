# A client on the library. It takes its CAs from the ConfigMap, and never restarts.
apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: caller, namespace: web}
spec:
  secretName: caller-tls
  authorityRef: {name: internal}
---
apiVersion: v1
kind: Pod
metadata:
  name: caller
  namespace: web
  annotations: {certshift.dev/on-change: reload}
spec:
  restartPolicy: Never
  containers:
    - name: caller
      image: lab/caller:1
      args: [/tls, /ca/ca.crt, "billing.shop.svc:443", "storefront.web.svc.cluster.local:443", "redis.data.svc:6379", "frozen.data.svc:6379"]
      volumeMounts: [{name: tls, mountPath: /tls}, {name: ca, mountPath: /ca}]
  volumes:
    - {name: tls, secret: {secretName: caller-tls, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}}
    - {name: ca, configMap: {name: internal-ca}}
