# A client of billing, in another namespace. Nothing has it reload, so certshift restarts it.
apiVersion: certshift.dev/v1alpha1
kind: ServiceCertificate
metadata: {name: storefront, namespace: web}
spec:
  secretName: storefront-tls
  authorityRef: {name: internal}
  services: [{name: storefront, ports: [443]}]
  usages: [server, client]
---
apiVersion: v1
kind: Service
metadata: {name: storefront, namespace: web}
spec:
  selector: {app: storefront}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: storefront-nginx, namespace: web}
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

      proxy_ssl_protocols TLSv1.2 TLSv1.3;
      proxy_ssl_certificate /tls/tls.crt;
      proxy_ssl_certificate_key /tls/tls.key;
      proxy_ssl_trusted_certificate /tls/ca.crt;
      proxy_ssl_verify on;
      proxy_ssl_session_reuse off;
      server {
        listen 8443 ssl;
        listen 127.0.0.1:8080;
        location / { proxy_pass https://billing.shop.svc; }
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
  namespace: web
  annotations: {certshift.dev/on-change: restart}
spec:
  replicas: 2
  selector: {matchLabels: {app: storefront}}
  template:
    metadata: {labels: {app: storefront}}
    spec:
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
      volumes:
        - {name: tls, secret: {secretName: storefront-tls}}
        - {name: run, emptyDir: {}}
        - {name: config, configMap: {name: storefront-nginx}}
