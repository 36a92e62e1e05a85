image:
  # Build it with deploy/Dockerfile, and name your registry here.
  repository: certshift
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

operator:
  enabled: true
  replicas: 2
  # Look after this namespace only. Default: all.
  namespace: ""
  # Each feature that is off takes its permissions with it.
  certificates: true
  # ClusterAuthority. It needs `certificates`, and an operator that looks after all namespaces.
  clusterAuthorities: true
  # Lets a ClusterAuthority feed a ClusterIssuer, and limits who may use that issuer.
  certManager: false
  onChange: true
  # Lets the operator evict Pods that have certshift.dev/on-change: evict.
  evict: false
  clusterApi: false
  reloaderAnnotations: false
  dryRun: false
  logFormat: text
  # In a cluster with only IPv6: "[::]".
  adminHost: 0.0.0.0
  # Further flags, such as --debounce=10s.
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 256Mi}
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

policies:
  # Holds the operator to its own fields.
  confineOperator: true
  # Lets only someone who may update a Secret name it in a ServiceCertificate.
  guardSecrets: true
  # Lets only someone who may update a webhook, an APIService or a CRD ask for a certificate for the
  # Service that it calls. The label certshift.dev/allow-injection=true exempts a Namespace.
  guardBundles: true

# Renews the certificates of kubeadm control-plane nodes, and carries out `certshift cluster`. It reads the
# cluster's CA keys, so whoever may create or enter a Pod in its namespace is equal to cluster-admin.
agent:
  enabled: false
  # Run it on the workers too, with each kubelet's own identity. `certshift cluster` needs this.
  workers: false
  # Guard it as you guard kube-system.
  namespace: kube-system
  # Further flags, such as --renew-before=60d, --window=Sat,Sun@02:00-04:00 or --report-only.
  extraArgs: []
  # It uses the node's network, so this port must be free there.
  adminHost: $(NODE_IP)
  adminPort: 9463
  # Further files or folders of a control-plane node, mounted writable, such as /etc/ssl/etcd and /etc/etcd.env.
  extraHostPaths: []
  # AppArmor's default profile forbids signalling the kubelet, and SELinux hides the node's files.
  unconfined: true
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}
