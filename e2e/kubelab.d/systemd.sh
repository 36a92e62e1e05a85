# Boots systemd as a node's PID 1, for KUBELAB_INIT=systemd.
#
# The node shares the host's disk and kernel, so systemd must not see the host's units and
# generators: they would clean /tmp, apply sysctls and set the clock. It gets only the units below,
# and those that a package installs on the node.

UNITS=/etc/systemd/system

boot_systemd() {
    rm -rf /etc/systemd
    mkdir -p "$UNITS/multi-user.target.wants"
    printf '[Manager]\nDefaultEnvironment=PATH=%s\n' "$PATH" >/etc/systemd/system.conf
    write_base_units
    write_kubernetes_units
    exec env container=kubelab SYSTEMD_UNIT_PATH="$UNITS:/run/systemd/transient:/usr/lib/systemd/system" \
        SYSTEMD_GENERATOR_PATH=/nonexistent SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent \
        /lib/systemd/systemd --system --unit multi-user.target
}

# Writes the targets that ordinary units refer to, and a journal for their output.
write_base_units() {
    local target
    for target in sysinit basic multi-user network-online; do echo '[Unit]' >"$UNITS/$target.target"; done
    printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=no\n' >/etc/systemd/journald.conf
    cat >"$UNITS/systemd-journald.socket" <<'UNIT'
[Unit]
DefaultDependencies=no
[Socket]
ListenDatagram=/run/systemd/journal/socket
ListenStream=/run/systemd/journal/stdout
PassCredentials=yes
UNIT
    enable_service systemd-journald <<'UNIT'
[Unit]
DefaultDependencies=no
Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
StandardOutput=null
UNIT
}

# The logs go to the same files as under tini, so that a test reads them the same way.
write_kubernetes_units() {
    enable_service containerd <<UNIT
[Service]
ExecStart=$(command -v containerd)
StandardOutput=append:/var/log/containerd.log
Restart=always
Delegate=yes
KillMode=process
UNIT
    enable_service kube-proxy <<UNIT
[Unit]
StartLimitIntervalSec=0
[Service]
ExecStartPre=/bin/sh -c 'until test -f /var/lib/kube-proxy.conf; do sleep 0.5; done'
TimeoutStartSec=infinity
ExecStart=$KUBERNETES_TOOLS/bin/kube-proxy ${KUBE_PROXY_ARGS[*]}
StandardOutput=append:/var/log/kube-proxy.log
Restart=always
RestartSec=2
UNIT
    # The restart settings are those of the kubelet's Debian and RPM packages.
    enable_service kubelet <<UNIT
[Unit]
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=$KUBERNETES_TOOLS/bin/kubelet \$KUBELET_KUBEADM_ARGS ${KUBELET_ARGS[*]}
StandardOutput=append:/var/log/kubelet.log
Restart=always
RestartSec=10
UNIT
}

# enable_service NAME: installs the unit on standard input, and has it started at boot.
enable_service() {
    { cat && printf '[Install]\nWantedBy=multi-user.target\n'; } >"$UNITS/$1.service"
    ln -s "../$1.service" "$UNITS/multi-user.target.wants/"
}
