//! How one test call to a backend ended.

use certshift_core::Code;

pub(crate) enum CallOutcome {
    /// The backend sent an HTTP response.
    Answered { status: u16, body: Vec<u8> },
    /// The backend, or the path to it, is at fault. `api_server_error` is set if the API server
    /// made the connection and reported the failure.
    Failed { code: Code, api_server_error: Option<String> },
    /// The backend ended the handshake with a TLS alert, which may concern only this client.
    TlsAlert(String),
    /// The call could not be made for this reason, and shows nothing about the backend.
    Inconclusive(String),
}

impl CallOutcome {
    pub(super) fn failed(code: Code) -> Self {
        Self::Failed { code, api_server_error: None }
    }

    pub(crate) fn is_answered(&self) -> bool {
        matches!(self, Self::Answered { .. })
    }

    pub(crate) fn failure_code(&self) -> Option<Code> {
        if let Self::Failed { code, .. } = self { Some(*code) } else { None }
    }
}
