# Turns running nodes into a cluster with kubeadm.

BOOTSTRAP_TOKEN=kubela.0123456789abcdef

enrol_node() {
    local node=$1
    case $node in
        cp1) init_cluster ;;
        cp*) join_control_plane "$node" ;;
        w*) join_worker "$node" ;;
    esac
    write_kubeconfig "$STATE/nodes/$node/lib/kube-proxy.conf" system:kube-proxy
}

credentials() {
    local node
    (($# == 0)) || die "usage: kubelab credentials"
    write_admin_kubeconfig
    for node in $(node_names); do
        write_kubeconfig "$STATE/nodes/$node/lib/kube-proxy.conf" system:kube-proxy
        on "$node" sh -c 'pkill -x kube-proxy || true'
    done
}

write_admin_kubeconfig() { write_kubeconfig "$STATE/admin.conf" kubelab --org kubeadm:cluster-admins; }

init_cluster() {
    write_patches
    { init_configuration && cluster_configuration && kubelet_configuration; } >"$STATE/nodes/cp1/kubeadm.yaml"
    kubeadm_on cp1 init --config "$STATE/nodes/cp1/kubeadm.yaml"
    write_admin_kubeconfig
}

join_control_plane() {
    local node=$1
    tar -C "$STATE/nodes/cp1/etc/kubernetes" -c pki/{ca,front-proxy-ca,etcd/ca}.{crt,key} pki/sa.{key,pub} |
        on "$node" sh -c 'mkdir -p /etc/kubernetes && tar -C /etc/kubernetes -x'
    join_configuration "$node" >"$STATE/nodes/$node/kubeadm.yaml"
    kubeadm_on "$node" join --config "$STATE/nodes/$node/kubeadm.yaml"
}

# A worker joins with the command that kubeadm prints for users. It has only a token and the CA's
# hash, and reads the CA certificate from the cluster-info ConfigMap.
join_worker() {
    local command
    command=$(on cp1 kubeadm token create --print-join-command)
    # shellcheck disable=SC2086 # The command is split into its arguments.
    kubeadm_on "$1" ${command#kubeadm } --skip-phases preflight
}

wait_for_cluster() {
    local node
    for node in $(node_names); do
        retry 120 run kubectl get node "$node"
        # Mirror Pods appear some seconds after their Node, and `wait --all` does not wait for that.
        is_worker "$node" ||
            retry 120 run kubectl get pod -n kube-system {etcd,kube-{apiserver,controller-manager,scheduler}}-"$node"
    done
    run kubectl wait --for condition=Ready node --all --timeout 120s >&2
    run kubectl wait --for condition=Ready pod --all -n kube-system --timeout 120s >/dev/null
    retry 60 run kubectl get serviceaccount default
}

# kubeadm_on NODE VERB ARGS...
kubeadm_on() {
    local dir=$STATE/nodes/$1
    on "$1" kubeadm "${@:2}" >"$dir/kubeadm.log" 2>&1 ||
        die "kubeadm $2 failed on $1; see $dir/kubeadm.log and $dir/log/"
}

# write_kubeconfig PATH USER [FLAG...]: these credentials are not under test, so they always last a year.
write_kubeconfig() (
    umask 077
    on cp1 kubeadm kubeconfig user --config "$STATE/nodes/cp1/kubeadm.yaml" --validity-period 8760h \
        --client-name "${@:2}" >"$1.new" 2>>"$STATE/nodes/cp1/kubeadm.log" ||
        die "kubeadm could not sign a certificate for $2; see $STATE/nodes/cp1/kubeadm.log"
    # kube-proxy starts as soon as its kubeconfig exists, so the file must appear complete.
    mv "$1.new" "$1"
)

# etcd 3.4 serves /health, but neither /livez nor /readyz.
write_patches() {
    local patch=$STATE/patches/etcd+strategic.yaml
    mkdir -p "$STATE/patches"
    cat >"$patch" <<'YAML'
spec:
  containers:
  - name: etcd
    livenessProbe: {httpGet: {path: /health}}
    startupProbe: {httpGet: {path: /health}}
YAML
    # kubeadm 1.30 gives etcd no readiness probe, so there is none to patch.
    ((MINOR_VERSION == 30)) || echo '    readinessProbe: {httpGet: {path: /health}}' >>"$patch"
}

# Prints the fields that InitConfiguration and JoinConfiguration share.
control_plane_fields() {
    cat <<YAML
apiVersion: kubeadm.k8s.io/$KUBEADM_API
patches: {directory: $STATE/patches}
nodeRegistration: {name: $1, taints: [], imagePullPolicy: Never}
YAML
}

init_configuration() {
    cat <<YAML
kind: InitConfiguration
$(control_plane_fields cp1)
skipPhases: [preflight, addon]
bootstrapTokens: [{token: $BOOTSTRAP_TOKEN}]
localAPIEndpoint: {advertiseAddress: "$(node_address cp1)"}
YAML
    [[ $KUBEADM_API == v1beta3 ]] || echo 'timeouts: {kubeletHealthCheck: 40s, controlPlaneComponentHealthCheck: 90s}'
}

join_configuration() {
    cat <<YAML
kind: JoinConfiguration
$(control_plane_fields "$1")
skipPhases: [preflight]
discovery: {file: {kubeConfigPath: $STATE/admin.conf}, tlsBootstrapToken: $BOOTSTRAP_TOKEN}
controlPlane: {localAPIEndpoint: {advertiseAddress: "$(node_address "$1")"}}
YAML
}

cluster_configuration() {
    cat <<YAML
---
kind: ClusterConfiguration
apiVersion: kubeadm.k8s.io/$KUBEADM_API
kubernetesVersion: v$VERSION
controlPlaneEndpoint: "$API_ENDPOINT"
networking: {podSubnet: "$POD_CIDR", serviceSubnet: "$SERVICE_CIDR"}
etcd: {local: {imageTag: $ETCD_VERSION-0}}
YAML
    [[ $KUBEADM_API == v1beta3 ]] || cat <<YAML
certificateValidityPeriod: $CERT_VALIDITY
caCertificateValidityPeriod: $CA_VALIDITY
# The controller-manager signs the kubelets' client certificates.
controllerManager: {extraArgs: [{name: cluster-signing-duration, value: $CERT_VALIDITY}]}
YAML
}

# The kubelet manages no cgroups, and evicts nothing when the host's disk is nearly full.
kubelet_configuration() {
    cat <<'YAML'
---
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
cgroupDriver: cgroupfs
cgroupsPerQOS: false
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
featureGates:
  KubeletInUserNamespace: true
YAML
    ((BACK_OFF)) || printf '%s\n' '  KubeletCrashLoopBackOffMax: true' 'crashLoopBackOff: {maxContainerRestartPeriod: 2s}'
}
