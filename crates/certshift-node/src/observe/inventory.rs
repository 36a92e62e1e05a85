//! All that the node's files hold, as read at one moment.

use std::time::Duration;

use certshift_core::issue::Issued;
use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem, Signature, Validity, chain_from, duration};
use jiff::Timestamp;

use crate::observe::authority::Authority;
use crate::observe::backup::Backups;
use crate::observe::credential::Credential;
use crate::observe::layout::{Form, Keeper, Layout, Slot};
use crate::{Node, Root};

const RENEW_BEFORE: Duration = duration::days(90);

pub(crate) struct Inventory {
    pub(crate) layout: Layout,
    pub(crate) authorities: Vec<Authority>,
    pub(crate) items: Vec<Item>,
    /// What is missing or corrupt, and what is astray among the manifests.
    pub(crate) problems: Vec<Problem>,
}

pub(crate) struct Item {
    pub(crate) slot: Slot,
    pub(crate) source: String,
    pub(crate) credential: Credential,
}

impl Inventory {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        let root = &node.root;
        let layout = Layout::discover(root)?;
        let mut problems = layout.problems.clone();
        let authorities = layout.authorities.iter().filter_map(|files| {
            Authority::read(root, files).map_err(|problem| problems.push(problem)).ok()
        });
        let mut inventory =
            Self { authorities: authorities.collect(), items: Vec::new(), problems, layout };
        for slot in inventory.layout.slots.clone() {
            match Credential::read(root, &slot) {
                Ok(credential) => inventory.items.push(Item {
                    source: root.show(&credential.file),
                    slot,
                    credential,
                }),
                Err(problem) => inventory.problems.push(inventory.with_cure(node, &slot, problem)),
            }
        }
        Ok(inventory)
    }

    pub(crate) fn item(&self, name: &str) -> Option<&Item> {
        self.items.iter().find(|item| item.slot.name == name)
    }

    pub(crate) fn authority(&self, name: &str) -> Option<&Authority> {
        self.authorities.iter().find(|authority| authority.name == name)
    }

    /// The node's own CA that issued `leaf`.
    pub(crate) fn issuer_of(&self, leaf: &Certificate) -> Option<(&Authority, &Certificate)> {
        self.authorities.iter().find_map(|authority| Some((authority, authority.issuer_of(leaf)?)))
    }

    /// The earliest end among the CAs above `item`, in its own file or the node's.
    pub(crate) fn issuers_end(&self, item: &Item) -> Option<Timestamp> {
        let own = item.credential.identity.chain().skip(1).cloned().collect();
        let above = self
            .issuer_of(item.credential.leaf())
            .map_or(own, |(authority, ca)| chain_from(ca, &authority.certificates));
        // Other editions of one CA do not end the chain.
        let longest = |ca: &Certificate| {
            above
                .iter()
                .filter(|other| other.subject() == ca.subject())
                .map(|other| other.validity().not_after)
                .max()
        };
        above.iter().filter_map(longest).min()
    }

    /// What would sign `item` anew; or why nothing here can.
    pub(crate) fn signer_for(&self, item: &Item, now: Timestamp) -> Result<Issued, Problem> {
        let leaf = item.credential.leaf();
        // Signing whatever lies in a file would turn a stranger's certificate into a trusted one.
        let (authority, ca) = self.issuer_of(leaf).ok_or_else(|| self.unknown_issuer(item))?;
        let unusable = chain_from(ca, &authority.certificates)
            .into_iter()
            .filter(|above| above == ca || above.subject() != ca.subject());
        if let Some(problem) =
            unusable.filter_map(|ca| ca.date_problem(&authority.source, now)).next()
        {
            return Err(if problem.code == Code::Expired {
                problem.with_fix(REPLACE_THE_CA)
            } else {
                problem
            });
        }
        authority.signer(ca)
    }

    fn unknown_issuer(&self, item: &Item) -> Problem {
        let leaf = item.credential.leaf();
        let issuer = leaf.issuer().short();
        let mut own = self.authorities.iter().flat_map(|authority| &authority.certificates);
        let (origin, fix) = if own.any(|ca| leaf.signature_from(ca) == Signature::Unverifiable) {
            (
                format!("that names {issuer}, but whose signature certshift cannot check"),
                "if it is this node's own, issue it again with kubeadm certs renew",
            )
        } else {
            (format!("from {issuer}, which is none of this node's CAs"), "renew it through that CA")
        };
        Problem::new(
            Code::ExternalCa,
            &item.source,
            format!("has a certificate ({leaf}) {origin}"),
            fix,
        )
    }

    /// Names the backup that has a good copy, or else the kubeadm command that makes the file anew.
    fn with_cure(&self, node: &Node, slot: &Slot, problem: Problem) -> Problem {
        let root = &node.root;
        if problem.message.contains("permission denied") {
            return problem.with_fix("run this as root");
        }
        let usable =
            Backups::of(node).list().into_iter().rev().find(|backup| {
                backup.restorable(root, self, slot).is_ok_and(|copy| copy.is_some())
            });
        match (usable, slot.keeper) {
            (Some(backup), _) => problem.with_fix(format!(
                "restore it: certshift node rollback {} --only {}{}",
                backup.id,
                slot.name,
                root.flag("--root")
            )),
            (None, _)
                if slot.name.starts_with("kubelet")
                    && slot.keeper != Keeper::KubeletServing
                    && self.layout.slots.iter().all(|slot| slot.name != "apiserver") =>
            {
                problem.with_fix(NEW_KUBELET_CLIENT)
            }
            (None, Keeper::KubeletServing) => problem.with_fix(NEW_KUBELET_SERVING).warning(),
            (None, _) => problem.with_fix(format!("make it anew: {}", kubeadm_command(root, slot))),
        }
    }
}

