# scripts/build-packages passes the version, and the folder with the files.

# The binary must stay the one that is in the image, so nothing strips it again.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm can read xz.
%global _binary_payload w6.xzdio

Name: certshift
Version: %{certshift_version}
Release: 1
Summary: Rotate certificates, CAs and secrets, and verify the result
License: MIT OR Apache-2.0
AutoReqProv: no

%description
certshift renews the certificates of kubeadm nodes, runs a private CA, and
reloads the programs that use it. The agent's unit is installed but not enabled.

%install
mkdir -p "%{buildroot}"
cp -a "%{staged}/." "%{buildroot}"

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart certshift-agent.service || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now certshift-agent.service || true
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi

%files
%config(noreplace) /etc/default/certshift
/usr/bin/certshift
/usr/lib/systemd/system/certshift-agent.service
/usr/share/bash-completion/completions/certshift
/usr/share/fish/vendor_completions.d/certshift.fish
/usr/share/zsh/site-functions/_certshift
/usr/share/man/man1/*
%license /usr/share/doc/certshift
