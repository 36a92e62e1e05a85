# The default init: tini is PID 1, and a shell loop restarts the kubelet as systemd would.

# The loop starts no kubelet while this file exists on the node.
KUBELET_STOPPED=/run/kubelet.stopped
# The loop holds this lock from before it checks that file until the kubelet has exited.
KUBELET_LOCK=/run/kubelet.lock

boot_tini() {
    # The node's root cgroup holds no daemons on a real machine either.
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    exec tini -- "$SELF" supervise "${KUBE_PROXY_ARGS[@]}"
}

# supervise KUBE_PROXY_FLAG...
supervise() {
    [[ $PPID == 1 && -e /etc/containerd/runc-without-limits ]] ||
        die "supervise is internal; start a cluster with: kubelab up"
    containerd >/var/log/containerd.log 2>&1 &
    {
        until [[ -f /var/lib/kube-proxy.conf ]]; do sleep 0.5; done
        while true; do
            kube-proxy "$@" >>/var/log/kube-proxy.log 2>&1 || true
            sleep 1
        done
    } &
    while true; do
        run_kubelet 9>"$KUBELET_LOCK" || true
        sleep 1
    done
}

run_kubelet() {
    flock 9
    [[ ! -e $KUBELET_STOPPED && -f /var/lib/kubelet/config.yaml && -f /var/lib/kubelet/kubeadm-flags.env ]] || return 0
    # shellcheck source=/dev/null
    . /var/lib/kubelet/kubeadm-flags.env
    # shellcheck disable=SC2086 # kubeadm writes several arguments into this variable.
    kubelet ${KUBELET_KUBEADM_ARGS:-} "${KUBELET_ARGS[@]}" >>/var/log/kubelet.log 2>&1 9>&-
}

stop_supervised_kubelet() {
    on "$1" touch "$KUBELET_STOPPED"
    retry 60 on "$1" sh -c "pkill -x kubelet; flock --wait 10 $KUBELET_LOCK true"
}

start_supervised_kubelet() { on "$1" rm -f "$KUBELET_STOPPED"; }
