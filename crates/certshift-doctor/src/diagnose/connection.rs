//! Whether a new connection to a backend works, judged from the test calls.
//!
//! The API server keeps its connections open, so its calls can pass long after new connections have
//! begun to fail. A call that may have reused a connection never outweighs a new one that failed.

use certshift_core::Code;

use crate::observe::{CallOutcome, NewConnection};

/// What the calls to one backend showed.
pub(super) struct ConnectionEvidence<'a> {
    /// The call through the Pod proxy, which takes the API server's path.
    pub(super) proxied: &'a CallOutcome,
    pub(super) new_connection: &'a NewConnection,
    /// The call on doctor's own connection, which is always new but takes another path.
    pub(super) own: &'a CallOutcome,
    pub(super) has_own_handshake: bool,
    /// Whether the live call passed. It is not known which backend that call reached.
    pub(super) has_live_call_passed: bool,
    pub(super) is_only_backend: bool,
    /// The API server always presents a client certificate to an APIService.
    pub(super) is_api_service: bool,
    pub(super) is_review_made_up: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ConnectionVerdict<'a> {
    Reached(&'static str),
    NotChecked(&'a str),
    Failed {
        code: Code,
        api_server_error: Option<&'a str>,
    },
    /// Both the API server and doctor got a TLS alert in place of a handshake.
    HandshakeRefused {
        api_server_error: &'a str,
    },
    /// Only doctor's own connection failed, and the API server's calls pass. They may reuse a
    /// connection, or take a path that works.
    FailedFromHere(Code),
}

impl<'a> ConnectionEvidence<'a> {
    pub(super) fn verdict(&self) -> ConnectionVerdict<'a> {
        let own_failure = self.own.failure_code();
        // A refusal for the lack of a client certificate can look like a closed connection.
        let proxy_may_be_turned_away = matches!(
            self.proxied.failure_code(),
            None | Some(Code::ClientCertificateRequired | Code::ConnectionClosed)
        );
        let wants_client_certificate = proxy_may_be_turned_away
            && [own_failure, self.proxied.failure_code()]
                .contains(&Some(Code::ClientCertificateRequired));
        // If the program answers without one, the demand comes from a proxy in front of it.
        let may_get_client_certificate =
            (self.has_live_call_passed || self.is_api_service) && !self.own.is_answered();
        let closed_at_made_up_review = proxy_may_be_turned_away
            && self.is_review_made_up
            && self.has_own_handshake
            && own_failure == Some(Code::ConnectionClosed);

        match (self.proxied, self.own) {
            (CallOutcome::Answered { .. }, _) => self.after_proxied_answer(),
            _ if wants_client_certificate && may_get_client_certificate => {
                ConnectionVerdict::NotChecked(
                    "it wants a client certificate, which only real calls carry",
                )
            }
            _ if wants_client_certificate => failed(Code::ClientCertificateRequired, None),
            _ if closed_at_made_up_review => ConnectionVerdict::NotChecked(
                "it closes the connection at a made-up review; try --dry-run-file",
            ),
            (CallOutcome::Failed { code, api_server_error }, _) => {
                failed(*code, api_server_error.as_deref())
            }
            (CallOutcome::TlsAlert(api_server_error), CallOutcome::TlsAlert(_)) => {
                ConnectionVerdict::HandshakeRefused { api_server_error }
            }
            (_, CallOutcome::Failed { code, .. }) => self.own_failure(*code),
            (_, CallOutcome::Answered { .. })
                if self.has_live_call_passed && self.is_only_backend =>
            {
                ConnectionVerdict::Reached("a real call and a new connection from here reached it")
            }
            (CallOutcome::Inconclusive(reason) | CallOutcome::TlsAlert(reason), _) => {
                ConnectionVerdict::NotChecked(reason)
            }
        }
    }

    fn after_proxied_answer(&self) -> ConnectionVerdict<'a> {
        match (self.new_connection, self.own) {
            (NewConnection::Failed { code, api_server_error }, _) => {
                failed(*code, api_server_error.as_deref())
            }
            (NewConnection::Opened, _) => ConnectionVerdict::Reached("the API server reaches it"),
            _ if self.has_own_handshake => ConnectionVerdict::Reached("the API server reaches it"),
            (NewConnection::TlsAlert(api_server_error), CallOutcome::TlsAlert(_)) => {
                ConnectionVerdict::HandshakeRefused { api_server_error }
            }
            (_, CallOutcome::Failed { code, .. }) => self.own_failure(*code),
            _ => ConnectionVerdict::NotChecked(
                "it answers the API server, but no new connection to it was seen to work",
            ),
        }
    }

    /// The program may listen on its Pod address only, or be out of this machine's reach. But one
    /// that answers with something other than TLS does so for every client.
    fn own_failure(&self, code: Code) -> ConnectionVerdict<'a> {
        let do_calls_pass = self.has_live_call_passed || self.proxied.is_answered();
        if do_calls_pass && code != Code::NotTls {
            ConnectionVerdict::FailedFromHere(code)
        } else {
            failed(code, None)
        }
    }
}

