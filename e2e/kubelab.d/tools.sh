# Installs the programs that a lab needs.

ETCD_VERSION=3.4.16
COREDNS_VERSION=1.8.4

install_tools() {
    mkdir -p "$HOME_DIR"
    # Labs that start at the same time take turns. The installers do not inherit the lock, since a
    # Debian package may start a daemon that would hold it.
    {
        flock 9
        install_missing_tools 9>&-
    } 9>"$HOME_DIR/install.lock"
}

install_missing_tools() {
    install_debian_packages
    fetch "$TOOLS" kubernetes-{server,node,client}="$DEFAULT_VERSION" etcd="$ETCD_VERSION" kubernetes-helm
    fetch "$KUBERNETES_TOOLS" kubernetes-{server,node,client}="$VERSION"
    if ((DNS)); then fetch "$DNS_TOOLS" coredns="$COREDNS_VERSION"; fi
}

# Installs only what is missing, so that an existing containerd, such as Docker's, stays as it is.
install_debian_packages() {
    local need missing=() needs=(containerd runc haproxy tini iptables conntrack jq ip:iproute2 pgrep:procps
        busybox:busybox-static /usr/lib/cni/ptp:containernetworking-plugins)
    if [[ $INIT == systemd ]]; then needs+=(/lib/systemd/systemd:systemd); fi
    for need in "${needs[@]}"; do
        command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
    done
    ((${#missing[@]})) || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-remove --no-install-recommends "${missing[@]}" >&2
}

# fetch PREFIX PACKAGE[=VERSION]...: installs conda-forge packages, unless the prefix has them all.
fetch() {
    local prefix=$1 package verb=create missing=()
    shift
    for package in "$@"; do
        compgen -G "$prefix/conda-meta/${package/=/-}-*.json" >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v micromamba >/dev/null || die "micromamba is needed to fetch ${missing[*]}"
    if [[ -d $prefix/conda-meta ]]; then verb=install; fi
    micromamba "$verb" -q -y -p "$prefix" -c conda-forge "$@" >&2 ||
        die "could not fetch ${missing[*]}; list the versions with: micromamba search -c conda-forge ${missing[0]%=*}"
}

tool() {
    (($#)) || die "usage: kubelab tool PROGRAM ARGS..."
    # Without this check, PATH would silently supply another version.
    [[ -x $KUBERNETES_TOOLS/bin/kubeadm ]] || die "Kubernetes $VERSION is not installed; fetch it with: kubelab install"
    exec "$@"
}
