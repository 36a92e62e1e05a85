# A web server on the control-plane node, and a client on the worker.
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeSelector: {kubernetes.io/hostname: cp1}
  containers:
  - name: web
    image: lab/shell:1
    command: [sh, -c, 'echo served >/tmp/index.html; exec httpd -f -h /tmp']
    readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeSelector: {kubernetes.io/hostname: w1}
  containers:
  - name: client
    image: lab/shell:1
    command: [sh, -c, 'echo started; exec sleep 9999']
    # A node has no cgroup controllers, and a Pod with limits must start all the same.
    resources: {limits: {cpu: 100m, memory: 64Mi}}
