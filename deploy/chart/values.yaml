# The comment above each value becomes its entry in docs/reference/chart-values.md.

image:
  # The image's name, with your registry in front. `scripts/build-image` builds it.
  repository: certshift
  # The image's tag. If it is empty, the chart's `appVersion` is used.
  tag: ""
  # Pins the image, as in `sha256:0123…`. The digest takes precedence over the tag.
  digest: ""
  # The `imagePullPolicy` of every container.
  pullPolicy: IfNotPresent
  # The `imagePullSecrets` of every Pod, as in `[{name: registry}]`.
  pullSecrets: []

# Labels to add to every object and Pod.
commonLabels: {}

crds:
  # Installs and upgrades the CRDs with the operator. Helm never deletes them.
  enabled: true

operator:
  # Runs the operator.
  enabled: true
  # The number of replicas. One works, and the others are standbys.
  replicas: 2
  # Limits the operator to one namespace. It then ignores ClusterAuthorities and
  # ClusterTriggerAuthentications. If it is empty, the operator manages all namespaces.
  namespace: ""
  # Manages ServiceCertificates. Turning this or any other feature off also removes its permissions.
  certificates: true
  # Manages ClusterAuthorities. This needs `certificates`, and an empty `namespace`.
  clusterAuthorities: true
  # Lets a ClusterAuthority supply the CA of a cert-manager ClusterIssuer, and limits who may use that issuer.
  certManager: false
  # Delivers changed Secrets and ConfigMaps to workloads that have `certshift.dev/on-change`.
  onChange: true
  # Lets the operator evict Pods that have `certshift.dev/on-change: evict`.
  evict: false
  # Tells Cluster API when a Machine's certificates have been renewed.
  clusterApi: false
  # Also acts on the annotations of Stakater's Reloader.
  reloaderAnnotations: false
  # Logs what the operator would do, and writes nothing.
  dryRun: false
  # The format of the log: `text` or `json`.
  logFormat: text
  # The address for health checks and metrics, on port 8080. The default covers IPv4 and IPv6.
  adminHost: "[::]"
  # Further flags for `certshift operator`, such as `--debounce=10s`.
  extraArgs: []
  # The container's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 256Mi}
  # Annotations for the operator's Pods.
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
  # Labels to add to the operator's Pods.
  podLabels: {}
  # Fields to set in the Pod's security context. The chart sets `runAsNonRoot` and the default seccomp
  # profile. It sets no user id, so the image's user (65532) or the one that OpenShift assigns applies.
  podSecurityContext: {}
  # Fields to set in the container's security context. The chart drops all capabilities, forbids
  # privilege escalation, and makes the root file system read-only.
  securityContext: {}
  # The Pods' `nodeSelector`.
  nodeSelector: {}
  # The Pods' `affinity`.
  affinity: {}
  # The Pods' `tolerations`.
  tolerations: []
  # Replaces the default, which prefers a different node for each replica. A constraint with no
  # `labelSelector` selects the operator's Pods.
  topologySpreadConstraints: []
  # The Pods' `priorityClassName`.
  priorityClassName: ""
  podDisruptionBudget:
    # Creates a PodDisruptionBudget for the operator.
    enabled: true
    # How many replicas a drain may evict at once, as a number or a percentage.
    maxUnavailable: 1
  networkPolicy:
    # Creates a NetworkPolicy that admits connections only to the operator's admin port.
    enabled: false
    # The peers that may connect to that port, such as Prometheus. If it is empty, any peer may.
    from: []
    # Egress rules. They must allow the API server, and each Pod that the operator verifies.
    # If it is empty, egress is not restricted.
    egress: []

policies:
  # Makes the API server refuse any write by the operator outside its own fields.
  confineOperator: true
  # Lets only someone who may update a Secret name it in a ServiceCertificate.
  guardSecrets: true
  # Lets only someone who may update a webhook, an APIService or a CRD ask for a certificate for the
  # Service that it calls. The label `certshift.dev/allow-injection=true` exempts a Namespace.
  guardBundles: true

agent:
  # Runs the agent on each kubeadm control-plane node, to renew its certificates and carry out
  # `certshift cluster`. The agent reads the cluster's CA keys.
  enabled: false
  # Also runs the agent on the workers, where it uses the kubelet's identity. `certshift cluster` needs this.
  workers: false
  # The agent's namespace. Anyone who may create or enter a Pod there can become cluster-admin.
  namespace: kube-system
  # Further flags for `certshift node agent`, such as `--renew-before=60d` or `--report-only`.
  extraArgs: []
  # The address for health checks and metrics. The default is the node's own IPv4 or IPv6 address.
  adminHost: $(NODE_IP)
  # The port for health checks and metrics. The agent uses the node's network, so it must be free there.
  adminPort: 9463
  # Further files or folders of a control-plane node to mount writable, such as `/etc/ssl/etcd`.
  extraHostPaths: []
  # Exempts the agent from AppArmor and SELinux, which would hide the node's files and block its
  # signals to the kubelet.
  unconfined: true
  # The container's requests and limits.
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}
  # Annotations to add to the agent's Pods.
  podAnnotations: {}
  # Labels to add to the agent's Pods.
  podLabels: {}
  # Fields to set in the Pod's security context. The chart sets user 0 and the default seccomp profile.
  podSecurityContext: {}
  # Fields to set in the container's security context. The chart keeps only the capabilities `CHOWN`,
  # `DAC_OVERRIDE`, `FOWNER` and `KILL`, forbids privilege escalation, and makes the root file system read-only.
  securityContext: {}
  # The Pods' `tolerations`. The default tolerates every taint, because a node without an agent is not renewed.
  tolerations: [{operator: Exists}]
  # The Pods' `priorityClassName`, such as `system-node-critical`.
  priorityClassName: ""

monitoring:
  podMonitor:
    # Creates PodMonitors for the operator and the agents. This needs the Prometheus Operator's CRDs.
    enabled: false
    # Labels by which your Prometheus selects PodMonitors.
    labels: {}
    # The scrape interval. If it is empty, Prometheus uses its own.
    interval: ""
  prometheusRule:
    # Creates a PrometheusRule with certshift's alerts. This needs the Prometheus Operator's CRDs.
    enabled: false
    # Labels by which your Prometheus selects rules.
    labels: {}
  dashboard:
    # Creates a ConfigMap with the Grafana dashboard.
    enabled: false
    # Labels by which Grafana's sidecar finds dashboards.
    labels: {grafana_dashboard: "1"}
