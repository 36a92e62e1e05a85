# Redis reads its certificate only at its start, and its StatefulSet rolls nothing by itself.
apiVersion: v1
kind: Namespace
metadata: {name: data, labels: {mtls: internal}}
---
apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: redis, namespace: data}
spec:
  secretName: redis-tls
  authorityRef: {name: internal}
  services: [{name: redis, ports: [6379]}, {name: pods}]
---
apiVersion: v1
kind: Service
metadata: {name: redis, namespace: data}
spec: {selector: {app: redis}, ports: [{port: 6379}]}
---
apiVersion: v1
kind: Service
metadata: {name: pods, namespace: data}
spec: {clusterIP: None, selector: {app: redis}, ports: [{port: 6379}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: redis, namespace: data}
spec: {selector: {matchLabels: {app: redis}}, maxUnavailable: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis, namespace: data}
spec:
  replicas: 2
  serviceName: pods
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: {app: redis}}
  template:
    metadata:
      labels: {app: redis}
      annotations: {certshift.dev/on-change: evict}
    spec:
      containers:
        - name: redis
          image: lab/redis:1
          args: [--port, "0", --tls-port, "6379", --save, "", --protected-mode, "no", --tls-cert-file, /tls/tls.crt, --tls-key-file, /tls/tls.key, --tls-ca-cert-file, /tls/ca.crt]
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}
          lifecycle: {preStop: {sleep: {seconds: 4}}}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: redis-tls}}]
---
# It is deleted once its Secret is written, so this server keeps a leaf from the first CA.
apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: frozen, namespace: data}
spec:
  secretName: frozen-tls
  authorityRef: {name: internal}
  services: [{name: frozen}]
  usages: [server, client]
---
apiVersion: v1
kind: Service
metadata: {name: frozen, namespace: data}
spec: {selector: {app: frozen}, ports: [{port: 6379}]}
---
apiVersion: v1
kind: Pod
metadata: {name: frozen, namespace: data, labels: {app: frozen}}
spec:
  containers:
    - name: redis
      image: lab/redis:1
      args: [--port, "0", --tls-port, "6379", --save, "", --protected-mode, "no", --tls-cert-file, /tls/tls.crt, --tls-key-file, /tls/tls.key, --tls-auth-clients, "no"]
      volumeMounts: [{name: tls, mountPath: /tls}]
  volumes: [{name: tls, secret: {secretName: frozen-tls}}]
