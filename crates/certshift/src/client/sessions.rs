//! Resuming a client's sessions only while a full handshake would give the same result.
//!
//! A resumed session keeps the client's old identity, and does not verify the server again. So all
//! sessions are discarded when any file is reloaded, when the chain of any server expires, and
//! when they reach their lifetime.

use std::sync::{Arc, Mutex};

use certshift_files::lock;
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::client::Resumption;

use super::handshake;
use super::shared::ClientShared;
use crate::recheck::RecheckTime;

pub(crate) struct ClientSessions {
    shared: Arc<ClientShared>,
    rechecks: Vec<Arc<RecheckTime>>,
    current: Mutex<Option<Generation>>,
}

struct Generation {
    number: u64,
    recheck: Arc<RecheckTime>,
    /// The config holds the sessions. It is `None` while resumption is suspended.
    config: Option<Arc<ClientConfig>>,
}

impl ClientSessions {
    /// Each server that is accepted lowers all of `rechecks`.
    pub(super) fn new(shared: Arc<ClientShared>, rechecks: Vec<Arc<RecheckTime>>) -> Self {
        Self { shared, rechecks, current: Mutex::default() }
    }

    /// Returns a config that resumes sessions, for a handshake that begins at once. It offers no
    /// ALPN protocols.
    pub(crate) fn config(&self) -> Option<Arc<ClientConfig>> {
        if !self.shared.resumes_sessions {
            return None;
        }
        let mut current = lock(&self.current);
        let (number, now) = (self.shared.sources.generation(), Timestamp::now());
        current.take_if(|it| it.number != number || it.recheck.has_come(now));
        current.get_or_insert_with(|| self.generation(number, now)).config.clone()
    }

    /// Resumes nothing until the sessions would have been discarded anyway.
    pub(crate) fn suspend(&self) {
        if let Some(generation) = &mut *lock(&self.current) {
            generation.config = None;
        }
    }

    fn generation(&self, number: u64, now: Timestamp) -> Generation {
        let recheck = Arc::new(RecheckTime::for_session(now));
        let rechecks = self.rechecks.iter().chain([&recheck]).cloned().collect();
        let mut config = handshake::config(&self.shared, Vec::new(), rechecks);
        config.resumption = Resumption::default();
        Generation { number, recheck, config: Some(Arc::new(config)) }
    }
}
