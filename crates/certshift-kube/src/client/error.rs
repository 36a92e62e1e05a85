//! A request that failed.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use certshift_core::{Code, Problem};
use certshift_runtime::explain::{connection_error, tls_error};
use kube::client::UpgradeConnectionError;
use kube::core::Status;

use crate::ObjectRef;

const MAX_MESSAGE_CHARS: usize = 600;
const TOO_MANY_REQUESTS: u16 = 429;

/// A failed request, with what was asked of which server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub failure: ApiFailure,
    pub(super) verb: Verb,
    pub(super) object: Box<ObjectRef>,
    pub(super) server: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiFailure {
    NoResponse(TransportError),
    /// The API server answered with this HTTP status.
    Refused {
        status: u16,
        message: String,
    },
    /// The API server answered with HTTP 429. It is up, and has more requests than it will serve.
    Throttled {
        message: String,
        retry_after: Duration,
    },
    /// The response is not the object that was asked for.
    Unparsable,
}

/// Why a request got no response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransportError {
    Timeout,
    /// The connection or the request failed, for this reason.
    Failed(String),
    /// The proxy, the TLS handshake or the credentials failed, each of which has its own fix.
    Explained {
        cause: String,
        fix: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Patch,
    Delete,
    Evict,
    PortForward,
}

impl ApiError {
    /// The HTTP status, if the API server refused the request.
    pub fn status(&self) -> Option<u16> {
        match self.failure {
            ApiFailure::Refused { status, .. } => Some(status),
            ApiFailure::Throttled { .. } => Some(TOO_MANY_REQUESTS),
            _ => None,
        }
    }

    /// The pause that the API server asked for, if it throttled the request.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.failure {
            ApiFailure::Throttled { retry_after, .. } => Some(retry_after),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status() == Some(404)
    }

    pub fn is_forbidden(&self) -> bool {
        self.status() == Some(403)
    }

    /// Whether someone else wrote first. A failed `test` of a JSON patch comes as a 422 that names
    /// no field.
    pub fn is_conflict(&self) -> bool {
        match &self.failure {
            ApiFailure::Refused { status: 409, .. } => true,
            ApiFailure::Refused { status: 422, message } => {
                message.contains("rejected our request") || message.contains("testing value")
            }
            _ => false,
        }
    }

    fn missing_permission(&self) -> String {
        let permission = match self.verb {
            Verb::PortForward => "get and create on pods/portforward".to_owned(),
            Verb::Evict => "create on pods/eviction".to_owned(),
            verb => format!("{verb} on {}", self.object.kind.resource()),
        };
        match self.object.namespace.as_str() {
            "" => permission,
            namespace => format!("{permission} in namespace {namespace}"),
        }
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        let ApiError { failure, verb, object, server } = &error;
        match failure {
            ApiFailure::Throttled { message, .. } => {
                let message = format!("is throttling requests (HTTP 429): {message}");
                let fix = "try again later; if it lasts, see which priority level is full: kubectl get --raw /debug/api_priority_and_fairness/dump_priority_levels";
                Self::new(Code::Unreachable, server, message, fix)
            }
            ApiFailure::NoResponse(TransportError::Explained { cause, fix }) => {
                Self::new(Code::Unreachable, server, format!("cannot be used: {cause}"), fix)
            }
            ApiFailure::NoResponse(_) | ApiFailure::Refused { status: 502..=504, .. } => {
                let fix = "check the kubeconfig's context, and that the API server is up";
                Self::new(Code::Unreachable, server, format!("cannot be used: {failure}"), fix)
            }
            ApiFailure::Refused { status: 401, .. } => {
                let fix = "log in again, or check the kubeconfig's user; after a change of the cluster's CA, get a new kubeconfig";
                Self::new(Code::Forbidden, server, "does not accept these credentials", fix)
            }
            // RBAC says "cannot". Admission also answers 403, and no grant would help there.
            ApiFailure::Refused { status: 403, message }
                if message.contains(" cannot ") || *verb == Verb::PortForward =>
            {
                let fix = format!("grant {}", error.missing_permission());
                Self::new(Code::Forbidden, object, format!("is out of reach: {message}"), fix)
            }
            _ => {
                let is_write =
                    matches!(verb, Verb::Create | Verb::Patch | Verb::Delete | Verb::Evict);
                let code = if is_write { Code::CannotWrite } else { Code::Unreadable };
                let message = format!("is refused by the API server ({verb}): {failure}");
                Self::new(code, object, message, "correct what the API server names")
            }
        }
    }
}

