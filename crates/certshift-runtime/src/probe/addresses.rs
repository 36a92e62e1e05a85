//! What the addresses of one name answered, and which silences are faults.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use rustls::Error;

use super::target::ProbeTarget;
use crate::explain;

/// Why one address showed no certificate.
#[derive(Debug)]
pub(super) struct ProbeFailure {
    /// Whether it accepted the TCP connection.
    pub(super) connected: bool,
    /// Whether its host answered that nothing listens on the port.
    pub(super) is_refused: bool,
    /// A clause that says what went wrong.
    pub(super) cause: String,
    /// Whether it behaved like a server that starts in plain text.
    pub(super) may_want_starttls: bool,
}

impl ProbeFailure {
    pub(super) fn of(error: &io::Error, connected: bool) -> Self {
        let is_plain = matches!(explain::as_tls_error(error), Some(Error::InvalidMessage(_)));
        let may_want_starttls = connected && (is_plain || explain::is_hang_up(error));
        let is_refused = !connected && error.kind() == io::ErrorKind::ConnectionRefused;
        Self { connected, is_refused, cause: explain::connection_error(error), may_want_starttls }
    }

    pub(super) fn timeout(limit: Duration, connected: bool) -> Self {
        let cause = format!("it did not answer within {}", duration::format(limit));
        Self { connected, is_refused: false, cause, may_want_starttls: false }
    }

    pub(super) fn problem(&self, server: &Server) -> Problem {
        let target = &server.target;
        let fix = if self.may_want_starttls && target.starttls.is_none() {
            format!(
                "if it needs STARTTLS, name it as postgres://{} (or mysql, smtp, imap, ldap); otherwise check that it serves TLS at this address",
                target.endpoint
            )
        } else {
            "check that the program is running and serves TLS at this address".to_owned()
        };
        Problem::new(
            Code::Unreachable,
            server,
            format!("shows no certificate: {}", self.cause),
            fix,
        )
    }
}

/// A target, or one of its addresses where they do not all answer alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub target: ProbeTarget,
    pub address: Option<IpAddr>,
}

impl From<ProbeTarget> for Server {
    fn from(target: ProbeTarget) -> Self {
        Self { target, address: None }
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.target.fmt(f)?;
        self.address.iter().try_for_each(|address| write!(f, " ({address})"))
    }
}

/// What all the addresses of a target showed.
#[derive(Debug)]
pub struct Answers<T> {
    /// There is one entry if all addresses agree, and otherwise one for each.
    pub servers: Vec<(Server, T)>,
    pub problems: Vec<Problem>,
    /// The addresses of a family that cannot be reached from here at all. Clients fall back on the
    /// other family, as they do for `localhost`, so these are no fault.
    pub unreached: Vec<IpAddr>,
    /// Whether every address refused the connection.
    pub is_refused: bool,
}

impl<T: PartialEq> Answers<T> {
    pub(super) fn of(
        target: &ProbeTarget,
        results: Vec<(SocketAddr, Result<T, ProbeFailure>)>,
    ) -> Self {
        let is_refused = results.iter().all(|(_, it)| it.as_ref().is_err_and(|it| it.is_refused));
        let connected = results.iter().filter(|(_, result)| {
            result.as_ref().map_or_else(|failure| failure.connected, |_| true)
        });
        let families: Vec<_> = connected.map(|(address, _)| address.is_ipv6()).collect();
        let (mut counted, unreached): (Vec<_>, Vec<_>) = results
            .into_iter()
            .partition(|(address, _)| families.is_empty() || families.contains(&address.is_ipv6()));

        let all_agree = counted.array_windows().all(|[(_, a), (_, b)]| match (a, b) {
            (Ok(a), Ok(b)) => a == b,
            (Err(a), Err(b)) => a.cause == b.cause || families.is_empty(),
            _ => false,
        });
        if all_agree {
            counted.truncate(1);
        }
        let unreached = unreached.iter().map(|(address, _)| address.ip()).collect();
        let mut answers = Self { servers: Vec::new(), problems: Vec::new(), unreached, is_refused };
        for (address, result) in counted {
            let address = (!all_agree).then_some(address.ip());
            let server = Server { target: target.clone(), address };
            match result {
                Ok(answer) => answers.servers.push((server, answer)),
                Err(failure) => answers.problems.push(failure.problem(&server)),
            }
        }
        answers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each address is followed by what it serves, or by `refused` or `broken`.
    fn outcome(addresses: &str) -> String {
        let results = addresses.split(", ").map(|entry| {
            let (address, answer) = entry.split_once(' ').unwrap();
            let result = match answer {
                "refused" => Err(ProbeFailure::of(&io::ErrorKind::ConnectionRefused.into(), false)),
                "broken" => Err(ProbeFailure::of(&io::ErrorKind::UnexpectedEof.into(), true)),
                served => Ok(served),
            };
            (SocketAddr::new(address.parse().unwrap(), 1), result)
        });
        let answers = Answers::of(&"web:1".parse().unwrap(), results.collect());
        let servers = answers.servers.iter().map(|(server, served)| format!("{server} {served}"));
        let problems = answers.problems.iter().map(|problem| format!("{} fails", problem.source));
        let unreached = answers.unreached.iter().map(|address| format!("{address} unreached"));
        servers.chain(problems).chain(unreached).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn only_a_whole_family_may_be_out_of_reach() {
        for (addresses, expected) in [
            ("10.0.0.1 a, 10.0.0.2 a, ::1 a", "web:1 a"),
            ("10.0.0.1 a, 10.0.0.2 b", "web:1 (10.0.0.1) a, web:1 (10.0.0.2) b"),
            ("10.0.0.1 a, 10.0.0.2 refused", "web:1 (10.0.0.1) a, web:1 (10.0.0.2) fails"),
            ("10.0.0.1 a, ::1 refused", "web:1 a, ::1 unreached"),
            ("10.0.0.1 refused, ::1 a", "web:1 a, 10.0.0.1 unreached"),
            ("10.0.0.1 a, ::1 broken", "web:1 (10.0.0.1) a, web:1 (::1) fails"),
            ("10.0.0.1 refused, ::1 refused", "web:1 fails"),
        ] {
            assert_eq!(outcome(addresses), expected, "{addresses}");
        }
    }
}
