apiVersion: v1
kind: Secret
metadata: {name: redis}
stringData: {password: first}
---
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {token: value-0}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec: {selector: {app: redis}, ports: [{port: 6379}]}
---
apiVersion: v1
kind: Pod
metadata: {name: redis, labels: {app: redis}}
spec:
  containers: [{name: redis, image: lab/redis:1, args: [--requirepass, first, --save, ""]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  annotations: {certshift.dev/on-change: restart}
spec:
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: worker
          image: lab/redis:1
          env: [{name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: redis, key: password}}}]
          command: [sh, -c, 'while :; do redis-cli -h $REDIS_SERVICE_HOST incr jobs; sleep 0.2; done']
          readinessProbe:
            exec: {command: [sh, -c, 'redis-cli -h $REDIS_SERVICE_HOST ping | grep PONG']}
            periodSeconds: 1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reader
  annotations: {certshift.dev/on-change: reload}
spec:
  selector: {matchLabels: {app: reader}}
  template:
    metadata: {labels: {app: reader}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: reader
          image: lab/shell:1
          command: [sh, -c, 'while :; do now=$(cat /secret/token); [ "$now" = "$old" ] || echo $now; old=$now; sleep 0.05; done']
          volumeMounts: [{name: secret, mountPath: /secret}]
      volumes: [{name: secret, secret: {secretName: token}}]
