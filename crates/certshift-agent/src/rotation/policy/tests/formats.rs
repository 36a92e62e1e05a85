//! What is stored in the API: it holds no private key, and version 1 of each format opens.

use certshift_core::sealing::RecipientKey;
use certshift_core::{Code, PrivateKey, record, text};
use certshift_node::{Journal, KeyRing, Purpose, Rotation, Signed, Signer, Step};
use serde_json::json;

use super::fixtures::*;
use crate::rotation::records::{Action, Answer, Order, Progress, Report, Request};

/// OpenSSL signed both, with the key of the state's old cluster CA.
const STATE: &str = include_str!("state-v1.json");
const REPORT: &str = include_str!("report-v1.json");

fn all_keys() -> Vec<PrivateKey> {
    let signers = [&*CLUSTER_CA, &*ETCD_CA, &*PROXY_CA, &*TOKENS];
    signers.iter().flat_map(|it| [it.old.key.clone(), it.new.key.clone()]).collect()
}

fn signed(rotation: Rotation) -> Signed<Rotation> {
    Signed::new(rotation, &all_keys()[..2]).unwrap()
}

/// Returns the journal of `cp1` with its one-time key, and the state that has the keys sealed to it.
fn distribution() -> (Journal, Rotation) {
    let mut journal = Journal::following(None, signed(rotation(Step::Enrol)), "cp1", now());
    journal.enrol().unwrap();
    let recipient = &journal.local.recipient.as_ref().unwrap().public;
    let sealed = KeyRing::from_iter(all_keys()).seal("r1", "cp1", recipient).unwrap();
    (
        journal,
        Rotation { sealed_keys: [("cp1".to_owned(), sealed)].into(), ..rotation(Step::Distribute) },
    )
}

#[test]
fn neither_the_state_nor_a_report_holds_a_private_key() {
    let (journal, state) = distribution();
    let one_time = journal.local.recipient.unwrap();
    let report = Report { recipient: Some(one_time.public.clone()), ..Report::default() };
    let (state, report) = (signed(state), Signed::new(report, &all_keys()).unwrap());
    let ring = KeyRing::from_iter(all_keys());
    let published = format!("{} {} {state:?} {report:?} {ring:?}", state.encode(), report.encode());

    let mut secrets = vec![json!(one_time)["secret"].as_str().unwrap().to_owned()];
    for key in all_keys() {
        // The second line of the PEM, and these bytes of the DER, are within the secret number.
        let (line, der) = (key.to_pem().lines().nth(2).unwrap().to_owned(), key.der());
        let bytes = &der.secret_der()[40..60];
        let debug = format!("{bytes:?}").trim_matches(['[', ']']).to_owned();
        secrets.extend([text::hex(line.as_bytes()), line, text::hex(bytes), debug]);
    }
    secrets.extend(["PRIVATE KEY".to_owned(), text::hex(b"PRIVATE KEY")]);
    assert_eq!(secrets.iter().find(|secret| published.contains(*secret)), None);
}

#[test]
fn sealed_keys_open_only_with_their_one_time_key_on_their_node_and_in_their_rotation() {
    let (journal, state) = distribution();
    let keys = |journal: &Journal, state: &Rotation, node| {
        let local =
            Journal::following(Some(journal.clone()), signed(state.clone()), node, now()).local;
        (local.keys, local.recipient.is_some())
    };
    assert_eq!(keys(&journal, &state, "cp1"), (KeyRing::from_iter(all_keys()), false));

    let closed = (KeyRing::default(), true);
    let mut with_other_key = journal.clone();
    with_other_key.local.recipient = Some(RecipientKey::generate().unwrap());
    assert_eq!(keys(&with_other_key, &state, "cp1"), closed);

    let sealed_keys = [("cp2".to_owned(), state.sealed_keys["cp1"].clone())].into();
    assert_eq!(keys(&journal, &Rotation { sealed_keys, ..state.clone() }, "cp2"), closed);

    let later = Rotation { id: "r2".to_owned(), ..state };
    assert_eq!(keys(&Journal { state: signed(later.clone()), ..journal }, &later, "cp1"), closed);
}

