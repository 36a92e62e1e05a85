# Manages the lab's cgroups. A lab has one cgroup below the host's cgroup v2 root, with a child for
# each node and one for the load balancer.
#
# The lab's cgroup enables no controllers for its children. A node therefore sees the same empty
# list of controllers on every host, and the host's cgroup.subtree_control never has to change.

# Prints where the host mounts cgroup v2. The second place is that of hosts that also have v1.
cgroup_root() {
    local path
    for path in /sys/fs/cgroup /sys/fs/cgroup/unified; do
        if [[ -e $path/cgroup.controllers ]]; then
            echo "$path"
            return
        fi
    done
    return 1
}

# The root cgroup has no cgroup.kill, so this looks for the file in a temporary child.
check_cgroups() {
    local root probe has_kill=true
    root=$(cgroup_root) || die "the lab needs cgroup v2, mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified"
    probe=$(mktemp -d "$root/kubelab.probe.XXXXXX" 2>/dev/null) ||
        die "the lab cannot create a cgroup in $root; in a container, that mount must be writable"
    [[ -e $probe/cgroup.kill ]] || has_kill=false
    rmdir "$probe"
    $has_kill || die "the lab needs cgroup.kill, which came with Linux 5.14; this host runs $(uname -r)"
}

# in_cgroup CHILD COMMAND...: runs a program in a child of the lab's cgroup.
in_cgroup() (exec_in_cgroup "$@")

# Does the same, but replaces the calling shell.
exec_in_cgroup() {
    local root
    root=$(cgroup_root) && mkdir -p "$root/$LAB_ID/$1" && echo "$BASHPID" >"$root/$LAB_ID/$1/cgroup.procs" || exit 1
    exec "${@:2}"
}

# remove_cgroups [CHILD]: kills every process of the lab or of one child, and removes the cgroups once
# they are empty.
remove_cgroups() {
    local root cgroup
    root=$(cgroup_root) && cgroup=$root/$LAB_ID${1:+/$1} && [[ -d $cgroup ]] || return 0
    echo 1 >"$cgroup/cgroup.kill"
    retry 60 grep -x 'populated 0' "$cgroup/cgroup.events"
    find "$cgroup" -depth -type d -exec rmdir {} +
}
