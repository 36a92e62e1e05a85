//! The rustls config for one accepted connection. Unlike a long-lived config, it can send the
//! client the names of the trusted CAs, and can resume a session.

use std::sync::{Arc, Mutex};

use certshift_files::lock;
use jiff::Timestamp;
use rustls::{DistinguishedName, ServerConfig};

use super::handshake::ConfigInputs;
use super::sessions::SessionStore;
use crate::recheck::RecheckTime;

/// More CA names than this would make every handshake too large.
const MAX_HINTS: usize = 32;

/// Makes each connection's config from the parts that last for one generation of the files.
#[derive(Default)]
pub(super) struct ConnectionConfigs(Mutex<Option<Generation>>);

#[derive(Clone)]
struct Generation {
    number: u64,
    hints: Arc<[DistinguishedName]>,
    sessions: Option<Arc<SessionStore>>,
}

impl ConnectionConfigs {
    pub(super) fn next(&self, inputs: ConfigInputs<'_>) -> Arc<ServerConfig> {
        let Generation { hints, sessions, .. } = self.current(inputs);
        let recheck = Arc::new(RecheckTime::for_session(Timestamp::now()));
        let mut config = inputs.config(hints, Some(recheck.clone()));
        if let Some(sessions) = sessions {
            sessions.serve(&mut config, recheck);
        }
        Arc::new(config)
    }

    fn current(&self, inputs: ConfigInputs<'_>) -> Generation {
        let mut latest = lock(&self.0);
        let number = inputs.sources.generation();
        latest.take_if(|generation| generation.number != number);
        latest.get_or_insert_with(|| Generation::new(number, inputs)).clone()
    }
}

impl Generation {
    fn new(number: u64, inputs: ConfigInputs<'_>) -> Self {
        let ConfigInputs { sources, policy, .. } = inputs;
        let roots = sources.trust.as_ref().map(|trust| trust.get().trust.store(Timestamp::now()));
        let hints = roots.filter(|roots| roots.len() <= MAX_HINTS).map(|roots| roots.subjects());
        let sessions = policy.resumes_sessions.then(|| SessionStore::new(sources.clone(), number));
        Self { number, hints: hints.unwrap_or_default().into(), sessions: sessions.flatten() }
    }
}
