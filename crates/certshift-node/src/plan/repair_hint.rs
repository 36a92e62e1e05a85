//! Chooses the advice for a certificate file that is missing or corrupt.

use std::io::ErrorKind;
use std::path::Path;

use certshift_core::Problem;
use certshift_core::text::shell_word;
use jiff::Timestamp;

use super::restore::BackupCopy;
use crate::names::CertificateName;
use crate::node::KubeadmNode;
use crate::observe::backup::{Backup, BackupDir};
use crate::observe::certificate_file::{CertificateFile, FileFormat};
use crate::observe::inventory::{Inventory, UnreadableFile};
use crate::problems::{BOOTSTRAP_THE_KUBELET, REGENERATE_KUBELET_SERVER};
use crate::root::NodeRoot;

/// Returns the file's problem with a fix that names the newest backup with a usable copy, or else
/// says how to generate the file again.
pub(crate) fn with_repair_hint(
    node: &KubeadmNode,
    inventory: &Inventory,
    unreadable: &UnreadableFile,
    now: Timestamp,
) -> Problem {
    let (root, file) = (&node.root, &unreadable.file);
    let problem = unreadable.error.problem.clone();
    if unreadable.error.kind == Some(ErrorKind::PermissionDenied) {
        return problem.with_fix("run this as root");
    }
    let has_usable_copy = |backup: &Backup| {
        BackupCopy::find(backup, file)
            .is_some_and(|copy| copy.plan_write(root, inventory, now).is_ok())
    };
    if let Some(backup) = BackupDir::of(node).list().into_iter().rfind(has_usable_copy) {
        return problem.with_fix(format!(
            "restore it: certshift node rollback {} --only {}{}",
            backup.id,
            file.name,
            root.as_argument("--root")
        ));
    }
    let is_worker =
        inventory.layout.files.iter().all(|file| file.name != CertificateName::ApiServer);
    match file.name {
        CertificateName::KubeletClient | CertificateName::KubeletConf if is_worker => {
            problem.with_fix(BOOTSTRAP_THE_KUBELET)
        }
        CertificateName::KubeletServer => problem.with_fix(REGENERATE_KUBELET_SERVER).warning(),
        _ => problem.with_fix(format!("make it anew: {}", kubeadm_command(root, file))),
    }
}

/// kubeadm does not replace a file, or make a certificate beside an old key, so the command first
/// moves those away.
fn kubeadm_command(root: &NodeRoot, file: &CertificateFile) -> String {
    let (phase, companion) = match &file.format {
        _ if file.name == CertificateName::KubeletClient => {
            ("kubeconfig kubelet".to_owned(), Some(Path::new("/etc/kubernetes/kubelet.conf")))
        }
        FileFormat::KeyPair { key } => (format!("certs {}", file.name), Some(key.as_path())),
        FileFormat::Kubeconfig => {
            (format!("kubeconfig {}", file.name.as_str().trim_end_matches(".conf")), None)
        }
    };
    let moves: String = [file.path.as_path()]
        .into_iter()
        .chain(companion)
        .filter(|path| root.exists(path))
        .map(|path| root.display(path))
        .map(|path| format!("mv {} {} && ", shell_word(&path), shell_word(&format!("{path}.old"))))
        .collect();
    let rootfs = root.as_argument("--rootfs");
    format!("{moves}kubeadm init phase {phase}{rootfs} --config YOUR_KUBEADM_CONFIG")
}
