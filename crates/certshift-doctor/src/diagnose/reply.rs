//! The `http` and `reply` hops: whether the API server would accept a backend's response.

use certshift_core::Code;
use serde::Deserialize;

use super::fix;
use super::outcome::{HopFailure, HopOutcome};
use crate::lenient;
use crate::observe::{Backend, REVIEW_UID, Review};
use crate::webhook::{ReviewVersion, Webhook};

pub(super) struct ResponseHops {
    /// The outcome for the status code.
    pub(super) http: HopOutcome,
    /// The outcome for the body.
    pub(super) reply: HopOutcome,
}

/// The review that a webhook sends back. A text that is absent or of another type reads as empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReviewReply {
    #[serde(deserialize_with = "lenient::field")]
    api_version: String,
    #[serde(deserialize_with = "lenient::field")]
    kind: String,
    #[serde(deserialize_with = "lenient::field")]
    response: Option<ReviewResponse>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReviewResponse {
    #[serde(deserialize_with = "lenient::field")]
    uid: String,
    #[serde(deserialize_with = "lenient::field")]
    patch: String,
    #[serde(deserialize_with = "lenient::field")]
    patch_type: String,
}

/// The ways in which a reply breaks the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReplyError {
    NotJson,
    NoResponse,
    WrongType,
    WrongUid,
    PatchFromNonMutating,
    IncompletePatch,
}

/// `review` is what the backend was sent. An APIService was sent none.
pub(super) fn check(
    webhook: &Webhook,
    backend: &Backend,
    review: Option<&Review>,
    status: u16,
    body: &[u8],
) -> ResponseHops {
    let Some(review) = review else {
        return ResponseHops {
            http: check_discovery_status(webhook, backend, status),
            reply: HopOutcome::not_checked("only the API server has the credentials for more"),
        };
    };
    let http = check_review_status(webhook, backend, review, status);
    if !http.has_passed() {
        return ResponseHops { http, reply: HopOutcome::not_reached() };
    }
    let reply = match validate_reply(webhook, review, body) {
        Ok(()) => HopOutcome::passed("replies with a well-formed review"),
        Err(error) => error.failure(backend).into(),
    };
    ResponseHops { http, reply }
}

fn check_discovery_status(webhook: &Webhook, backend: &Backend, status: u16) -> HopOutcome {
    let answers = format!("answers {status} at {}", webhook.path());
    match status {
        // A test call carries no credentials, so a healthy server may refuse it.
        200..=299 | 401 | 403 => HopOutcome::Passed(answers),
        _ => HopFailure::new(Code::BadResponse, answers, fix::read_logs(backend))
            .with_api_server_error("the server is currently unable to handle the request")
            .into(),
    }
}

