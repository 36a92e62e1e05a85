# A patch of the webhook's Deployment. It now listens on loopback, and at the Pod's address
# something reads the ClientHello and closes, as a sidecar does with a port that it takes for HTTP.
spec:
  replicas: 1
  strategy: {type: Recreate, rollingUpdate: null}
  template:
    spec:
      containers:
        - name: webhook
          args: ["127.0.0.1:9443", /tls]
        - name: sidecar
          image: lab/haproxy:1
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          command:
            - sh
            - -c
            - |
              cat >/tmp/config <<CONFIG
              global
                maxconn 50
              frontend closer
                bind $POD_IP:9443
                timeout client 5s
                tcp-request inspect-delay 1s
                tcp-request content reject if { req.ssl_hello_type 1 }
              CONFIG
              exec haproxy -f /tmp/config
