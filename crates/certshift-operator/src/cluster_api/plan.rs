//! Decides whether the expiry date of a renewed Machine is reset.

use std::time::Duration;

use certshift_core::{Code, Problem, duration, record};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::RENEWAL_SEEN;
use certshift_kube::objects::ObjectMetaExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::objects::{EXPIRY_ANNOTATION, SeenRenewal, is_paused_or_deleting};
use super::observe::RenewedMachine;

/// The removal of the measured date from a KubeadmConfig, which makes Cluster API measure again.
pub(super) struct ExpiryReset<'a> {
    pub(super) kubeadm_config: &'a ObjectRef,
    pub(super) metadata: &'a ObjectMeta,
    pub(super) renewal: SeenRenewal,
}

/// `config` is the metadata of the Machine's KubeadmConfig. Two resets are at least `min_gap` apart,
/// so that a Node that keeps reporting renewals cannot keep Cluster API from ever knowing a date.
pub(super) fn plan<'a>(
    renewed: &'a RenewedMachine,
    config: Option<&'a ObjectMeta>,
    min_gap: Duration,
    now: Timestamp,
) -> Result<Option<ExpiryReset<'a>>, Problem> {
    let Some(apiserver) = renewed.node_status.apiserver else { return Ok(None) };
    if renewed.metadata.annotation(EXPIRY_ANNOTATION).is_some() {
        return Err(overridden(&renewed.machine.object));
    }
    let Some((kubeadm_config, metadata)) = renewed.kubeadm_config.as_ref().zip(config) else {
        return Ok(None);
    };
    let last = metadata.annotation(RENEWAL_SEEN).and_then(record::decode_line::<SeenRenewal>);
    let is_due = last.is_none_or(|last| {
        last.apiserver != apiserver && duration::between(last.at, now) >= min_gap
    });
    let reset =
        ExpiryReset { kubeadm_config, metadata, renewal: SeenRenewal { apiserver, at: now } };
    Ok((is_due && !is_paused_or_deleting(metadata)).then_some(reset))
}

fn overridden(machine: &ObjectRef) -> Problem {
    let message = "was renewed, but its own expiry annotation overrides what Cluster API measures";
    let fix = format!(
        "kubectl -n {} annotate machine {} {EXPIRY_ANNOTATION}-",
        machine.namespace, machine.name
    );
    Problem::new(Code::ExpiryOverridden, machine, message, fix).warning()
}

#[cfg(test)]
mod tests {
    use certshift_core::Fingerprint;
    use certshift_kube::Kind;
    use certshift_kube::events::EventTarget;
    use certshift_kube::node_status::NodeCertificateStatus;

    use super::*;

    const MIN_GAP: Duration = Duration::from_secs(600);
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn annotated(annotation: Option<(&str, String)>) -> ObjectMeta {
        let annotations = annotation.map(|(name, value)| [(name.to_owned(), value)].into());
        ObjectMeta { annotations, ..ObjectMeta::default() }
    }

    fn seen(certificate: &[u8], ago: Duration) -> Option<(&'static str, String)> {
        let renewal =
            SeenRenewal { apiserver: Fingerprint::of(certificate), at: duration::before(NOW, ago) };
        Some((RENEWAL_SEEN, record::encode_line(&renewal)))
    }

    #[test]
    fn each_renewal_is_passed_on_once_and_not_too_often() {
        for (case, on_machine, on_config, expected) in [
            ("the first renewal", None, None, Ok(true)),
            ("a renewal that was passed on", None, seen(b"new", MIN_GAP * 9), Ok(false)),
            ("a later renewal", None, seen(b"old", MIN_GAP), Ok(true)),
            ("one too soon after the last", None, seen(b"old", MIN_GAP / 2), Ok(false)),
            ("an unreadable record", None, Some((RENEWAL_SEEN, "damaged".to_owned())), Ok(true)),
            (
                "a paused KubeadmConfig",
                None,
                Some(("cluster.x-k8s.io/paused", String::new())),
                Ok(false),
            ),
            (
                "a date on the Machine",
                Some((EXPIRY_ANNOTATION, String::new())),
                None,
                Err(Code::ExpiryOverridden),
            ),
        ] {
            let renewed = RenewedMachine {
                machine: EventTarget {
                    object: Kind::MachineV1Beta2.named("a", "cp1"),
                    uid: String::new(),
                },
                metadata: annotated(on_machine),
                node_status: NodeCertificateStatus {
                    checked: NOW,
                    earliest: "apiserver".to_owned(),
                    earliest_expiry: NOW,
                    ca_expiry: None,
                    apiserver: Some(Fingerprint::of(b"new")),
                    last_renewal: Some(NOW),
                },
                kubeadm_config: Some(Kind::KubeadmConfigV1Beta2.named("a", "cp1")),
            };
            let config = annotated(on_config);
            let planned = plan(&renewed, Some(&config), MIN_GAP, NOW);
            assert_eq!(
                planned.map(|reset| reset.is_some()).map_err(|problem| problem.code),
                expected,
                "{case}"
            );
        }
    }
}
