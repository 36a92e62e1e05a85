# Builds the lab's network. The hub is a network namespace with a bridge, to which every node is
# connected, and with HAProxy as the control-plane endpoint. It has no route to the host or beyond.
#
# Node   Address      Pod subnet
# cpN    10.77.0.1N   10.244.N.0/24
# wN     10.77.0.2N   10.244.2N.0/24

HUB_ADDRESS=10.77.0.1
POD_CIDR=10.244.0.0/16

node_address() { if is_worker "$1"; then echo "10.77.0.2${1#w}"; else echo "10.77.0.1${1#cp}"; fi; }
pod_subnet() { if is_worker "$1"; then echo "10.244.2${1#w}.0/24"; else echo "10.244.${1#cp}.0/24"; fi; }

# A lab's name has no dot, so this cannot be the name of another lab's namespace.
node_netns() { echo "$LAB_ID.$1"; }

run() {
    (($#)) || die "usage: kubelab run COMMAND..."
    KUBECONFIG=$STATE/admin.conf nsenter --net="/run/netns/$LAB_ID" "$@"
}

# start_hub NODE...
start_hub() {
    local node
    ip netns add "$LAB_ID"
    ip -n "$LAB_ID" link set lo up
    ip -n "$LAB_ID" link add hub type bridge
    ip -n "$LAB_ID" addr add "$HUB_ADDRESS/24" dev hub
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
    ip netns add "$netns"
    ip -n "$LAB_ID" link add "$node" type veth peer name eth0 netns "$netns"
    ip -n "$LAB_ID" link set "$node" master hub up
    ip -n "$LAB_ID" route add "$(pod_subnet "$node")" via "$(node_address "$node")"
    ip -n "$netns" link set lo up
    ip -n "$netns" addr add "$(node_address "$node")/24" dev eth0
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
