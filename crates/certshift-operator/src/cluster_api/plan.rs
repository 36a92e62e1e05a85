//! Decides whether the expiry date of a renewed Machine is reset.

use std::time::Duration;

use certshift_core::{Code, Problem, duration, record};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::RENEWAL_SEEN;
use certshift_kube::node_status::NodeCertificateStatus;
use certshift_kube::objects::ObjectMetaExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::objects::{EXPIRY_ANNOTATION, SeenRenewal, is_paused_or_deleting};
use super::observe::ReportedMachine;

/// The removal of the measured date from a KubeadmConfig, which makes Cluster API measure again.
pub(super) struct ExpiryReset<'a> {
    pub(super) kubeadm_config: &'a ObjectRef,
    pub(super) metadata: &'a ObjectMeta,
    pub(super) renewal: SeenRenewal,
}

/// `config` is the metadata of the Machine's KubeadmConfig. Two resets are at least `min_gap` apart,
/// so that a Node that keeps reporting renewals cannot keep Cluster API from ever knowing a date.
pub(super) fn plan<'a>(
    reported: &'a ReportedMachine,
    config: Option<&'a ObjectMeta>,
    min_gap: Duration,
    now: Timestamp,
) -> Result<Option<ExpiryReset<'a>>, Problem> {
    let (machine, status) = (&reported.machine.object, &reported.node_status);
    let measured = config.and_then(expiry_date);
    let overriding = reported.metadata.annotation(EXPIRY_ANNOTATION);
    match renewal(status, measured) {
        Renewal::None => return Ok(None),
        Renewal::Partial => return Err(partly_renewed(machine, status)),
        Renewal::Whole if overriding.is_some() => return Err(overridden(machine)),
        Renewal::Whole => {}
    }
    let (Some(apiserver), Some(kubeadm_config), Some(metadata)) =
        (status.apiserver, &reported.kubeadm_config, config)
    else {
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

/// How much of a node has been renewed since Cluster API got its date.
enum Renewal {
    None,
    /// Cluster API would measure a date that the node does not reach, so the old one must stay.
    Partial,
    Whole,
}

fn renewal(status: &NodeCertificateStatus, known: Option<Timestamp>) -> Renewal {
    let has_renewed = status.last_renewal.is_some();
    let Some(apiserver_expiry) = status.apiserver_expiry else {
        // An agent of the first release shows a partial renewal only by its earliest expiry.
        return match (has_renewed, known == Some(status.earliest_expiry)) {
            (false, _) => Renewal::None,
            (true, true) => Renewal::Partial,
            (true, false) => Renewal::Whole,
        };
    };
    // The dates also differ after a renewal that was made before the agent's first report.
    let has_moved = known.is_some_and(|known| known != apiserver_expiry);
    match (status.lasts_as_long_as_apiserver(), has_moved) {
        (true, true) => Renewal::Whole,
        (true, false) if has_renewed => Renewal::Whole,
        (false, true) => Renewal::Partial,
        (_, false) => Renewal::None,
    }
}

fn expiry_date(object: &ObjectMeta) -> Option<Timestamp> {
    object.annotation(EXPIRY_ANNOTATION)?.parse().ok()
}

fn partly_renewed(machine: &ObjectRef, status: &NodeCertificateStatus) -> Problem {
    let message = format!(
        "keeps its old expiry date, because only a part of its node is renewed and working: \
         {} expires first, at {}",
        status.earliest, status.earliest_expiry
    );
    let fix = "run `certshift node check` on that node: repair its errors, and renew whatever expires before the API server's certificate";
    Problem::new(Code::PartlyRenewed, machine, message, fix).warning()
}

fn overridden(machine: &ObjectRef) -> Problem {
    let message = "was renewed, but its own expiry annotation overrides what Cluster API measures";
    let fix = format!(
        "remove it from the KubeadmControlPlane's machineTemplate if it is there, then: \
         kubectl -n {} annotate machine {} {EXPIRY_ANNOTATION}-",
        machine.namespace, machine.name
    );
    Problem::new(Code::ExpiryOverridden, machine, message, fix).warning()
}

#[cfg(test)]
mod tests {
    use certshift_core::Fingerprint;
    use certshift_kube::Kind;
    use certshift_kube::events::EventTarget;

    use super::*;

    const MIN_GAP: Duration = Duration::from_secs(600);
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
    const NEXT_YEAR: Timestamp = Timestamp::constant(1_831_536_000, 0);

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
            assert_eq!(resets(renewed(), on_machine, on_config), expected, "{case}");
        }
    }

    #[test]
    fn a_date_is_reset_only_when_the_whole_node_reaches_the_new_one() {
        let unreported = NodeCertificateStatus { last_renewal: None, ..renewed() };
        let lasting = |good_until| NodeCertificateStatus { good_until, ..renewed() };
        let first_release = |earliest_expiry| NodeCertificateStatus {
            earliest_expiry,
            apiserver_expiry: None,
            good_until: None,
            ..renewed()
        };
        let just_before = duration::before(NEXT_YEAR, MIN_GAP);
        for (case, status, measured, expected) in [
            ("renewed before the first report", unreported.clone(), NOW, Ok(true)),
            ("never renewed", unreported, NEXT_YEAR, Ok(false)),
            ("signed minutes apart", lasting(Some(just_before)), NOW, Ok(true)),
            ("etcd's leaves were left", lasting(Some(NOW)), NOW, Err(Code::PartlyRenewed)),
            ("a file is broken", lasting(None), NOW, Err(Code::PartlyRenewed)),
            ("broken, with the date unchanged", lasting(None), NEXT_YEAR, Ok(false)),
            ("an older agent, whole", first_release(NEXT_YEAR), NOW, Ok(true)),
            ("an older agent, in part", first_release(NOW), NOW, Err(Code::PartlyRenewed)),
        ] {
            let on_config = Some((EXPIRY_ANNOTATION, measured.to_string()));
            assert_eq!(resets(status, None, on_config), expected, "{case}");
        }
    }

    fn renewed() -> NodeCertificateStatus {
        NodeCertificateStatus {
            checked: NOW,
            earliest: "apiserver".to_owned(),
            earliest_expiry: NEXT_YEAR,
            ca_expiry: None,
            apiserver: Some(Fingerprint::of(b"new")),
            last_renewal: Some(NOW),
            apiserver_expiry: Some(NEXT_YEAR),
            good_until: Some(NEXT_YEAR),
        }
    }

    fn resets(
        node_status: NodeCertificateStatus,
        on_machine: Option<(&str, String)>,
        on_config: Option<(&str, String)>,
    ) -> Result<bool, Code> {
        let object = Kind::MachineV1Beta2.named("a", "cp1");
        let reported = ReportedMachine {
            machine: EventTarget { object, uid: String::new() },
            metadata: annotated(on_machine),
            node_status,
            kubeadm_config: Some(Kind::KubeadmConfigV1Beta2.named("a", "cp1")),
        };
        let config = annotated(on_config);
        let planned = plan(&reported, Some(&config), MIN_GAP, NOW);
        planned.map(|reset| reset.is_some()).map_err(|problem| problem.code)
    }
}
