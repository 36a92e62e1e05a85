//! Moving a connection pool to new files.
//!
//! No HTTP client lets its connections be retired one by one, but all of them finish what is in
//! flight when they are dropped. So a pool is replaced whole, at the first request that finds it
//! outdated.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_files::{Live, lock};
use jiff::Timestamp;

use super::tls::ClientTls;
use crate::recheck::RecheckTime;
use crate::sources::protocol_names;

type Build<C, E> = Box<dyn Fn(ClientTls) -> Result<C, E> + Send + Sync>;

pub(crate) struct Pool<C, E> {
    tls: ClientTls,
    build: Build<C, E>,
    current: Mutex<Option<Generation<C>>>,
}

struct Generation<C> {
    client: C,
    identity: Option<u64>,
    trust: Option<u64>,
    /// The earliest expiry among the certificates of this client's servers.
    first_expiry: Arc<RecheckTime>,
    /// How long this client keeps an old identity: a random part of the jitter.
    delay: Duration,
}

impl<C: Clone, E> Pool<C, E> {
    /// The clients offer `alpn`, unless the user chose protocols.
    pub(crate) fn new(
        tls: &ClientTls,
        alpn: &[&str],
        build: impl Fn(ClientTls) -> Result<C, E> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let tls = if tls.config.alpn_protocols.is_empty() {
            tls.with_alpn(protocol_names(alpn))
        } else {
            tls.clone()
        };
        Arc::new(Self { tls, build: Box::new(build), current: Mutex::new(None) })
    }

    pub(crate) fn client(&self) -> Result<C, E> {
        let shared = &self.tls.shared;
        let identity = shared.sources.identities.first().map(Live::current);
        let trust = shared.sources.trust.as_ref().map(|trust| trust.current().generation);
        let is_current = |pool: &&Generation<C>| {
            // A pool that is two identities behind moves at once. Otherwise frequent reloads could
            // prolong the delay for ever.
            let may_stay = identity.as_ref().zip(pool.identity).is_none_or(|(newest, own)| {
                newest.generation == own
                    || (newest.generation == own + 1 && newest.since.elapsed() < pool.delay)
            });
            may_stay && pool.trust == trust && !pool.first_expiry.has_come(Timestamp::now())
        };

        let mut current = lock(&self.current);
        if let Some(pool) = current.as_ref().filter(is_current) {
            return Ok(pool.client.clone());
        }
        let first_expiry = Arc::new(RecheckTime::never());
        let tls = ClientTls::new(
            shared.clone(),
            self.tls.config.alpn_protocols.clone(),
            vec![first_expiry.clone()],
        );
        let client = (self.build)(tls)?;
        let identity = identity.map(|identity| identity.generation);
        *current = Some(Generation {
            client: client.clone(),
            identity,
            trust,
            first_expiry,
            delay: random_part_of(shared.jitter),
        });
        Ok(client)
    }
}

fn random_part_of(jitter: Duration) -> Duration {
    let mut random = [0; 2];
    // Without randomness the pool just moves at once.
    let _ = aws_lc_rs::rand::fill(&mut random);
    jitter / u32::from(u16::MAX) * u32::from(u16::from_ne_bytes(random))
}
