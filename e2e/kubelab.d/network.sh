# Builds the lab's network. The hub is a network namespace with a bridge, to which every node is
# connected, and with HAProxy as the control-plane endpoint. It has no route to the host or beyond.
#
# Node   Address      Pod subnet       With IPv6
# cpN    10.77.0.1N   10.244.N.0/24    fd77::1N, fd44:0:0:N::/64
# wN     10.77.0.2N   10.244.2N.0/24   fd77::2N, fd44:0:0:2N::/64

select_addresses() {
    if [[ $IP_FAMILY == ipv4 ]]; then
        NODE_PREFIX=10.77.0. PREFIX_LENGTH=24 API_ENDPOINT=10.77.0.1:6443 DEFAULT_ROUTE=0.0.0.0/0
        POD_CIDR=10.244.0.0/16 POD_SUBNET=10.244.N.0/24 SERVICE_CIDR=10.96.0.0/12
    else
        NODE_PREFIX=fd77:: PREFIX_LENGTH=64 API_ENDPOINT='[fd77::1]:6443' DEFAULT_ROUTE=::/0
        POD_CIDR=fd44::/56 POD_SUBNET=fd44:0:0:N::/64 SERVICE_CIDR=fd96::/112
    fi
    HUB_ADDRESS=${NODE_PREFIX}1
    # The zeros keep kube-proxy from changing conntrack settings, some of which are host-wide.
    KUBE_PROXY_ARGS=(--kubeconfig /var/lib/kube-proxy.conf --cluster-cidr "$POD_CIDR" --conntrack-max-per-core 0
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0)
}

node_address() { if is_worker "$1"; then echo "${NODE_PREFIX}2${1#w}"; else echo "${NODE_PREFIX}1${1#cp}"; fi; }
pod_subnet() { if is_worker "$1"; then echo "${POD_SUBNET/N/2${1#w}}"; else echo "${POD_SUBNET/N/${1#cp}}"; fi; }

add_netns() {
    ip netns add "$1"
    ip -n "$1" link set lo up
    # An IPv6 address cannot be bound until duplicate address detection has ended.
    [[ $IP_FAMILY == ipv4 ]] ||
        nsenter --net="/run/netns/$1" sysctl -q net.ipv6.conf.{all,default}.accept_dad=0 net.ipv6.conf.all.forwarding=1
}

# A lab's name has no dot, so this cannot be the name of another lab's namespace.
node_netns() { echo "$LAB_ID.$1"; }

run() {
    (($#)) || die "usage: kubelab run COMMAND..."
    KUBECONFIG=$STATE/admin.conf nsenter --net="/run/netns/$LAB_ID" "$@"
}

# start_hub NODE...
start_hub() {
    local node
    add_netns "$LAB_ID"
    ip -n "$LAB_ID" link add hub type bridge
    ip -n "$LAB_ID" addr add "$HUB_ADDRESS/$PREFIX_LENGTH" dev hub
    ip -n "$LAB_ID" link set hub up
    cat >"$STATE/haproxy.cfg" <<CONFIG
global
  maxconn 400
defaults
  mode tcp
  timeout connect 2s
  timeout check 5s
  timeout client 1h
  timeout server 1h
listen api
  bind $HUB_ADDRESS:6443
  option redispatch
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s fall 1 rise 1
CONFIG
    for node in "$@"; do
        is_worker "$node" || echo "  server $node $(node_address "$node"):6443" >>"$STATE/haproxy.cfg"
    done
    in_cgroup hub nsenter --net="/run/netns/$LAB_ID" haproxy -q -D -p "$STATE/haproxy.pid" -f "$STATE/haproxy.cfg"
}

# Creates a node's network namespace, with routes between its Pod subnet and those of the other nodes.
connect_node() {
    local node=$1 netns peer
    netns=$(node_netns "$node")
    add_netns "$netns"
    ip -n "$LAB_ID" link add "$node" type veth peer name eth0 netns "$netns"
    ip -n "$LAB_ID" link set "$node" master hub up
    ip -n "$LAB_ID" route add "$(pod_subnet "$node")" via "$(node_address "$node")"
    ip -n "$netns" addr add "$(node_address "$node")/$PREFIX_LENGTH" dev eth0
    ip -n "$netns" link set eth0 up
    ip -n "$netns" route add default via "$HUB_ADDRESS"
    for peer in $(node_names); do
        ip -n "$netns" route add "$(pod_subnet "$peer")" via "$(node_address "$peer")"
        ip -n "$(node_netns "$peer")" route add "$(pod_subnet "$node")" via "$(node_address "$node")"
    done
}

remove_network() {
    local path
    for path in "/run/netns/$LAB_ID".* "/run/netns/$LAB_ID"; do
        if [[ -e $path ]]; then ip netns delete "${path##*/}"; fi
    done
}
