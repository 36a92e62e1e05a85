//! Resuming a server's sessions only while a full handshake would give the same verdict.
//!
//! rustls does not verify a client again when it resumes. The verdict depends on the allowed names,
//! the files and the time. So sessions belong to one server and one generation of its files, and
//! each carries the time at which its client's chain may stop being valid.
//!
//! An outdated session is declined before rustls sees it. The client then makes a full handshake on
//! the same connection, and gets in if it has a good certificate by now.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::{ProducesTickets, ServerSessionMemoryCache, StoresServerSessions};
use zeroize::Zeroizing;

use crate::recheck::RecheckTime;
use crate::sources::Sources;

/// How many sessions are kept for TLS 1.2 clients that take no ticket.
const MAX_STORED_SESSIONS: usize = 1024;
/// A session holds the client's chain, and a client sends its ticket back with each hello.
const MAX_SESSION_BYTES: usize = 8 * 1024;

/// The ticket keys and the stored sessions of one generation. They exist only in memory.
pub(super) struct SessionStore {
    sources: Arc<Sources>,
    generation: u64,
    tickets: Arc<dyn ProducesTickets>,
    by_id: Arc<ServerSessionMemoryCache>,
}

impl SessionStore {
    /// Returns `None` if the system gives no randomness for the keys.
    pub(super) fn new(sources: Arc<Sources>, generation: u64) -> Option<Arc<Self>> {
        let by_id = ServerSessionMemoryCache::new(MAX_STORED_SESSIONS);
        Some(Arc::new(Self { sources, generation, tickets: Ticketer::new().ok()?, by_id }))
    }

    /// Turns resumption on in the config of one connection, whose verifier lowers `recheck`.
    pub(super) fn serve(self: Arc<Self>, config: &mut ServerConfig, recheck: Arc<RecheckTime>) {
        let sessions = Arc::new(ConnectionSessions { store: self, recheck });
        config.session_storage = sessions.clone();
        config.ticketer = sessions;
        config.send_tls13_tickets = 1;
    }
}

/// One connection's access to the store.
struct ConnectionSessions {
    store: Arc<SessionStore>,
    recheck: Arc<RecheckTime>,
}

impl ConnectionSessions {
    /// Appends the recheck time to the session that rustls encoded.
    fn with_recheck_time(&self, session: &[u8]) -> Option<Vec<u8>> {
        let recheck = self.recheck.second().to_be_bytes();
        (session.len() <= MAX_SESSION_BYTES).then(|| [session, &recheck].concat())
    }

    /// Returns the session if it may be resumed. Its recheck time passes on to the tickets that
    /// this connection gets, so that resuming never prolongs a session.
    fn admit(&self, mut stored: Vec<u8>) -> Option<Vec<u8>> {
        let (session, recheck) = stored.split_last_chunk()?;
        let (length, recheck) = (session.len(), i64::from_be_bytes(*recheck));
        // The files may have changed while the client delayed its hello.
        if self.store.sources.generation() != self.store.generation
            || Timestamp::now().as_second() >= recheck
        {
            return None;
        }
        self.recheck.lower_to(recheck);
        stored.truncate(length);
        Some(stored)
    }
}

impl ProducesTickets for ConnectionSessions {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        (self.recheck.second() - Timestamp::now().as_second()).try_into().unwrap_or(0)
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.store.tickets.encrypt(&Zeroizing::new(self.with_recheck_time(session)?))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.admit(self.store.tickets.decrypt(ticket)?)
    }
}

impl StoresServerSessions for ConnectionSessions {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.with_recheck_time(&session).is_some_and(|stored| self.store.by_id.put(id, stored))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.admit(self.store.by_id.get(id)?)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.admit(self.store.by_id.take(id)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

impl fmt::Debug for ConnectionSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("certshift::ServerTls")
    }
}
