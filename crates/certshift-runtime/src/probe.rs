//! The one TLS probe: fresh handshakes that show what an endpoint serves, trusted or not.
//!
//! An endpoint is more than one handshake. Its name may have several addresses, and each of those
//! may have a certificate for each type of key.

mod addresses;
mod expected;
mod handshake;
mod legacy;
mod starttls;
mod target;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use certshift_core::{Code, Problem};
use futures_util::future::join_all;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout, timeout_at};

use self::addresses::ProbeFailure;
pub use self::addresses::{Answers, Server};
pub use self::expected::{Difference, ExpectedChain, fallback_server_name};
pub use self::handshake::{KeyType, ServedChain, handshake};
pub use self::starttls::Starttls;
pub use self::target::ProbeTarget;
use crate::Endpoint;

/// The most addresses that one name may have.
const MAX_ADDRESSES: usize = 32;
/// A longer time limit could overflow the clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Does [`Probe::first`] on an endpoint that speaks TLS at once.
pub async fn probe(
    endpoint: &Endpoint,
    server_name: Option<&str>,
    timeout: Duration,
) -> Result<ServedChain, Problem> {
    Probe { target: &endpoint.clone().into(), server_name, timeout }.first().await
}

#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub target: &'a ProbeTarget,
    /// The SNI, if it is not the target's host.
    pub server_name: Option<&'a str>,
    /// The time limit for each handshake.
    pub timeout: Duration,
}

/// The result of one handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub chain: ServedChain,
    /// Whether the server has only old versions or ciphers, and so did not prove that it has the key.
    pub is_legacy: bool,
}

/// A server that does not serve what it should.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub server: Server,
    pub chain: ServedChain,
    pub difference: Difference,
}

impl Mismatch {
    pub fn problem(&self, file: impl std::fmt::Display) -> Problem {
        self.difference.problem(&self.server, file)
    }
}

impl Answers<Answer> {
    /// A stale address is reported before a silent one, and of several stale ones, the one with the
    /// oldest leaf.
    pub fn mismatch(self, expected: &ExpectedChain) -> Result<Option<Mismatch>, Problem> {
        let mismatches = self.servers.into_iter().filter_map(|(server, Answer { chain, .. })| {
            Some(Mismatch { server, difference: expected.difference(&chain)?, chain })
        });
        let oldest = mismatches.min_by_key(|mismatch| mismatch.chain.leaf.validity().not_before);
        match (oldest, self.problems.into_iter().next()) {
            (None, Some(problem)) => Err(problem),
            (mismatch, _) => Ok(mismatch),
        }
    }
}