#[test]
fn a_signed_state_and_report_of_version_1_open_and_verify() {
    let state = Signed::<Rotation>::decode("", STATE, "").unwrap();
    let report = Signed::<Report>::decode("", REPORT, "").unwrap();
    let change = &state.content().cas[&Signer::Cluster];
    assert!(state.is_signed_by([&change.old]) && report.is_signed_by([&change.old]));
    assert!(!state.is_signed_by([&change.new]) && !report.is_signed_by([&change.new]));
    // Each field is read, and is written again under the same name.
    let (rotation, content) = (state.content(), report.content());
    for (sample, written) in
        [(STATE, record::encode_line(rotation)), (REPORT, record::encode_line(content))]
    {
        let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        let (stored, written) =
            (parse(parse(sample)["content"].as_str().unwrap()), parse(&written));
        for (name, value) in stored.as_object().unwrap() {
            assert_eq!(written[name], *value, "{name}");
        }
    }
    assert_eq!(
        (rotation.purpose, rotation.step, rotation.counter),
        (Purpose::Rotate, Step::Wait, 9)
    );
    assert_eq!(content.position, Some(rotation.position()));
}

#[test]
fn a_state_of_a_later_release_is_told_from_a_damaged_one() {
    for (text, is_later) in [
        (STATE.replacen(r#"{"version":1"#, r#"{"version":2"#, 1), true),
        (STATE.replacen(r#"{\"version\":1"#, r#"{\"version\":2"#, 1), true),
        (STATE.replace(r#"\"wait\""#, r#"\"sleep\""#), false),
        (STATE.chars().take(500).collect(), false),
        (REPORT.to_owned(), false),
        (String::new(), false),
    ] {
        assert_eq!(Signed::<Rotation>::decode("", &text, "").unwrap_err().code, Code::DamagedState);
        assert_eq!(Signed::<Rotation>::is_from_later_release(&text), is_later, "{text}");
    }
}

#[test]
fn requests_answers_and_progress_of_version_1_open() {
    for (stored, action) in [
        (
            r#"{"rotate":{"signers":["cluster","etcd","front-proxy","service-account"],"lifetime_seconds":630720000}}"#,
            rotate(&Signer::ALL),
        ),
        (r#"{"extend":{"lifetime_seconds":630720000}}"#, EXTEND),
        (r#"{"finish":{"is_forced":false}}"#, FINISH),
        (r#""abort""#, Action::Abort),
    ] {
        let text = format!(
            r#"{{"version":1,"id":"r2","created":"2027-01-01T00:00:00Z","after":"r1","order":{{"action":{stored},"skipped":["w1"],"allows_api_restart":true}}}}"#
        );
        let expected = Request {
            id: "r2".to_owned(),
            created: "2027-01-01T00:00:00Z".parse().ok(),
            after: Some("r1".to_owned()),
            order: Order { action, skipped: names("w1"), allows_api_restart: true },
        };
        assert_eq!(record::decode_line(&text), Some(expected));
    }
    let answer = r#"{"version":1,"request":"r2","problems":[{"code":"wrong-phase","severity":"error","source":"a","message":"is at fault","fix":"repair it"}]}"#;
    let problems = record::decode_line::<Answer>(answer).unwrap().problems;
    assert_eq!(problems, [problem(Code::WrongPhase, "a")]);
    let progress = r#"{"version":1,"position":{"id":"r1","step":"trust","is_aborting":false},"holds":[{"name":"w1","reason":"it is not ready"}],"hold_count":1}"#;
    let position = record::decode_line::<Progress>(progress).unwrap().position;
    assert_eq!(position, rotation(Step::Trust).position());
}
