//! Socket options, and the limit on open files.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// Turns on `TCP_NODELAY`, and keep-alives so that a peer that vanished stops counting towards the
/// connection limit. These calls fail only if the connection is already gone.
pub(super) fn set_socket_options(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
}

/// Raises the soft limit on open files, which is often only 1024, to fit `connections` as far as
/// the hard limit allows.
pub(super) fn raise_open_file_limit(connections: usize) {
    const HANDSHAKES_AND_FILES: u64 = 8192;
    let wanted = (connections as u64).saturating_mul(2).saturating_add(HANDSHAKES_AND_FILES);
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(wanted.min(hard)), hard);
    }
}