impl ApiFailure {
    pub(crate) fn refused(status: u16, message: &str) -> Self {
        Self::from_response(status, message, Duration::ZERO)
    }

    pub(crate) fn from_status(status: &Status) -> Self {
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        Self::from_response(status.code, &status.message, Duration::from_secs(seconds.into()))
    }

    fn from_response(status: u16, message: &str, retry_after: Duration) -> Self {
        let message = message.chars().take(MAX_MESSAGE_CHARS).collect();
        match status {
            TOO_MANY_REQUESTS => Self::Throttled { message, retry_after },
            _ => Self::Refused { status, message },
        }
    }
}

impl From<kube::Error> for ApiFailure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_status(&status),
            kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => {
                Self::refused(status.as_u16(), &status.to_string())
            }
            // The parser's own message may quote a Secret.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Unparsable,
            other => Self::NoResponse(TransportError::of(&other)),
        }
    }
}

impl fmt::Display for ApiFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoResponse(error) => error.fmt(f),
            Self::Refused { message, .. } => f.write_str(message),
            Self::Throttled { message, .. } => write!(f, "it is throttling requests: {message}"),
            Self::Unparsable => f.write_str("its answer has a form that certshift does not know"),
        }
    }
}

impl TransportError {
    /// Keeps only the root cause, since the layers above it say nothing to a user.
    pub(crate) fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |error| cause_of(*error));
        let root = causes().last().unwrap_or(error);
        if let Some(known) = root.downcast_ref::<Self>() {
            return known.clone();
        }
        if let Some(tls) = root.downcast_ref() {
            return Self::explained(tls_error(tls), tls_fix(tls));
        }
        // Under TLS 1.3 a server refuses a client after the handshake, and hyper drops that alert if
        // it arrives before the request is sent.
        let is_unsent = |error: &hyper::Error| error.is_canceled() || error.is_closed();
        if causes().filter_map(|cause| cause.downcast_ref()).any(is_unsent) {
            let cause = "it closed the connection before the request, as when it wants a client certificate or is shutting down";
            let fix = "check the user's client certificate in the kubeconfig, and that the API server is up";
            return Self::explained(cause.to_owned(), fix);
        }
        let cause = root.downcast_ref().map_or_else(|| root.to_string(), connection_error);
        Self::Failed(cause.chars().take(MAX_MESSAGE_CHARS).collect())
    }

    pub(super) fn explained(cause: String, fix: impl Into<String>) -> Self {
        Self::Explained { cause: cause.chars().take(MAX_MESSAGE_CHARS).collect(), fix: fix.into() }
    }
}

impl Error for TransportError {}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timeout => "it did not answer in time",
            Self::Failed(cause) | Self::Explained { cause, .. } => cause,
        })
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::Evict => "evict",
            Self::PortForward => "port-forward to",
        })
    }
}

/// `io::Error::source` skips the error that it wraps, which may be the one from rustls.
fn cause_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

fn tls_fix(error: &rustls::Error) -> &'static str {
    match error {
        rustls::Error::InvalidCertificate(_) => {
            "check the cluster's server, certificate-authority and tls-server-name in the kubeconfig"
        }
        rustls::Error::AlertReceived(_) => {
            "check the user's client certificate and the cluster's server in the kubeconfig"
        }
        _ => "check the scheme and the port of the cluster's server in the kubeconfig",
    }
}
