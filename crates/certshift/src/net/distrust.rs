//! Noticing that the peer of an open connection is no longer trusted.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::Context;
use std::time::Duration;

use certshift_core::{Trust, Usage, duration};
use certshift_files::{Live, TrustFiles};
use jiff::Timestamp;
use rustls::pki_types::UnixTime;
use tokio::time::Instant;

use super::Peer;
use crate::sources::Sources;

/// Timers do not follow the wall clock, so a long wait is taken in steps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The trust, and its generation, under which a peer was accepted.
#[derive(Clone)]
pub(super) struct Admission {
    trust: Live<TrustFiles>,
    usage: Usage,
    generation: u64,
    time: Timestamp,
}

impl Admission {
    /// Call this before the handshake, so that a change during the handshake is not missed.
    pub(super) fn before_handshake(sources: &Sources, usage: Usage) -> Option<Self> {
        let trust = sources.trust.clone()?;
        Some(Self { generation: trust.current().generation, trust, usage, time: Timestamp::now() })
    }
}

/// Completes when the peer's CA is removed, or its certificate is revoked or expires.
pub(super) async fn untrusted(admission: Option<Admission>, peer: Peer) {
    let (Some(Admission { trust, usage, mut generation, time }), [leaf, intermediates @ ..]) =
        (admission, peer.der_chain())
    else {
        return std::future::pending().await;
    };
    let mut generations = trust.handle().generations();
    let next_check = |trust: &Trust, now| {
        let until = trust.verdict_holds_until(peer.der_chain(), now);
        until.unwrap_or_else(|| duration::after(now, LONGEST_SLEEP))
    };
    let mut expiry = next_check(&trust.get().trust, time);
    loop {
        let (current, now) = (trust.current(), Timestamp::now());
        if current.generation != generation || now >= expiry {
            if current.value.trust.verify(usage, leaf, intermediates, UnixTime::now()).is_err() {
                return;
            }
            (generation, expiry) = (current.generation, next_check(&current.value.trust, now));
        }
        drop(current);
        let _ = tokio::time::timeout(
            duration::between(now, expiry).min(LONGEST_SLEEP),
            generations.changed(),
        )
        .await;
    }
}

/// Fails one direction of a stream once the grace time has passed since its peer lost trust or its
/// server began to stop.
pub(super) struct Cutoff(Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>);

impl Cutoff {
    /// Returns one cutoff for reading and one for writing, because separate tasks may poll the two
    /// directions.
    pub(super) fn pair<F: Future<Output = ()> + Send + Sync + 'static>(
        trigger: impl Fn() -> F,
        grace: Duration,
    ) -> [Self; 2] {
        let noticed = Arc::new(OnceLock::new());
        [(); 2].map(|()| {
            let (trigger, noticed) = (trigger(), noticed.clone());
            Self(Some(Box::pin(async move {
                trigger.await;
                tokio::time::sleep_until(*noticed.get_or_init(Instant::now) + grace).await;
            })))
        })
    }

    pub(super) fn check(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.0.take_if(|wait| wait.as_mut().poll(cx).is_ready());
        match self.0 {
            Some(_) => Ok(()),
            None => Err(io::Error::new(
                io::ErrorKind::ConnectionAborted,
                "the peer's certificate is no longer trusted",
            )),
        }
    }
}
