//! The address families that a listener covers.

use testkit::{Dir, Process, net, wait};

use crate::support::shell_command;

#[test]
fn the_ipv6_wildcard_covers_both_families_and_an_empty_host_only_ipv4() {
    // The first socket that this command makes is its listener.
    let without_ipv6 =
        "strace -D -f -o /dev/null -e trace=socket -e inject=socket:error=EAFNOSUPPORT:when=1";
    for (host, wrapper, expected) in
        [("[::]", "", [true, true]), ("", "", [true, false]), ("[::]", without_ipv6, [true, false])]
    {
        let (dir, address) = (Dir::new(), net::free_address());
        let port = address.rsplit(':').next().unwrap();
        dir.write("ca.crt", testkit::Ca::new("root").pem());
        let script = format!("exec {wrapper} $CERTSHIFT check ca.crt --admin '{host}:{port}'");
        let _exporter = Process::start(&mut shell_command(&dir, &script));
        wait::until("it listens", || net::connect(&address).is_ok());
        let answers = ["127.0.0.1", "[::1]"]
            .map(|it| net::http("GET", &format!("{it}:{port}"), "/healthz").is_ok());
        assert_eq!(answers, expected, "{host} {wrapper}");
    }
}
