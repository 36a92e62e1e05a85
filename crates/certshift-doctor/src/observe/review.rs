//! A well-formed dry-run review, and whether the API server would accept the reply.

use certshift_core::Code;
use serde_json::{Value, json};

use crate::observe::route::Stop;
use crate::observe::sample_finder::Sample;
use crate::report::{Check, Fault};
use crate::webhook::Patient;
use certshift_kube::legacy::api::Kind;
use certshift_kube::legacy::objects::text_at;

const UID: &str = "5f3a1c0e-0000-4000-8000-63657274736d";

/// The first of its review versions that the API server knows.
pub(crate) fn version(patient: &Patient) -> Option<&str> {
    let at = if patient.is_admission() {
        "/admissionReviewVersions"
    } else {
        "/conversion/webhook/conversionReviewVersions"
    };
    patient.texts(at).find(|version| ["v1", "v1beta1"].contains(version))
}

pub(crate) struct Review {
    /// `None` for an APIService, which is asked for its resources.
    pub(crate) body: Option<Value>,
    /// Whether it is so like a real one that a webhook has no reason to stumble over it.
    pub(crate) is_lifelike: bool,
    is_mutating: bool,
}

impl Review {
    pub(crate) fn new(patient: &Patient, sample: Option<&Sample>) -> Self {
        let version = version(patient).unwrap_or("v1");
        let body = match patient.kind() {
            Kind::ApiService => None,
            Kind::Definition => {
                let desired = format!(
                    "{}/{}",
                    text_at(&patient.own, "/group"),
                    text_at(&patient.own, "/versions/0/name")
                );
                let request = json!({ "uid": UID, "desiredAPIVersion": desired, "objects": [] });
                Some(
                    json!({ "apiVersion": format!("apiextensions.k8s.io/{version}"), "kind": "ConversionReview", "request": request }),
                )
            }
            _ => {
                let request = admission_request(sample.unwrap_or(&Sample::any()));
                Some(
                    json!({ "apiVersion": format!("admission.k8s.io/{version}"), "kind": "AdmissionReview", "request": request }),
                )
            }
        };
        Self {
            body,
            is_lifelike: sample.map_or(!patient.is_admission(), |it| it.is_lifelike),
            is_mutating: patient.kind() == Kind::Mutating,
        }
    }

    /// The hops `http` and `reply`.
    pub(crate) fn judge(
        &self,
        patient: &Patient,
        stop: &Stop,
        status: u16,
        reply: &[u8],
    ) -> [Check; 2] {
        let unreached = |why: &str| Check::NotChecked(why.to_owned());
        let Some(body) = &self.body else {
            let said = format!("answers {status} at {}", patient.path());
            let http = match status {
                200..=299 | 401 | 403 => Check::Passed(said),
                _ => Fault::new(Code::BadResponse, said, stop.logs())
                    .seen_as("the server is currently unable to handle the request")
                    .into(),
            };
            return [http, unreached("only the API server has the credentials for more")];
        };
        let path = patient.path();
        let http = match status {
            200..=299 => {
                return [
                    Check::Passed(format!("answers at {path}")),
                    self.judge_reply(body, stop, reply),
                ];
            }
            404 | 405 => {
                let fix = patient
                    .patch(&format!("{}/service/path", patient.site.pointer()), r#""/PATH""#);
                Fault::new(Code::BadPath, format!("answers {status} at {path}"), fix).into()
            }
            400 | 422 | 500 if !self.is_lifelike => Check::NotChecked(format!(
                "answers {status} to a made-up review; try --dry-run-file"
            )),
            _ => Fault::new(Code::BadResponse, format!("answers {status} at {path}"), stop.logs())
                .seen_as("an error on the server has prevented the request from succeeding")
                .into(),
        };
        [http, unreached("the hop before it has not passed")]
    }

    fn judge_reply(&self, review: &Value, stop: &Stop, reply: &[u8]) -> Check {
        let fault = |what: &str, error: &str| {
            Check::from(
                Fault::new(Code::BadResponse, format!("replies {what}"), stop.logs())
                    .seen_as(error),
            )
        };
        let invalid = |what: &str, error: &str| {
            fault(what, &format!("received invalid webhook response: {error}"))
        };
        let Ok(reply) = serde_json::from_slice::<Value>(reply) else {
            return fault(
                "with something other than JSON",
                "couldn't get version/kind; json parse error",
            );
        };
        let has = |field| !text_at(&reply, field).is_empty();
        // For v1beta1 the API server checks none of this.
        let is_strict = text_at(review, "/apiVersion").ends_with("/v1");
        if !reply.get("response").is_some_and(Value::is_object) {
            invalid("with no response", "webhook response was absent")
        } else if is_strict
            && ["apiVersion", "kind"].iter().any(|field| reply.get(field) != review.get(field))
        {
            invalid(
                "with another apiVersion or kind than it was sent",
                "expected webhook response of",
            )
        } else if is_strict && text_at(&reply, "/response/uid") != UID {
            invalid("with another uid than it was sent", "expected response.uid=")
        } else if is_strict && !self.is_mutating && has("/response/patch") {
            invalid(
                "with a patch, though it only validates",
                "validating webhook may not return response.patch",
            )
        } else if is_strict && has("/response/patch") != has("/response/patchType") {
            invalid(
                "with only one of patch and patchType",
                "webhook returned response.patch but not response.patchType",
            )
        } else {
            Check::Passed("replies with a well-formed review".to_owned())
        }
    }
}

fn admission_request(sample: &Sample) -> Value {
    let (group, version) = (&sample.resource.group, &sample.resource.version);
    let kind = json!({ "group": group, "version": version, "kind": sample.resource.kind });
    let resource = json!({ "group": group, "version": version, "resource": sample.resource.name });
    // It goes to whoever answers, trusted or not, so the content of a Secret or ConfigMap stays here.
    let mut object = sample.object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| !["data", "stringData", "binaryData"].contains(&name.as_str()));
    }
    if let Some(annotations) =
        object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
    {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    let options = if sample.exists { "UpdateOptions" } else { "CreateOptions" };
    json!({
        "uid": UID,
        "kind": kind,
        "requestKind": kind,
        "resource": resource,
        "requestResource": resource,
        "name": text_at(&sample.object, "/metadata/name"),
        "namespace": text_at(&sample.object, "/metadata/namespace"),
        "operation": if sample.exists { "UPDATE" } else { "CREATE" },
        "userInfo": { "username": "certshift-doctor" },
        "object": object,
        "oldObject": sample.exists.then_some(&object),
        "dryRun": true,
        "options": { "apiVersion": "meta.k8s.io/v1", "kind": options, "dryRun": ["All"] },
    })
}
