apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: etcd}
spec:
  secretName: etcd-tls
  services: [{name: etcd, ports: [2379]}]
  # The test uses the same certificate as its client certificate.
  usages: [server, client]
  authority: {soak: 5s}
---
apiVersion: v1
kind: Service
metadata: {name: etcd}
spec: {selector: {app: etcd}, ports: [{port: 2379}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: etcd
  annotations: {certshift.dev/on-change: reload}
spec:
  selector: {matchLabels: {app: etcd}}
  template:
    metadata: {labels: {app: etcd}}
    spec:
      terminationGracePeriodSeconds: 1
      # etcd would take the variable ETCD_PORT for one of its own settings.
      enableServiceLinks: false
      containers:
        - name: etcd
          image: lab/etcd:1
          args:
            - --data-dir=/tmp/etcd
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://etcd.default.svc:2379
            - --client-cert-auth
            - --cert-file=/tls/tls.crt
            - --key-file=/tls/tls.key
            - --trusted-ca-file=/tls/ca.crt
          readinessProbe: {tcpSocket: {port: 2379}, periodSeconds: 1}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: etcd-tls}}]
