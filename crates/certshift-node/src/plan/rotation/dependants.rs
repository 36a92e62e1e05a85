//! Finds what on a node will stop working when the old signers are retired.

use certshift_core::text::shell_word;
use certshift_core::{Code, Problem};

use crate::names::CertificateName;
use crate::observe::observation::Observation;
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;

/// An error blocks `finish`, and a warning does not.
pub(super) fn in_files(node: &Observation, rotation: &Rotation) -> Vec<Problem> {
    let roles = rotation.ca_roles(Signer::Cluster);
    let Some(old) = roles.and_then(|it| it.also_trusted.or(it.retired)) else { return Vec::new() };
    let (inventory, name) = (&node.inventory, old.subject().short());
    let server = inventory.certificate(CertificateName::KubeletServer);
    let server = server.filter(|it| it.leaf().is_issued_by(old)).map(|stored| {
        let message = format!("is from {name}, so clients that verify this kubelet will refuse it");
        let fix = "move it away, restart the kubelet, and approve its request with kubectl certificate approve";
        Problem::new(Code::OldCredential, &stored.source, message, fix)
    });
    let copies =
        inventory.home_kubeconfigs.iter().filter(|it| it.leaf.is_issued_by(old)).map(|copy| {
            let fix = format!(
                "if it is a copy of admin.conf: cp /etc/kubernetes/admin.conf {}",
                shell_word(&copy.source)
            );
            Problem::new(
                Code::OldCredential,
                &copy.source,
                format!("has a certificate from {name}"),
                fix,
            )
            .warning()
        });
    server.into_iter().chain(copies).collect()
}

pub(super) fn with_old_token(pod: &str) -> Problem {
    let message =
        "still has a token from the old key in a volume, although its kubelet was restarted";
    Problem::new(Code::OldCredential, format!("pod/{pod}"), message, "delete the Pod")
}

/// The Pod works until the old certificate expires, so this does not block `finish`.
pub(super) fn with_old_ca(pod: &str) -> Problem {
    let message = "has only the old CA certificate in a volume, although its kubelet was restarted";
    Problem::new(Code::OldCredential, format!("pod/{pod}"), message, "delete the Pod").warning()
}
