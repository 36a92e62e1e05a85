//! A request that failed.

use std::error::Error;

use certshift_core::{Code, Problem};

use super::ObjectRef;

pub const NO_ANSWER: &str = "it did not answer in time";
const LONGEST_MESSAGE: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    /// 0 when there was no answer.
    pub status: u16,
    pub message: String,
    verb: &'static str,
    object: Box<ObjectRef>,
    server: String,
}

impl ApiError {
    pub(super) fn new(
        status: u16,
        message: &str,
        verb: &'static str,
        object: &ObjectRef,
        server: &str,
    ) -> Self {
        let message = message.chars().take(LONGEST_MESSAGE).collect();
        Self { status, message, verb, object: Box::new(object.clone()), server: server.to_owned() }
    }

    pub(super) fn of(
        error: &kube::Error,
        verb: &'static str,
        object: &ObjectRef,
        server: &str,
    ) -> Self {
        let (status, message) = match error {
            kube::Error::Api(status) => (status.code, status.message.clone()),
            kube::Error::UpgradeConnection(
                kube::client::UpgradeConnectionError::ProtocolSwitch(status),
            ) => (status.as_u16(), status.to_string()),
            kube::Error::SerdeError(_) => (200, "its answer cannot be read".to_owned()),
            other => (0, root_cause(other)),
        };
        Self::new(status, &message, verb, object, server)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == 404
    }

    pub fn is_forbidden(&self) -> bool {
        self.status == 403
    }

    /// Someone else wrote first. A failed `test` operation comes as a 422 that names no field.
    pub fn is_lost_race(&self) -> bool {
        self.status == 409
            || (self.status == 422
                && (self.message.contains("rejected our request")
                    || self.message.contains("testing value")))
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        let ApiError { status, message, verb, object, server } = error;
        match status {
            0 | 429 | 502..=504 => {
                let fix = "check the kubeconfig's context, and that the API server is up";
                Self::new(Code::Unreachable, server, format!("cannot be used: {message}"), fix)
            }
            401 => {
                let fix = "log in again, or check the kubeconfig's user";
                Self::new(Code::Forbidden, server, "does not accept these credentials", fix)
            }
            403 if message.contains(" cannot ") || verb.starts_with("port") => {
                let permission = match verb {
                    "port-forward to" => "get and create on pods/portforward".to_owned(),
                    verb => format!("{verb} on {}", object.kind.resource()),
                };
                let place = match object.namespace.as_str() {
                    "" => String::new(),
                    namespace => format!(" in namespace {namespace}"),
                };
                let message = format!("is out of reach: {message}");
                Self::new(Code::Forbidden, object, message, format!("grant {permission}{place}"))
            }
            _ => {
                let code = if matches!(verb, "create" | "patch") {
                    Code::CannotWrite
                } else {
                    Code::Unreadable
                };
                let message = format!("is refused by the API server ({verb}): {message}");
                Self::new(code, object, message, "mend what the API server names")
            }
        }
    }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
