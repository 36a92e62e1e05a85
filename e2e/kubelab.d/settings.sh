# Reads and validates the KUBELAB_* variables. They end up in paths, mount options and YAML.

DEFAULT_VERSION=1.34.3
DEFAULT_CERT_VALIDITY=8760h
DEFAULT_CA_VALIDITY=87600h

# Sets the paths and names that belong to one lab.
select_lab() {
    local LC_ALL=C
    LAB=${KUBELAB_NAME:-kubelab}
    [[ $LAB =~ ^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$ ]] ||
        die "KUBELAB_NAME must be up to 63 letters, digits, '-' and '_', and start with a letter or digit"
    HOME_DIR=$(realpath -m -- "${KUBELAB_HOME:-/var/tmp/kubelab}")
    [[ $HOME_DIR =~ ^(/[A-Za-z0-9._-]+)+$ ]] ||
        die "KUBELAB_HOME must be a directory below /, with only letters, digits, '.', '-' and '_' in its path"
    case $HOME_DIR/ in
        /dev/* | /etc/* | /proc/* | /run/* | /sys/* | /usr/* | /var/lib/* | /var/log/*)
            die "KUBELAB_HOME cannot be $HOME_DIR, because each node mounts its own files there" ;;
    esac
    # Anyone can create the default directory, and root runs the programs in it.
    [[ ! -e $HOME_DIR || -O $HOME_DIR || $(stat -c %u "$HOME_DIR") == 0 ]] ||
        die "$HOME_DIR belongs to another user; remove it, or choose another KUBELAB_HOME"
    LABS=$HOME_DIR/labs
    STATE=$LABS/$LAB
    # Cgroups and network namespaces are named host-wide. The checksum keeps `down` away from a lab
    # that has the same name in another KUBELAB_HOME.
    LAB_ID=kubelab-$LAB-$(sha256sum <<<"$HOME_DIR" | cut -c1-8)
}

# Selects a lab with the options that `up` was given, whatever the environment says now.
select_running_lab() {
    select_lab
    [[ -f $STATE/options ]] || die "the lab $LAB is not running; start it with: kubelab up"
    # shellcheck source=/dev/null
    . "$STATE/options"
    read_options
}

save_options() {
    printf '%s=%q\n' KUBELAB_VERSION "${KUBELAB_VERSION:-}" KUBELAB_INIT "$INIT" KUBELAB_DNS "$DNS" KUBELAB_BACK_OFF "$BACK_OFF" \
        KUBELAB_CERT_VALIDITY "$CERT_VALIDITY" KUBELAB_CA_VALIDITY "$CA_VALIDITY" KUBELAB_IP_FAMILY "$IP_FAMILY" >"$STATE/options"
}

read_options() {
    read_version
    INIT=${KUBELAB_INIT:-tini}
    [[ $INIT == tini || $INIT == systemd ]] || die "KUBELAB_INIT must be tini or systemd"
    DNS=${KUBELAB_DNS:-0}
    [[ $DNS == [01] ]] || die "KUBELAB_DNS must be 0 or 1"
    IP_FAMILY=${KUBELAB_IP_FAMILY:-ipv4}
    [[ $IP_FAMILY == ipv4 || ($IP_FAMILY == ipv6 && $DNS == 0) ]] ||
        die "KUBELAB_IP_FAMILY must be ipv4, or ipv6 without KUBELAB_DNS"
    select_addresses
    BACK_OFF=${KUBELAB_BACK_OFF:-1}
    [[ $BACK_OFF == 1 || ($BACK_OFF == 0 && $MINOR_VERSION -ge 32) ]] ||
        die "KUBELAB_BACK_OFF must be 1, or 0 with Kubernetes 1.32 or later"
    CERT_VALIDITY=${KUBELAB_CERT_VALIDITY:-$DEFAULT_CERT_VALIDITY}
    check_validity KUBELAB_CERT_VALIDITY "$CERT_VALIDITY" "$DEFAULT_CERT_VALIDITY"
    CA_VALIDITY=${KUBELAB_CA_VALIDITY:-$DEFAULT_CA_VALIDITY}
    check_validity KUBELAB_CA_VALIDITY "$CA_VALIDITY" "$DEFAULT_CA_VALIDITY"
}

# check_validity VARIABLE VALUE DEFAULT
check_validity() {
    [[ $2 =~ ^([0-9]+(\.[0-9]+)?[hms])+$ && $2 == *[1-9]* ]] ||
        die "$1 must be a positive duration, such as 10m or 1h30m"
    [[ $KUBEADM_API != v1beta3 || $2 == "$3" ]] ||
        die "$1 needs Kubernetes 1.31 or later; kubeadm $VERSION always signs for $3"
}

# Sets the Kubernetes version, and puts its programs first on PATH.
read_version() {
    VERSION=${KUBELAB_VERSION:-$DEFAULT_VERSION}
    [[ $VERSION =~ ^1\.([1-9][0-9]?)\.[0-9]+$ ]] || die "KUBELAB_VERSION must be a full version, such as 1.30.3"
    MINOR_VERSION=${BASH_REMATCH[1]}
    ((MINOR_VERSION >= 30)) || die "KUBELAB_VERSION must be 1.30.0 or later"
    if ((MINOR_VERSION == 30)); then KUBEADM_API=v1beta3; else KUBEADM_API=v1beta4; fi

    # TOOLS holds etcd, Helm and the default Kubernetes. testkit's `kube::tool` knows this layout too.
    TOOLS=$HOME_DIR/tools
    KUBERNETES_TOOLS=$TOOLS${KUBELAB_VERSION:+-$KUBELAB_VERSION}
    DNS_TOOLS=$TOOLS-coredns
    PATH=$KUBERNETES_TOOLS/bin:$TOOLS/bin:$PATH
}
