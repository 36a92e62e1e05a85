//! What the handshakes with one Pod show about its leaf.

use std::collections::BTreeMap;

use certshift_core::gate::{Phase, Seen};
use certshift_core::{Certificate, Fingerprint, duration};
use certshift_runtime::probe::{Difference, ExpectedChain, ServedChain};
use jiff::Timestamp;

use super::facts::PortAnswer;
use super::inputs::TrustState;
use super::ports::PortUse;
use crate::x509::server_path;

/// The CA of the leaf that a Pod serves. `Unused` means that the Pod has no known port.
pub(super) type ServedIssuer = Seen<Option<Fingerprint>>;

/// In `Steady`, any chain but the Secret's is stale. In a rotation, an earlier leaf will do as long
/// as it works.
pub(super) struct ChainJudge<'a> {
    trust: &'a TrustState,
    /// The Secret's chain, and what a Pod that serves just that shows.
    stored: Option<(ExpectedChain, ServedIssuer)>,
    stored_leaf: Option<&'a Certificate>,
    now: Timestamp,
}

impl<'a> ChainJudge<'a> {
    pub(super) fn new(trust: &'a TrustState, stored: &'a [Certificate], now: Timestamp) -> Self {
        let expected = stored.first().map(|leaf| ExpectedChain::new(leaf, stored));
        Self {
            trust,
            stored: expected.map(|expected| (expected, issuer_of(trust, stored))),
            stored_leaf: stored.first(),
            now,
        }
    }

    /// Returns the worst that any port shows.
    pub(super) fn worst<'p>(
        &self,
        answers: impl Iterator<Item = (u16, &'p PortAnswer)>,
        ports: &BTreeMap<u16, PortUse>,
    ) -> ServedIssuer {
        let badness = |seen: &ServedIssuer| match seen {
            Seen::Unused => 0,
            Seen::Is(issuer) if *issuer == self.trust.record.issuer => 1,
            Seen::Unknown(_) => 2,
            Seen::Is(_) => 3,
            Seen::Failed(_) => 4,
        };
        let judge = |(port, answer): (u16, &PortAnswer)| match answer {
            PortAnswer::Served(served) => self.judge(served, ports.get(&port)),
            PortAnswer::Silent { why, .. } => Seen::Unknown(format!("at port {port} {why}")),
        };
        answers.map(judge).max_by_key(badness).unwrap_or(Seen::Unused)
    }

    fn judge(&self, served: &ServedChain, port: Option<&PortUse>) -> ServedIssuer {
        let is_steady = self.trust.phase() == Phase::Steady;
        if let Some((expected, seen)) = &self.stored {
            match expected.difference(served) {
                None => return seen.clone(),
                Some(Difference::Leaf { .. }) => {}
                Some(difference) if is_steady => {
                    return Seen::Failed(difference.describe("the Secret"));
                }
                Some(_) => {}
            }
        }
        if is_steady {
            let end = served.leaf.validity().not_after;
            return Seen::Failed(format!(
                "serves another leaf than the Secret's, which expires at {end:.0}"
            ));
        }
        let chain = [std::slice::from_ref(&served.leaf), &served.others].concat();
        let issuer = issuer_of(self.trust, &chain);
        self.fault_of(&served.leaf, &issuer, port).map_or(issuer, Seen::Failed)
    }

    /// Why `leaf` cannot stand in for the Secret's. Reloading cures each of these, so they may hold
    /// any phase.
    fn fault_of(
        &self,
        leaf: &Certificate,
        issuer: &ServedIssuer,
        port: Option<&PortUse>,
    ) -> Option<String> {
        let (stored, validity) = (self.stored_leaf.filter(|it| *it != leaf)?, leaf.validity());
        let name = port.map(|port| port.server_name.as_str());
        let why = if duration::between(self.now, validity.not_after) <= validity.lifetime() / 10 {
            format!("expires at {:.0}", validity.not_after)
        } else if let Some(name) = name.filter(|it| stored.is_for_host(it) && !leaf.is_for_host(it))
        {
            format!("lacks the name {name}")
        } else if *issuer == Seen::Is(None) && self.trust.phase() == Phase::Trusting {
            "is from no trusted CA".to_owned()
        } else {
            return None;
        };
        Some(format!("serves another leaf than the Secret's, which {why}"))
    }
}

fn issuer_of(trust: &TrustState, chain: &[Certificate]) -> ServedIssuer {
    // The expected CA is tried first, since a CA that was renewed with the same key verifies the
    // same leaves as its predecessor.
    let expected =
        trust.authorities.iter().filter(|ca| Some(ca.fingerprint()) == trust.record.issuer);
    let path = server_path(chain, expected.chain(&trust.authorities));
    match path.as_ref().and_then(|path| path.fault.as_ref()) {
        // A rotation may be what replaces a faulty chain, so that must not hold its first phase.
        Some(fault) if !fault.is_ignored_by_go() && trust.phase() != Phase::Trusting => {
            Seen::Failed(format!("serves a chain that clients refuse: {fault}"))
        }
        _ => Seen::Is(path.map(|path| path.top().fingerprint())),
    }
}
