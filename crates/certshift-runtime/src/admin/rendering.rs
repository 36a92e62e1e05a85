//! Rendering large reports within bounds, however many clients ask and however slowly they read.
//!
//! One report is rendered at a time, and not on the threads that answer probes and relay traffic.
//! Clients share a body where they can, but none gets one that was begun before its request.

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use certshift_files::lock;
use hyper::body::Bytes;
use tokio::sync::Notify;

use super::reports::Report;
use super::source::AdminSource;

/// Past both of these limits, the clients of the oldest bodies are disconnected.
const MAX_BODIES: usize = 3;
const MAX_BYTES: usize = 16 * 1024 * 1024;

pub(super) struct Renderer {
    pub(super) sources: Arc<[Arc<dyn AdminSource>]>,
    /// The bodies that are being sent, newest first. The lock is held while one is rendered.
    sending: Arc<tokio::sync::Mutex<Vec<RenderedReport>>>,
}

struct RenderedReport {
    report: Report,
    began: Instant,
    body: Weak<Body>,
}

struct Body {
    text: Box<str>,
    /// Each of these closes a connection that is sending this body.
    clients: Mutex<Vec<Weak<Notify>>>,
}

/// Keeps a body alive for as long as hyper holds its bytes.
struct BodyBytes(Arc<Body>);

impl Renderer {
    pub(super) fn new(sources: Vec<Arc<dyn AdminSource>>) -> Self {
        Self { sources: sources.into(), sending: Arc::default() }
    }

    /// `close` is notified if the client must make room for newer ones. This returns `None` only if
    /// rendering panicked.
    pub(super) async fn render(&self, report: Report, close: &Arc<Notify>) -> Option<Bytes> {
        let (asked, sources, close) = (Instant::now(), self.sources.clone(), Arc::downgrade(close));
        let mut sending = self.sending.clone().lock_owned().await;
        // The lock moves along, so that it is held to the end even if this client is gone by then.
        let render = move || {
            let fresh = sending.iter().find(|it| it.report == report && it.began > asked);
            let body = fresh.and_then(|it| it.body.upgrade()).unwrap_or_else(|| {
                let began = Instant::now();
                let body = take_equal(&mut sending, report.render(&sources));
                sending.insert(0, RenderedReport { report, began, body: Arc::downgrade(&body) });
                disconnect_oldest(&mut sending);
                body
            });
            let mut clients = lock(&body.clients);
            clients.retain(|client| client.strong_count() > 0);
            clients.push(close);
            Bytes::from_owner(BodyBytes(body.clone()))
        };
        tokio::task::spawn_blocking(render).await.ok()
    }
}

/// Takes the body that has this text out of `sending`, or else makes a new one.
fn take_equal(sending: &mut Vec<RenderedReport>, text: String) -> Arc<Body> {
    let is_equal =
        |it: &mut RenderedReport| it.body.upgrade().is_some_and(|body| *body.text == text);
    let equal = sending.extract_if(.., is_equal).next().and_then(|it| it.body.upgrade());
    equal.unwrap_or_else(|| Arc::new(Body { text: text.into(), clients: Mutex::default() }))
}

fn disconnect_oldest(sending: &mut Vec<RenderedReport>) {
    let (mut bodies, mut bytes) = (0, 0);
    sending.retain(|rendered| {
        let Some(body) = rendered.body.upgrade() else { return false };
        (bodies, bytes) = (bodies + 1, bytes + body.text.len());
        let has_room = bodies <= MAX_BODIES || bytes <= MAX_BYTES;
        if !has_room {
            lock(&body.clients).iter().filter_map(Weak::upgrade).for_each(|it| it.notify_one());
        }
        has_room
    });
}

impl AsRef<[u8]> for BodyBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.text.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use serde_json::{Map, Value};

    use super::*;
    use crate::Metrics;

    /// A status of 5 MiB that differs each time.
    #[derive(Default)]
    struct ChangingStatus(AtomicUsize);

    impl AdminSource for ChangingStatus {
        fn status(&self, status: &mut Map<String, Value>) {
            status.insert("count".into(), self.0.fetch_add(1, SeqCst).into());
            status.insert("padding".into(), "x".repeat(5 << 20).into());
        }

        fn metrics(&self, _: &mut Metrics) {}
    }

    #[tokio::test]
    async fn clients_that_wait_together_share_a_body_and_a_later_one_gets_its_own() {
        let source = Arc::new(ChangingStatus::default());
        let (renderer, close) = (Renderer::new(vec![source.clone()]), Arc::default());
        let busy = renderer.sending.lock().await;
        let together = join_all((0..30).map(|_| renderer.render(Report::Status, &close)));
        let (bodies, ()) = tokio::join!(biased; together, async { drop(busy) });
        assert_eq!(source.0.load(SeqCst), 1);
        assert_ne!(renderer.render(Report::Status, &close).await, bodies[0]);
    }

    #[tokio::test]
    async fn only_the_newest_bodies_are_held_for_clients_that_do_not_read() {
        let renderer = Renderer::new(vec![Arc::new(ChangingStatus::default())]);
        let clients = [(); 5].map(|()| Arc::<Notify>::default());
        let mut unread = Vec::new();
        for close in &clients {
            unread.push(renderer.render(Report::Status, close).await);
        }
        let closed = clients.map(|close| close.notified().now_or_never().is_some());
        assert_eq!(closed, [true, true, false, false, false]);
    }
}
