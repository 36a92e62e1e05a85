//! Chooses the advice for a certificate that no renewal can repair.

use std::io::ErrorKind;
use std::path::PathBuf;

use certshift_core::Problem;
use certshift_core::text::shell_word;

use super::lifetime::is_issued_by_kubeadm;
use super::restore::plan_write;
use crate::names::CertificateName;
use crate::observe::certificate_file::{CertificateFile, FileFormat};
use crate::observe::inventory::{StoredCertificate, UnreadableFile};
use crate::observe::observation::Observation;
use crate::problems::{BOOTSTRAP_THE_KUBELET, REGENERATE_KUBELET_SERVER};
use crate::root::NodeRoot;

/// Returns the file's problem with a fix that names the newest backup with a usable copy, or else
/// says how to generate the file again.
pub(crate) fn with_repair_hint(observation: &Observation, unreadable: &UnreadableFile) -> Problem {
    let Observation { root, inventory, now, .. } = observation;
    let (file, problem) = (&unreadable.file, unreadable.error.problem.clone());
    if unreadable.error.kind == Some(ErrorKind::PermissionDenied) {
        return problem.with_fix("run this as root");
    }
    if let Some(copy) = unreadable.copies.iter().rfind(|it| plan_write(inventory, it, *now).is_ok())
    {
        let key = if copy.key.is_some() { " with the key that it had then" } else { "" };
        return problem.with_fix(format!(
            "restore it{key}: certshift node rollback {} --only {}{}",
            copy.backup_id,
            file.name,
            root.as_argument("--root")
        ));
    }
    match file.name {
        CertificateName::KubeletClient | CertificateName::KubeletConf
            if inventory.layout.is_worker() =>
        {
            problem.with_fix(BOOTSTRAP_THE_KUBELET)
        }
        CertificateName::KubeletServer => problem.with_fix(REGENERATE_KUBELET_SERVER).warning(),
        _ => problem.with_fix(make_anew(root, file, &unreadable.leftovers)),
    }
}

/// Returns the fix for a certificate that is from the wrong CA, or for the wrong names.
pub(crate) fn reissue_hint(observation: &Observation, stored: &StoredCertificate) -> String {
    let Observation { root, inventory, .. } = observation;
    match stored.name() {
        CertificateName::KubeletServer => REGENERATE_KUBELET_SERVER.to_owned(),
        CertificateName::KubeletClient | CertificateName::KubeletConf => {
            BOOTSTRAP_THE_KUBELET.to_owned()
        }
        _ if is_issued_by_kubeadm(inventory, stored) => {
            make_anew(root, &stored.file, &stored.file.paths().cloned().collect::<Vec<_>>())
        }
        _ => "issue it again with the tool that installed etcd".to_owned(),
    }
}

/// kubeadm does not replace a file, or make a certificate beside an old key, so the command first
/// moves the `leftovers` away.
fn make_anew(root: &NodeRoot, file: &CertificateFile, leftovers: &[PathBuf]) -> String {
    let phase = match &file.format {
        _ if file.name == CertificateName::KubeletClient => "kubeconfig kubelet".to_owned(),
        FileFormat::KeyPair { .. } => format!("certs {}", file.name),
        FileFormat::Kubeconfig => {
            format!("kubeconfig {}", file.name.as_str().trim_end_matches(".conf"))
        }
    };
    let moves: String = leftovers
        .iter()
        .map(|path| root.display(path))
        .map(|path| format!("mv {} {} && ", shell_word(&path), shell_word(&format!("{path}.old"))))
        .collect();
    let rootfs = root.as_argument("--rootfs");
    format!("recreate it: {moves}kubeadm init phase {phase}{rootfs} --config YOUR_KUBEADM_CONFIG")
}