impl Probe<'_> {
    /// Returns the chain that a client would get, from the first address that has one.
    pub async fn first(self) -> Result<ServedChain, Problem> {
        let answers = self.as_a_client().await;
        let first = answers.servers.into_iter().next().map(|(_, answer)| answer.chain);
        first.ok_or_else(|| self.first_problem(answers.problems))
    }

    /// Returns what a client would get from each address.
    pub async fn as_a_client(self) -> Answers<Answer> {
        self.each_address(|address| self.ask(address, None)).await
    }

    /// Returns every chain that each address serves, for RSA and for ECDSA.
    pub async fn survey(self) -> Answers<Vec<Answer>> {
        self.each_address(|address| self.ask_for_each_key_type(address)).await
    }

    /// Returns what each address serves to a client that wants `expected`.
    pub async fn look_for(self, expected: &ExpectedChain) -> Answers<Answer> {
        self.each_address(|address| self.ask_for(address, expected)).await
    }

    /// Checks that every address serves `expected`.
    pub async fn compare(self, expected: &ExpectedChain) -> Result<Option<Mismatch>, Problem> {
        self.look_for(expected).await.mismatch(expected)
    }

    async fn each_address<T: PartialEq, F: Future<Output = Result<T, ProbeFailure>>>(
        self,
        ask: impl Fn(SocketAddr) -> F,
    ) -> Answers<T> {
        match self.resolve().await {
            Ok(addresses) => {
                let results = join_all(addresses.iter().copied().map(ask)).await;
                Answers::of(self.target, addresses.into_iter().zip(results).collect())
            }
            Err(problem) => Answers {
                servers: Vec::new(),
                problems: vec![problem],
                unreached: Vec::new(),
                is_refused: false,
            },
        }
    }

    async fn resolve(self) -> Result<Vec<SocketAddr>, Problem> {
        let Endpoint { host, port } = &self.target.endpoint;
        let Ok(Ok(found)) = timeout(self.timeout, lookup_host((host.as_str(), *port))).await else {
            return Err(self.unresolved());
        };
        let mut addresses: Vec<_> = found.collect();
        addresses.sort();
        addresses.dedup();
        match addresses.len() {
            0 => Err(self.unresolved()),
            1..=MAX_ADDRESSES => Ok(addresses),
            count => {
                let message = format!("has {count} addresses, over the limit of {MAX_ADDRESSES}");
                let fix = "name the addresses one by one, with the name as the server name";
                Err(Problem::new(Code::Unreachable, self.target, message, fix))
            }
        }
    }

    fn unresolved(self) -> Problem {
        let message = "shows no certificate: its name cannot be resolved";
        Problem::new(Code::Unreachable, self.target, message, "check the name, and DNS")
    }

    fn first_problem(self, problems: Vec<Problem>) -> Problem {
        problems.into_iter().next().unwrap_or_else(|| self.unresolved())
    }

    /// A server refuses a type of key that it does not have, so only the first handshake can fail.
    async fn ask_for_each_key_type(self, address: SocketAddr) -> Result<Vec<Answer>, ProbeFailure> {
        let first = self.ask(address, None).await?;
        let first_type = KeyType::of(&first.chain.leaf);
        let is_legacy = first.is_legacy;
        let first_leaf = first.chain.leaf.clone();
        let mut answers = vec![first];
        for key_type in [KeyType::Ecdsa, KeyType::Rsa] {
            if first_type != Some(key_type)
                && let Ok(answer) = self.ask(address, Some(KeyRestriction { key_type, is_legacy })).await
                && KeyType::of(&answer.chain.leaf) == Some(key_type)
                // A server that lacks this type of key may send its default certificate instead.
                && answer.chain.leaf.shares_a_name_with(&first_leaf)
            {
                answers.push(answer);
            }
        }
        // Addresses that only prefer different types serve the same.
        answers.sort_by_key(|answer| KeyType::of(&answer.chain.leaf) == Some(KeyType::Rsa));
        Ok(answers)
    }

    /// Asks as a client would first. Only if that shows another leaf does it ask for the expected
    /// leaf's type of key, and then by one of its names, so a healthy server sees one handshake.
    async fn ask_for(
        self,
        address: SocketAddr,
        expected: &ExpectedChain,
    ) -> Result<Answer, ProbeFailure> {
        let plain = self.ask_for_type_of(address, expected).await;
        let is_settled = match &plain {
            Ok(answer) => answer.chain.leaf == expected.leaf,
            Err(failure) => !failure.connected,
        };
        match fallback_server_name(&expected.leaf, &self.target.endpoint.host) {
            Some(name) if !is_settled && self.server_name.is_none() => {
                let by_name = Probe { server_name: Some(&name), ..self };
                by_name.ask_for_type_of(address, expected).await.or(plain)
            }
            _ => plain,
        }
    }

    async fn ask_for_type_of(
        self,
        address: SocketAddr,
        expected: &ExpectedChain,
    ) -> Result<Answer, ProbeFailure> {
        let first = self.ask(address, None).await?;
        match KeyType::of(&expected.leaf) {
            Some(key_type) if Some(key_type) != KeyType::of(&first.chain.leaf) => {
                let only = KeyRestriction { key_type, is_legacy: first.is_legacy };
                Ok(self.ask(address, Some(only)).await.unwrap_or(first))
            }
            _ => Ok(first),
        }
    }

    /// Does one handshake. Without `only`, it turns to old ciphers if the server has no others.
    async fn ask(
        self,
        address: SocketAddr,
        only: Option<KeyRestriction>,
    ) -> Result<Answer, ProbeFailure> {
        let deadline = Instant::now() + self.timeout.min(MAX_TIMEOUT);
        let stream = match timeout_at(deadline, TcpStream::connect(address)).await {
            Ok(connected) => connected.map_err(|error| ProbeFailure::of(&error, false))?,
            Err(_) => return Err(ProbeFailure::timeout(self.timeout, false)),
        };
        let key_type = only.map(|only| only.key_type);
        let is_legacy = only.is_some_and(|only| only.is_legacy);
        let attempts = async {
            match self.exchange(stream, key_type, is_legacy).await {
                Err(error) if only.is_none() && legacy::may_help_with(&error) => {
                    let again = async {
                        self.exchange(TcpStream::connect(address).await?, None, true).await
                    };
                    timeout_at(deadline, again).await.ok().and_then(Result::ok).ok_or(error)
                }
                result => result,
            }
        };
        match timeout_at(deadline, attempts).await {
            Ok(result) => result.map_err(|error| ProbeFailure::of(&error, true)),
            Err(_) => Err(ProbeFailure::timeout(self.timeout, true)),
        }
    }

    async fn exchange(
        self,
        mut stream: TcpStream,
        key_type: Option<KeyType>,
        is_legacy: bool,
    ) -> io::Result<Answer> {
        stream.set_nodelay(true)?;
        if let Some(protocol) = self.target.starttls {
            protocol.negotiate(&mut stream).await?;
        }
        let server_name = self.server_name.unwrap_or(&self.target.endpoint.host);
        let chain = if is_legacy {
            legacy::read_chain(stream, server_name, key_type).await?
        } else {
            handshake::handshake_for(stream, server_name, key_type).await?
        };
        Ok(Answer { chain, is_legacy })
    }
}

/// A later handshake with a server, which accepts one type of key.
#[derive(Clone, Copy)]
struct KeyRestriction {
    key_type: KeyType,
    /// Whether the first handshake needed old ciphers.
    is_legacy: bool,
}
