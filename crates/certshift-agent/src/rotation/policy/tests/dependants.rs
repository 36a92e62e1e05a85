use certshift_core::Severity::{Error, Warning};
use certshift_core::issue::{self, Issued, LeafSpec};
use certshift_core::{PublicKey, Usage};
use certshift_kube::client::OwnCredentials;
use certshift_node::{Rotation, Signer, Step};
use serde_json::{Value, json};
use testkit::forms::base64;

use super::fixtures::*;
use crate::rotation::policy::dependants::{
    legacy_token, may_trust_only_old_ca, old_pods, own_kubeconfig,
};

fn key_id(signer: &Issued) -> String {
    PublicKey::of(&signer.key).unwrap().id()
}

#[test]
fn the_administrators_own_old_credential_is_an_error_and_an_old_ca_a_warning() {
    let (old, new) = (&CLUSTER_CA.old, &CLUSTER_CA.new);
    let spec = LeafSpec { names: Vec::new(), usages: vec![Usage::Client], lifetime: LIFETIME };
    let trusting = |cas: &[&Issued]| OwnCredentials {
        cas: cas.iter().map(|it| it.certificate.clone()).collect(),
        ..OwnCredentials::default()
    };
    let certificate_from = |ca| OwnCredentials {
        certificate: Some(issue::leaf(&spec, ca, now()).unwrap().certificate),
        ..trusting(&[old, new])
    };
    let token_from = |key| OwnCredentials { token_key: Some(key_id(key)), ..trusting(&[old, new]) };
    let extended = OwnCredentials { cas: vec![CLUSTER_CA.extended.clone()], ..trusting(&[]) };
    let (waiting, back) = (&rotation(Step::Wait), &aborting(Step::Switch));
    let mut back_to_extended = back.clone();
    back_to_extended.cas.get_mut(&Signer::Cluster).unwrap().old = CLUSTER_CA.extended.clone();
    let cases = [
        (trusting(&[old]), &back_to_extended, Some(Warning)),
        (certificate_from(old), waiting, Some(Error)),
        (certificate_from(new), waiting, None),
        (certificate_from(new), back, Some(Error)),
        (certificate_from(old), back, None),
        (certificate_from(old), &rotation(Step::Done), Some(Error)),
        (token_from(&TOKENS.old), waiting, Some(Error)),
        (token_from(&TOKENS.new), waiting, None),
        (token_from(&TOKENS.new), back, Some(Error)),
        (trusting(&[old]), waiting, Some(Warning)),
        (trusting(&[new]), back, Some(Error)),
        (trusting(&[&ETCD_CA.old]), waiting, None),
        (trusting(&[old]), &extension(Step::Done), Some(Warning)),
        (extended, &extension(Step::Done), None),
    ];
    for (index, (own, state, expected)) in cases.into_iter().enumerate() {
        assert_eq!(own_kubeconfig(&own, state).map(|it| it.severity), expected, "case {index}");
    }
}

#[test]
fn an_old_legacy_token_is_an_error_once_it_has_been_used() {
    let secret = |key: Option<&Issued>, is_used: bool| {
        let header = key.map_or(json!({}), |key| json!({"kid": key_id(key)})).to_string();
        let header = base64(header).replace('=', "").replace('+', "-").replace('/', "_");
        let label = if is_used { "kubernetes.io/legacy-token-last-used" } else { "other" };
        let metadata = json!({"namespace": "ci", "name": "bot", "labels": {label: "2027-01-01"}});
        let data = json!({"token": base64(format!("{header}.e30.secret"))});
        serde_json::from_value(json!({"metadata": metadata, "data": data})).unwrap()
    };
    let (old, new) = (Some(&TOKENS.old), Some(&TOKENS.new));
    let (waiting, back) = (&rotation(Step::Wait), &aborting(Step::Switch));
    let cases = [
        (secret(old, true), waiting, Some(Error)),
        (secret(old, false), waiting, Some(Warning)),
        (secret(None, true), waiting, Some(Error)),
        (secret(new, true), waiting, None),
        (secret(new, true), back, Some(Error)),
        (secret(old, true), back, None),
        (secret(None, true), back, None),
        (secret(old, true), &Rotation { token_key: None, ..waiting.clone() }, None),
        (Default::default(), waiting, None),
    ];
    for (index, (secret, state, expected)) in cases.into_iter().enumerate() {
        assert_eq!(legacy_token(&secret, state).map(|it| it.severity), expected, "case {index}");
    }
    let fix = legacy_token(&secret(old, true), waiting).unwrap().fix;
    assert!(
        fix.ends_with(r#"kubectl -n ci patch secret bot -p '{"data":{"token":null}}'"#),
        "{fix}"
    );
}

#[test]
fn a_pod_may_trust_only_the_old_ca_if_a_container_is_older_than_the_new_one_in_its_volume() {
    let running = |minutes| json!([{"state": {"running": {"startedAt": minutes_ago(minutes)}}}]);
    let (old, new) =
        (json!({"containerStatuses": running(9)}), json!({"containerStatuses": running(1)}));
    let sidecar = json!({"containerStatuses": running(1), "initContainerStatuses": running(9)});
    let agent =
        json!({"app.kubernetes.io/name": "certshift", "app.kubernetes.io/component": "agent"});
    let (ca, updated) = ("kube-root-ca.crt", Some(minutes_ago(5)));
    let cases = [
        (&old, ca, Value::Null, updated, true),
        (&new, ca, Value::Null, updated, false),
        (&new, ca, Value::Null, None, true),
        (&sidecar, ca, Value::Null, updated, true),
        (&json!({}), ca, Value::Null, None, false),
        (&old, "other", Value::Null, updated, false),
        (&old, ca, agent, updated, false),
        (&old, ca, json!({"app.kubernetes.io/component": "agent"}), updated, true),
    ];
    for (index, (status, mounted, labels, updated, expected)) in cases.into_iter().enumerate() {
        let volume =
            json!({"name": "v", "projected": {"sources": [{"configMap": {"name": mounted}}]}});
        let spec = json!({"containers": [], "volumes": [volume]});
        let pod = json!({"metadata": {"labels": labels}, "spec": spec, "status": status});
        let pod = serde_json::from_value(pod).unwrap();
        assert_eq!(may_trust_only_old_ca(&pod, updated), expected, "case {index}");
    }
}

#[test]
fn old_pods_are_one_warning_with_the_old_cas_expiry() {
    let (first, expiry) = (["pod/a/b".to_owned()], CLUSTER_CA.old.certificate.validity().not_after);
    for (state, count, expected) in [
        (rotation(Step::Wait), 1, Some("pod/a/b")),
        (extension(Step::Done), 8, Some("pod/a/b and 7 more")),
        (rotation(Step::Wait), 0, None),
        (aborting(Step::Done), 1, None),
    ] {
        let problem = old_pods(&first, count, &state, now());
        assert_eq!(problem.as_ref().map(|it| &*it.source), expected);
        assert!(
            problem
                .iter()
                .all(|it| it.severity == Warning && it.message.contains(&expiry.to_string()))
        );
    }
}
