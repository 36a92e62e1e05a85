use std::sync::mpsc;
use std::time::Duration;

use certshift::{
    ClientTls, ClientTlsBuilder, Peer, Secret, SecretText, ServerTls, ServerTlsBuilder, Status,
    WatchOptions,
};
use testkit::{Ca, Dir, Leaf, wait};

pub(crate) const NEVER: Duration = Duration::from_secs(3600);

/// Only an event that says "finished" can bring a change in.
pub(crate) fn events_only() -> WatchOptions {
    WatchOptions::default().poll_interval(NEVER).quiet_time(NEVER)
}

pub(crate) fn brisk() -> WatchOptions {
    WatchOptions::default()
        .poll_interval(Duration::from_millis(20))
        .quiet_time(Duration::from_millis(30))
}

/// A server on the folder `server`, without client authentication.
pub(crate) fn server(dir: &Dir) -> ServerTlsBuilder {
    ServerTls::builder()
        .identity(dir.join("server/tls.crt"), dir.join("server/tls.key"))
        .options(brisk())
}

pub(crate) fn mutual_server(dir: &Dir) -> ServerTlsBuilder {
    server(dir).client_roots(dir.join("server/ca.crt"))
}

pub(crate) fn client(dir: &Dir) -> ClientTlsBuilder {
    let builder =
        ClientTls::builder().identity(dir.join("client/tls.crt"), dir.join("client/tls.key"));
    builder.roots(dir.join("client/ca.crt")).options(brisk()).jitter(Duration::from_millis(20))
}

/// A CA, with a leaf in each of the folders `server` and `client`.
pub(crate) fn two_sides() -> (Dir, Ca) {
    let (dir, ca) = (Dir::new(), Ca::new("first"));
    dir.mount("server", &ca.leaf("server"), &[&ca]);
    dir.mount("client", &ca.leaf("client"), &[&ca]);
    (dir, ca)
}

pub(crate) fn holds(status: &Status, leaf: &Leaf) -> bool {
    status.certificates().first().is_some_and(|loaded| loaded.der() == &*leaf.der)
}

pub(crate) fn common_names(status: &Status) -> Vec<&str> {
    status.certificates().iter().filter_map(|certificate| certificate.common_name()).collect()
}

pub(crate) fn codes(status: &Status) -> Vec<&'static str> {
    status.problems().iter().map(certshift::Error::code).collect()
}

/// Shows that the watcher has dealt with all earlier events, since it takes them in order.
pub(crate) struct Barrier(Dir, Secret<SecretText>);

impl Barrier {
    pub(crate) fn new() -> Self {
        let dir = Dir::new();
        let secret = Secret::text(dir.write("mark", "x")).options(events_only()).watch().unwrap();
        Self(dir, secret)
    }

    pub(crate) fn pass(&self) {
        let next = format!("{}x", self.1.get().expose());
        self.0.write("mark", &next);
        wait::until("the watcher has caught up", || self.1.get().expose() == next);
    }
}

/// Serves an echo on the runtime, and returns the address.
pub(crate) async fn echo(tls: &ServerTls) -> String {
    echo_showing_peers(tls).await.0
}

/// Also returns the peer of each connection that is accepted.
pub(crate) async fn echo_showing_peers(tls: &ServerTls) -> (String, mpsc::Receiver<Peer>) {
    let mut listener = tls.listen("127.0.0.1:0").await.unwrap();
    let (address, (sender, peers)) = (listener.local_addr().unwrap().to_string(), mpsc::channel());
    tokio::spawn(async move {
        loop {
            let stream = listener.accept().await;
            let _ = sender.send(stream.peer().clone());
            let (mut from, mut to) = tokio::io::split(stream);
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    (address, peers)
}
