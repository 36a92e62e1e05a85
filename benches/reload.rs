//! From the first write of new files to the end of the first handshake that shows them, for each
//! kind of writer: the library beside the reloader of a real kube-apiserver.

use std::path::Path;
use std::time::{Duration, Instant};

use certshift::ServerTls;
use testkit::kube::{ApiServer, enter_network};
use testkit::{Ca, Dir, Leaf, Writer, net};

const ROUNDS: usize = 40;
/// The API server's own fallback is a poll every minute, which is not waited for.
const LIMIT: Duration = Duration::from_secs(5);

pub(crate) fn run() {
    enter_network();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    println!("{:18}{:34}kube-apiserver", "median, worst", "certshift");
    for writer in Writer::ALL {
        let (dir, ca) = (Dir::new(), Ca::new("bench"));
        let [ours, theirs] = ["ours", "theirs"].map(|name| dir.join(name));
        for folder in [&ours, &theirs] {
            write(writer, folder, &ca.leaf("web"));
        }
        let tls = ServerTls::builder()
            .identity(ours.join("tls.crt"), ours.join("tls.key"))
            .watch()
            .unwrap();
        let mut listener = runtime.block_on(tls.listen("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let serving = runtime.spawn(async move {
            loop {
                listener.accept().await;
            }
        });
        let ours = measure(writer, &ours, &address, &ca);
        serving.abort();
        let server = ApiServer::serving(ca, &theirs);
        let theirs = measure(writer, &theirs, &server.client.address, &server.ca);
        println!("{:18}{ours:34}{theirs}", format!("{writer:?}"));
    }
}

fn write(writer: Writer, folder: &Path, leaf: &Leaf) {
    writer.write(folder, &[("tls.crt", &leaf.chain), ("tls.key", &leaf.key)]);
}

fn measure(writer: Writer, folder: &Path, address: &str, ca: &Ca) -> String {
    let mut client = net::client_config(&[ca], None);
    client.resumption = rustls::client::Resumption::disabled();
    let mut times = Vec::new();
    for round in 1..=ROUNDS {
        let leaf = ca.leaf("web");
        // Rotations are rare, so each finds the watcher at rest.
        std::thread::sleep(Duration::from_millis(300));
        let start = Instant::now();
        write(writer, folder, &leaf);
        while net::served(&net::handshake(address, "localhost", &client).unwrap())[0] != leaf.der {
            if start.elapsed() > LIMIT {
                return format!("missed change {round} for {LIMIT:?}");
            }
        }
        times.push(start.elapsed());
    }
    let (median, worst) = crate::median_and_worst(times);
    format!("{median:.1?}, {worst:.1?}")
}