fn check_review_status(
    webhook: &Webhook,
    backend: &Backend,
    review: &Review,
    status: u16,
) -> HopOutcome {
    let path = webhook.path();
    let answers = format!("answers {status} at {path}");
    match status {
        200..=299 => HopOutcome::Passed(format!("answers at {path}")),
        404 | 405 => {
            let fix = fix::patch_client_config(webhook, "service/path", r#""/PATH""#);
            HopFailure::new(Code::BadPath, answers, fix).into()
        }
        400 | 422 | 500 if !review.is_realistic => HopOutcome::NotChecked(format!(
            "answers {status} to a made-up review; try --dry-run-file"
        )),
        _ => {
            let error = "an error on the server has prevented the request from succeeding";
            HopFailure::new(Code::BadResponse, answers, fix::read_logs(backend))
                .with_api_server_error(error)
                .into()
        }
    }
}

fn validate_reply(webhook: &Webhook, review: &Review, body: &[u8]) -> Result<(), ReplyError> {
    let reply: ReviewReply = lenient::parse(body).ok_or(ReplyError::NotJson)?;
    let response = reply.response.ok_or(ReplyError::NoResponse)?;
    let (has_patch, has_patch_type) = (!response.patch.is_empty(), !response.patch_type.is_empty());
    if review.version == ReviewVersion::V1Beta1 {
        // The API server makes the checks below only for v1.
        Ok(())
    } else if reply.api_version != review.api_version || reply.kind != review.kind {
        Err(ReplyError::WrongType)
    } else if response.uid != REVIEW_UID {
        Err(ReplyError::WrongUid)
    } else if has_patch && !webhook.is_mutating() {
        Err(ReplyError::PatchFromNonMutating)
    } else if has_patch != has_patch_type {
        Err(ReplyError::IncompletePatch)
    } else {
        Ok(())
    }
}

impl ReplyError {
    fn failure(self, backend: &Backend) -> HopFailure {
        let invalid = |error: &str| format!("received invalid webhook response: {error}");
        let (message, api_server_error) = match self {
            Self::NotJson => (
                "replies with something other than JSON",
                "couldn't get version/kind; json parse error".to_owned(),
            ),
            Self::NoResponse => {
                ("replies with no response", invalid("webhook response was absent"))
            }
            Self::WrongType => (
                "replies with another apiVersion or kind than it was sent",
                invalid("expected webhook response of"),
            ),
            Self::WrongUid => {
                ("replies with another uid than it was sent", invalid("expected response.uid="))
            }
            Self::PatchFromNonMutating => (
                "replies with a patch, though it only validates",
                invalid("validating webhook may not return response.patch"),
            ),
            Self::IncompletePatch => (
                "replies with only one of patch and patchType",
                invalid("webhook returned response.patch but not response.patchType"),
            ),
        };
        HopFailure::new(Code::BadResponse, message, fix::read_logs(backend))
            .with_api_server_error(api_server_error)
    }
}

#[cfg(test)]
mod tests {
    use certshift_kube::objects::InjectableObject;
    use serde_json::{Value, json};

    use super::ReplyError::*;
    use super::*;

    fn validate(review_version: &str, body: &str) -> Result<(), ReplyError> {
        let configuration = json!({ "webhooks": [{
            "name": "hook.example.com",
            "admissionReviewVersions": [review_version],
            "clientConfig": { "service": { "namespace": "apps", "name": "hook" } },
        }] });
        let object = InjectableObject::Validating(serde_json::from_value(configuration).unwrap());
        let webhook = Webhook::all_in(&object).next().unwrap();
        validate_reply(&webhook, &Review::new(&webhook, None).unwrap(), body.as_bytes())
    }

    #[test]
    fn a_field_of_the_wrong_type_counts_as_absent() {
        let reply = |response: Value| {
            let api_version = "admission.k8s.io/v1";
            json!({ "apiVersion": api_version, "kind": "AdmissionReview", "response": response })
        };
        let cases = [
            (reply(json!({ "uid": REVIEW_UID })), Ok(())),
            (reply(json!({ "uid": REVIEW_UID, "patch": null, "patchType": 1 })), Ok(())),
            (json!("ok"), Err(NoResponse)),
            (json!(["admission.k8s.io/v1", "AdmissionReview", {}]), Err(NoResponse)),
            (reply(json!([REVIEW_UID])), Err(NoResponse)),
            (reply(Value::Null), Err(NoResponse)),
            (json!({ "kind": 1, "response": { "uid": REVIEW_UID } }), Err(WrongType)),
            (reply(json!({ "uid": 1 })), Err(WrongUid)),
            (reply(json!({ "uid": REVIEW_UID, "patch": "W10=" })), Err(PatchFromNonMutating)),
            (reply(json!({ "uid": REVIEW_UID, "patchType": "JSONPatch" })), Err(IncompletePatch)),
        ];
        for (reply, expected) in cases {
            assert_eq!(validate("v1", &reply.to_string()), expected, "{reply}");
        }
        assert_eq!(validate("v1", "ok"), Err(NotJson));
    }

    #[test]
    fn a_v1beta1_reply_needs_only_a_response() {
        assert_eq!(validate("v1beta1", r#"{"response":{}}"#), Ok(()));
        assert_eq!(validate("v1beta1", "{}"), Err(NoResponse));
    }
}
