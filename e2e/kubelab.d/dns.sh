# Runs CoreDNS as the cluster's DNS server, for KUBELAB_DNS=1.

COREDNS_IMAGE=lab/coredns:1

start_dns() {
    local node
    run kubectl apply -f "$PARTS/coredns.yaml" >/dev/null
    run kubectl -n kube-system rollout status deployment coredns --timeout 120s >/dev/null
    # Each node's kube-proxy learns of the new endpoint a moment after the Pod is ready.
    for node in $(node_names); do
        retry 60 on "$node" busybox nslookup -type=a kubernetes.default.svc.cluster.local 10.96.0.10
    done
}
