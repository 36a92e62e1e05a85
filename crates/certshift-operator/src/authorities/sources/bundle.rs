//! Decides about the ConfigMap of one namespace. Nothing in it ever reaches another bundle.

use certshift_core::gate::Hold;
use certshift_core::{Code, Problem};
use certshift_kube::annotations::AUTHORITY_LABEL;
use certshift_kube::service_certificate::BundleStatus;
use jiff::Timestamp;

use super::observation::{BundleConfigMap, BundleUpdate, Findings, Observation};
use crate::pod_evidence::{TrustState, do_all_await};
use crate::write_record::{SecretContent, SecretWriteRecord};
use crate::x509::{are_same, to_pem};

pub(super) fn decide(
    observation: &Observation<'_>,
    stored: Option<&BundleConfigMap>,
    now: Timestamp,
) -> Findings {
    let Observation { ca, source, pods, pod_gaps, .. } = observation;
    if let Some(foreign) = stored.filter(|it| it.owner.as_ref() != Some(&ca.name)) {
        return left_alone(observation, foreign);
    }
    let trusted = ca.store.bundle();
    let content = |authorities| SecretContent { chain: &[], issuer: None, authorities };
    let (written, last_written) =
        (stored.and_then(|it| it.write_record.as_ref()), stored.and_then(|it| it.last_written));
    let present = content(stored.map_or(&[], |it| &it.cas));
    let record = SecretWriteRecord::after(written, present, last_written.unwrap_or_default())
        .stored_at(last_written);
    let mut next = SecretWriteRecord::after(Some(&record), content(&trusted), now);
    let is_awaited = stored.is_none() && do_all_await(source, pods, pod_gaps);
    if is_awaited {
        next = next.stored_before_any_pod();
    }

    // The text is compared, so that nothing stays which another parser could take for a CA.
    let text = to_pem(&trusted);
    let has_text = stored.is_some_and(|it| it.text == text.as_bytes());
    let is_current = has_text && written.is_some_and(|written| !written.differs_from(&next));
    let is_immutable = stored.is_some_and(|it| it.is_immutable);
    let immutable = Problem::new(
        Code::CannotWrite,
        source,
        "is immutable, so its CAs cannot be changed",
        "delete it, and certshift writes it again; then scale all that mounts it to zero, and up again",
    );
    let version = stored.and_then(|it| it.metadata.resource_version.clone());
    let hold = Hold { name: source.to_string(), detail: "is not written yet".to_owned() };
    Findings {
        trust: Some(TrustState {
            is_deliverable: is_current,
            is_complete: has_text,
            ..TrustState::of(&ca.store, record)
        }),
        write: (!is_current && (has_text || !is_immutable)).then_some(BundleUpdate {
            version,
            text,
            write_record: next,
        }),
        holds: (!has_text && !is_awaited).then_some(hold).into_iter().collect(),
        bundle: Some(BundleStatus { name: source.to_string(), injected: has_text }),
        problems: is_immutable.then_some(immutable).into_iter().collect(),
        ..Findings::none()
    }
}

/// Someone else's ConfigMap and its Pods count only if it has one of the CAs.
fn left_alone(
    Observation { ca, source, .. }: &Observation<'_>,
    foreign: &BundleConfigMap,
) -> Findings {
    let (message, fix) = match &foreign.owner {
        Some(other) => (
            format!("belongs to clusterauthority/{other}, so it is left alone"),
            "give each ClusterAuthority a configMapName of its own".to_owned(),
        ),
        None => (
            "was not made by certshift, so it is left alone".to_owned(),
            format!(
                "delete it, or hand it over: kubectl -n {} label configmap {} {AUTHORITY_LABEL}={}",
                source.namespace, source.name, ca.name
            ),
        ),
    };
    let is_relied_on = ca.store.all().any(|it| foreign.cas.contains(&it.certificate));
    let is_complete = are_same(&foreign.cas, &ca.store.bundle());
    let lags = is_relied_on && !is_complete;
    let content = SecretContent { chain: &[], issuer: None, authorities: &foreign.cas };
    let record = SecretWriteRecord::after(None, content, foreign.last_written.unwrap_or_default())
        .stored_at(foreign.last_written);
    Findings {
        trust: is_relied_on.then(|| TrustState {
            is_deliverable: false,
            is_complete,
            ..TrustState::of(&ca.store, record)
        }),
        holds: lags
            .then(|| Hold { name: source.to_string(), detail: message.clone() })
            .into_iter()
            .collect(),
        bundle: Some(BundleStatus { name: source.to_string(), injected: false }),
        problems: vec![Problem::new(Code::NotOurs, source, message, fix)],
        ..Findings::none()
    }
}
