//! Remembering the chains that one `Trust` has accepted, so that a peer that comes back costs no
//! signature check for its chain. Each handshake still proves that the peer holds the leaf's key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;

use crate::{Fingerprint, Usage};

const MAX_CHAINS: usize = 1024;

/// For each chain, the time in which it is known to be accepted.
#[derive(Debug, Default)]
pub(super) struct AcceptedChains(Mutex<BTreeMap<ChainId, Range<Timestamp>>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChainId(Usage, Fingerprint);

impl ChainId {
    pub(super) fn of<'a>(
        usage: Usage,
        chain: impl Iterator<Item = &'a CertificateDer<'a>>,
    ) -> Self {
        // Each certificate is hashed alone, so that no other split of the same bytes matches.
        let digests = chain.flat_map(|der| *Fingerprint::of(der).as_bytes());
        Self(usage, Fingerprint::of(&digests.collect::<Vec<_>>()))
    }
}

impl AcceptedChains {
    pub(super) fn holds(&self, chain: &ChainId, now: Timestamp) -> bool {
        self.lock().get(chain).is_some_and(|span| span.contains(&now))
    }

    pub(super) fn insert(&self, chain: ChainId, span: Range<Timestamp>) {
        let mut chains = self.lock();
        if chains.len() >= MAX_CHAINS {
            chains.clear();
        }
        chains.insert(chain, span);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ChainId, Range<Timestamp>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