pub(crate) const REPLACE_THE_CA: &str = "replace the CA, which certshift node does not do: see https://kubernetes.io/docs/tasks/tls/manual-rotation-of-ca-certificates/";
pub(crate) const NEW_KUBELET_CLIENT: &str = "bootstrap the kubelet again with credentials from a control-plane node: see \"An expired cluster\" in the manual";
pub(crate) const NEW_KUBELET_SERVING: &str = "move it and its key away and restart the kubelet, which makes new ones; with serverTLSBootstrap, approve its request";

impl Item {
    /// How long before its end it is due, unless the user says otherwise.
    pub(crate) fn window(&self) -> Duration {
        let validity = self.credential.leaf().validity();
        match self.slot.keeper {
            // The kubelet renews with 10% to 30% of the back-dated span left.
            Keeper::Kubelet => duration::between(validity.not_before, validity.not_after) / 20,
            Keeper::KubeletServing
                if self.credential.file.ends_with("kubelet-server-current.pem") =>
            {
                validity.lifetime() / 20
            }
            _ => default_window(validity),
        }
    }
}

pub(crate) fn default_window(validity: Validity) -> Duration {
    RENEW_BEFORE.min(validity.lifetime() / 3)
}

/// kubeadm will not replace a file, or make a certificate beside an old key.
fn kubeadm_command(root: &Root, slot: &Slot) -> String {
    let (phase, key) = match &slot.form {
        _ if slot.keeper == Keeper::Kubelet => (
            "kubeconfig kubelet".to_owned(),
            Some(std::path::Path::new("/etc/kubernetes/kubelet.conf")),
        ),
        Form::Pair { key } => (format!("certs {}", slot.name), Some(key.as_path())),
        Form::Kubeconfig => (format!("kubeconfig {}", slot.name.trim_end_matches(".conf")), None),
    };
    let in_the_way = [slot.path.as_path()]
        .into_iter()
        .chain(key)
        .filter(|path| root.has(path))
        .map(|path| root.show(path));
    let moves: String = in_the_way
        .map(|path| format!("mv {} {} && ", shell_word(&path), shell_word(&format!("{path}.old"))))
        .collect();
    format!(
        "{moves}kubeadm init phase {phase}{} --config YOUR_KUBEADM_CONFIG",
        root.flag("--rootfs")
    )
}
