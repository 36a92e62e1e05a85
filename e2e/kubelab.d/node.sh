# Starts a node, and runs commands on it. A node shares the host's kernel and root file system, but
# has its own /etc, /var/lib, /var/log and changes to /usr, which are kept in $STATE/nodes/NODE.

# Without cgroupsPerQOS, the kubelet of 1.30 accepts only an empty enforceNodeAllocatable. That has to
# be a flag, because kubeadm drops an empty list from the configuration file.
KUBELET_ARGS=(--config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf
    --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --enforce-node-allocatable=)

node_names() { ls "$STATE/nodes"; }
is_worker() { [[ $1 == w* ]]; }

on() {
    (($# >= 2)) || die "usage: kubelab on NODE COMMAND..."
    local node=$1 pid
    shift
    [[ $node =~ ^(cp|w)[1-9]$ && -s $STATE/nodes/$node/pid ]] || die "the lab $LAB has no node $node"
    pid=$(<"$STATE/nodes/$node/pid")
    # After a reboot or a crash, the recorded PID may belong to a process of the host.
    [[ /proc/$pid/ns/net -ef /run/netns/$(node_netns "$node") ]] ||
        die "the node $node has stopped; see $STATE/nodes/$node/console.log, and remove the lab with: kubelab down"
    in_cgroup "$node/admin" nsenter -t "$pid" -m -u -i -n -p -C --wdns="$PWD" env -u KUBECONFIG "$@"
}

# `stop` returns once the kubelet has exited, and `start` once its process exists.
control_kubelet() {
    [[ $# == 2 && ($1 == stop || $1 == start) ]] || die "usage: kubelab kubelet stop|start NODE"
    case $INIT in
        systemd) on "$2" systemctl "$1" kubelet ;;
        tini) "$1_supervised_kubelet" "$2" ;;
    esac
    if [[ $1 == start ]]; then retry 60 on "$2" pgrep -x kubelet; fi
}

# The cable is pulled first, so that no peer is told that a connection has closed.
power() {
    [[ $# == 2 && ($1 == off || $1 == on) ]] || die "usage: kubelab power off|on NODE"
    [[ $2 =~ ^(cp|w)[1-9]$ && -d $STATE/nodes/$2 ]] || die "the lab $LAB has no node $2"
    ip -n "$LAB_ID" link set "$2" down
    remove_cgroups "$2"
    if [[ $1 == on ]]; then
        ip -n "$LAB_ID" link set "$2" up
        start_node "$2"
    fi
}

start_node() {
    local node=$1 dir=$STATE/nodes/$1 launcher deadline=$((SECONDS + 60))
    mkdir -p "$dir"
    rm -f "$dir/log/containerd.log"
    # The cgroup is entered first, so that it becomes the root of the node's cgroup namespace.
    exec_in_cgroup "$node" env -i PATH="$PATH" HOME=/var/lib/home KUBELAB_HOME="$HOME_DIR" KUBELAB_NAME="$LAB" \
        setsid nsenter --net="/run/netns/$(node_netns "$node")" \
        unshare --mount --propagation private --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
        "$SELF" boot-node "$node" </dev/null >"$dir/console.log" 2>&1 &
    launcher=$!
    until [[ -s $dir/log/containerd.log ]]; do
        [[ -e /proc/$launcher && $SECONDS -lt $deadline ]] || die "the node $node did not boot: $(<"$dir/console.log")"
        sleep 0.1
    done
    pgrep -P "$launcher" >"$dir/pid"
    retry 60 on "$node" ctr version
}

# Runs as PID 1 in the node's new namespaces, sets the node up, and hands over to its init.
boot_node() {
    local node=${1:-}
    (($$ == 1)) || die "boot-node is internal; start a cluster with: kubelab up"
    hostname "$node"
    mount_node_files "$node"
    mount_devices
    mount_kernel_files
    mount --make-rshared /
    echo 1 >/proc/sys/net/ipv4/ip_forward

    [[ -d /var/lib/containerd ]] || configure_node "$node"
    "boot_$INIT"
}

configure_node() {
    # These removals change only the node's overlay. They hide the host's own configuration.
    rm -rf /etc/{cni,containerd,hostname,kubernetes,machine-id,resolv.conf}
    hostname >/etc/hostname
    tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
    : >/etc/resolv.conf
    mkdir -p /var/lib/dpkg
    configure_containerd "$1"
}

mount_node_files() {
    local dir=$STATE/nodes/$1
    mkdir -p "$dir"/{etc,etc.work,usr,usr.work,units,lib,log}
    mount -t overlay overlay -o "lowerdir=/etc,upperdir=$dir/etc,workdir=$dir/etc.work" /etc
    # A test can install a package on one node.
    mount -t overlay overlay -o "lowerdir=/usr,upperdir=$dir/usr,workdir=$dir/usr.work" /usr
    if [[ $INIT == systemd ]]; then mount --bind "$dir/units" /usr/lib/systemd/system; fi
    mount --bind "$dir/lib" /var/lib
    mount --bind "$dir/log" /var/log
    mount -t tmpfs -o mode=755 tmpfs /run
    # The state directory holds the control plane's CA keys, which a real worker cannot read.
    if is_worker "$1"; then mount -t tmpfs -o ro tmpfs "$LABS"; fi
}

# Gives the node a /dev without the host's disks, console and kernel log.
mount_devices() {
    mkdir /run/dev
    mount -t tmpfs -o mode=755 tmpfs /run/dev
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev
    # The kubelet does not start without /dev/kmsg, but an empty one is enough.
    cp -a /dev/null /run/dev/kmsg
    mkdir /run/dev/pts
    mkdir -m 1777 /run/dev/shm
    ln -s pts/ptmx /run/dev/ptmx
    mount --move /run/dev /dev
    rmdir /run/dev
    mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
}

# Makes /sys and /proc/sys read-only, except for the node's own cgroup and network settings.
mount_kernel_files() {
    local setting
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -o remount,bind,ro /sys
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    # The kubelet insists on setting these host-wide values, so it gets copies to write to.
    for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
        cat "/proc/sys/$setting" >"/run/sysctl.${setting//\//.}"
        mount --bind "/run/sysctl.${setting//\//.}" "/proc/sys/$setting"
    done
    mount -o remount,bind,ro /proc/sys
}

configure_containerd() {
    local pause
    pause=$(pause_image)
    mkdir -p /etc/cni/net.d /etc/containerd
    cat >/etc/cni/net.d/10-lab.conflist <<JSON
{"cniVersion":"0.4.0","name":"lab","plugins":[{"type":"ptp","ipam":{"type":"host-local",
 "subnet":"$(pod_subnet "$1")","routes":[{"dst":"$DEFAULT_ROUTE"}]}}]}
JSON
    cp "$PARTS/runc-without-limits" /etc/containerd/
    cat >/etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "/etc/containerd/runc-without-limits", SystemdCgroup = false }
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
TOML
}
