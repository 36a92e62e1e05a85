# A server that demands client certificates. `certshift watch` beside nginx has it reload.
apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: billing, namespace: shop}
spec:
  secretName: billing-tls
  authorityRef: {name: internal}
  services: [{name: billing, ports: [443]}]
  usages: [server]
---
apiVersion: v1
kind: Service
metadata: {name: billing, namespace: shop}
spec:
  selector: {app: billing}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: billing-nginx, namespace: shop}
data:
  nginx.conf: |
    pid /run/nginx/nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      client_body_temp_path /run/nginx/body;
      proxy_temp_path /run/nginx/proxy;
      fastcgi_temp_path /run/nginx/fastcgi;
      uwsgi_temp_path /run/nginx/uwsgi;
      scgi_temp_path /run/nginx/scgi;

      ssl_protocols TLSv1.2 TLSv1.3;
      ssl_certificate /tls/tls.crt;
      ssl_certificate_key /tls/tls.key;
      ssl_client_certificate /tls/ca.crt;
      ssl_verify_client on;
      server {
        listen 8443 ssl;
        return 200 "billing answers $ssl_client_s_dn\n";
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  namespace: shop
  annotations: {certshift.dev/on-change-for: secret/billing-tls=reload}
spec:
  replicas: 2
  selector: {matchLabels: {app: billing}}
  template:
    metadata: {labels: {app: billing}}
    spec:
      # The sidecar signals nginx, so the two share their processes and their user.
      shareProcessNamespace: true
      securityContext: {runAsUser: 101, runAsGroup: 101}
      containers:
        - name: nginx
          image: nginx:1.28-alpine
          command: [nginx, -e, stderr, -c, /config/nginx.conf, -g, daemon off;]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 2}
          # It goes on serving until the Service has stopped sending it connections.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: run, mountPath: /run/nginx}
            - {name: config, mountPath: /config}
        - name: watch
          image: certshift:0.1.1
          args:
            - watch
            - --cert=/tls/tls.crt
            - --key=/tls/tls.key
            - --ca=/tls/ca.crt
            - --pid-file=/run/nginx/nginx.pid
            - --signal=HUP
            - --verify=127.0.0.1:8443
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: run, mountPath: /run/nginx}
      volumes:
        - {name: tls, secret: {secretName: billing-tls}}
        - {name: run, emptyDir: {}}
        - {name: config, configMap: {name: billing-nginx}}
