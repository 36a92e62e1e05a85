# Builds container images from the host's programs, so that no registry is needed.

image() {
    (($# >= 2)) || die "usage: kubelab image NAME PROGRAM..."
    local name=$1 program archive node
    shift
    [[ $name =~ ^[a-z0-9][A-Za-z0-9._/:-]*$ ]] || die "$name is not an image name, such as lab/shell:1"
    for program in "$@"; do
        [[ -f $program ]] || die "$program is not a file; give each program's path"
    done
    archive=$(pack custom "$name" "$(jq -cn --arg name "${1##*/}" '["/usr/local/bin/" + $name]')" "$@")
    for node in $(node_names); do load_images "$node" "$archive"; done
}

load() {
    [[ $# == 1 && -f $1 ]] || die "usage: kubelab load ARCHIVE, with the path of an image archive"
    local node archive
    archive=$STATE/images/custom/$(sha256sum <"$1" | cut -c1-16).tar
    for node in $(node_names); do load_images "$node" "$1"; done
    install -D --mode 644 "$1" "$archive"
}

# load_images NODE ARCHIVE...: sends each archive on standard input, since workers cannot see the state directory.
load_images() {
    local node=$1 archive
    shift
    for archive in "$@"; do on "$node" ctr -n k8s.io images import - <"$archive" >/dev/null; done
}

load_system_images() {
    load_images "$1" "$STATE"/images/all-nodes/*.tar
    is_worker "$1" || load_images "$1" "$STATE"/images/control-plane/*.tar
}

pack_system_images() {
    local component
    pack all-nodes "$(pause_image)" '["/bin/sleep","2147483647"]'
    if ((DNS)); then pack all-nodes "$COREDNS_IMAGE" '["/usr/local/bin/coredns"]' "$DNS_TOOLS/bin/coredns"; fi
    pack control-plane "registry.k8s.io/etcd:$ETCD_VERSION-0" null "$TOOLS"/bin/etcd{,ctl}
    for component in kube-{apiserver,controller-manager,scheduler}; do
        pack control-plane "registry.k8s.io/$component:v$VERSION" null "$KUBERNETES_TOOLS/bin/$component"
    done
} >/dev/null

# Prints the name of the pause image that this version of kubeadm expects.
pause_image() { kubeadm config images list --kubernetes-version "v$VERSION" | grep /pause:; }

# pack GROUP NAME ENTRYPOINT_JSON PROGRAM...: writes a one-layer image archive to the directory
# $STATE/images/GROUP, and prints its path.
pack() {
    local dir=$STATE/images/$1 name=$2 entrypoint=$3
    shift 3
    local work archive=$dir/${name//[\/:]/_}.tar program library digest
    mkdir -p "$dir"
    work=$(mktemp -d -p "$dir")
    mkdir -p "$work"/root/{bin,etc,tmp,usr/local/bin}
    chmod 1777 "$work/root/tmp"
    for program in $(busybox --list); do ln -s /usr/local/bin/busybox "$work/root/bin/$program"; done
    # Go's position-independent programs need the dynamic loader, although ldd calls them static.
    cp -L --parents "$(ldd /bin/sh | grep -o '/[^ ]*/ld-linux[^ ]*')" "$work/root"
    for program in "$(command -v busybox)" "$@"; do
        cp -L "$program" "$work/root/usr/local/bin/"
        for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*' || true); do
            cp -L --parents "$library" "$work/root"
        done
    done
    tar -C "$work/root" -cf "$work/layer.tar" .
    digest=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)
    cat >"$work/config.json" <<JSON
{"architecture":"$(dpkg --print-architecture)","os":"linux",
 "config":{"Env":["PATH=/usr/local/bin:/bin"],"Entrypoint":$entrypoint},
 "rootfs":{"type":"layers","diff_ids":["sha256:$digest"]}}
JSON
    echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$name\"],\"Layers\":[\"layer.tar\"]}]" >"$work/manifest.json"
    tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
    rm -rf "$work"
    echo "$archive"
}