fn failed(code: Code, api_server_error: Option<&str>) -> ConnectionVerdict<'_> {
    ConnectionVerdict::Failed { code, api_server_error }
}

#[cfg(test)]
mod tests {
    use Code::{ClientCertificateRequired, ConnectionClosed, ConnectionRefused, NotTls, Timeout};
    use ConnectionVerdict::{FailedFromHere, HandshakeRefused, NotChecked, Reached};

    use super::*;

    const ANSWER: &CallOutcome = &CallOutcome::Answered { status: 200, body: Vec::new() };

    fn fails(code: Code) -> CallOutcome {
        CallOutcome::Failed { code, api_server_error: None }
    }

    /// The only backend of a webhook whose live call has passed.
    fn evidence<'a>(proxied: &'a CallOutcome, own: &'a CallOutcome) -> ConnectionEvidence<'a> {
        ConnectionEvidence {
            proxied,
            new_connection: &NewConnection::Unknown,
            own,
            has_own_handshake: own.is_answered(),
            has_live_call_passed: true,
            is_only_backend: true,
            is_api_service: false,
            is_review_made_up: false,
        }
    }

    #[test]
    fn a_call_that_passed_never_hides_a_new_connection_that_failed() {
        let untried = CallOutcome::Inconclusive("not allowed".into());
        for code in [NotTls, ConnectionRefused, ConnectionClosed, Timeout] {
            let failure = fails(code);
            for own in [ANSWER, &failure, &untried] {
                assert_eq!(evidence(&failure, own).verdict(), failed(code, None));
                let new_connection = &NewConnection::Failed { code, api_server_error: None };
                let reused = ConnectionEvidence { new_connection, ..evidence(ANSWER, own) };
                assert_eq!(reused.verdict(), failed(code, None));
            }
            let expected = if code == NotTls { failed(code, None) } else { FailedFromHere(code) };
            assert_eq!(evidence(&untried, &failure).verdict(), expected);
            assert_eq!(evidence(ANSWER, &failure).verdict(), expected);
            let alone =
                ConnectionEvidence { has_live_call_passed: false, ..evidence(&untried, &failure) };
            assert_eq!(alone.verdict(), failed(code, None));
        }
    }

    #[test]
    fn a_backend_is_reached_only_if_some_new_connection_worked() {
        let (untried, refused) =
            (CallOutcome::Inconclusive("not allowed".into()), fails(ConnectionRefused));
        let new_connection = &NewConnection::Opened;
        let cases = [
            (ConnectionEvidence { new_connection, ..evidence(ANSWER, &refused) }, true),
            (ConnectionEvidence { new_connection, ..evidence(ANSWER, &untried) }, true),
            (evidence(ANSWER, ANSWER), true),
            (evidence(&untried, ANSWER), true),
            (ConnectionEvidence { is_only_backend: false, ..evidence(&untried, ANSWER) }, false),
            (evidence(&untried, &untried), false),
            (evidence(ANSWER, &untried), false),
        ];
        for (index, (evidence, is_reached)) in cases.into_iter().enumerate() {
            match evidence.verdict() {
                Reached(_) => assert!(is_reached, "{index}"),
                verdict => assert!(!is_reached && matches!(verdict, NotChecked(_)), "{index}"),
            }
        }
    }

    #[test]
    fn a_demand_for_a_client_certificate_is_excused_only_if_the_program_makes_it() {
        let (demand, closed, timeout) =
            (fails(ClientCertificateRequired), fails(ConnectionClosed), fails(Timeout));
        assert!(matches!(evidence(&demand, &demand).verdict(), NotChecked(_)));
        assert!(matches!(evidence(&closed, &demand).verdict(), NotChecked(_)));
        assert_eq!(evidence(&demand, ANSWER).verdict(), failed(ClientCertificateRequired, None));
        assert_eq!(evidence(&timeout, &demand).verdict(), failed(Timeout, None));
        let unproven =
            ConnectionEvidence { has_live_call_passed: false, ..evidence(&closed, &demand) };
        assert_eq!(unproven.verdict(), failed(ClientCertificateRequired, None));
        let aggregated = ConnectionEvidence { is_api_service: true, ..unproven };
        assert!(matches!(aggregated.verdict(), NotChecked(_)));
    }

    #[test]
    fn a_tls_alert_counts_only_if_both_clients_get_one() {
        let alert = CallOutcome::TlsAlert("internal error".into());
        let api_server_error = "internal error";
        assert_eq!(evidence(&alert, &alert).verdict(), HandshakeRefused { api_server_error });
        assert!(matches!(evidence(&alert, ANSWER).verdict(), Reached(_)));
        assert!(matches!(evidence(ANSWER, &alert).verdict(), NotChecked(_)));
        let new_connection = &NewConnection::TlsAlert(api_server_error.into());
        let reused = ConnectionEvidence { new_connection, ..evidence(ANSWER, &alert) };
        assert_eq!(reused.verdict(), HandshakeRefused { api_server_error });
    }
}
