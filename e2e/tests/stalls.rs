//! `/healthz` fails while a loop hangs on its files, and only then.

use testkit::{Ca, Dir, Process, certshift, net, wait};

use crate::support::shell_command;

struct Daemon {
    process: Process,
    admin: String,
}

impl Daemon {
    fn start(dir: &Dir, arguments: &str) -> Self {
        let admin = net::free_address();
        let process = Process::start(&mut certshift(dir, &format!("{arguments} --admin {admin}")));
        wait::until("it is ready", || net::status(&admin)["ready"] == true);
        Self { process, admin }
    }

    /// Until the result is dropped, opening `file` does not return, as on a dead NFS mount.
    fn hang_on(&self, dir: &Dir, file: &str) -> Process {
        let script = format!(
            "exec strace -f -o /dev/null -P {} -e trace=openat -e inject=openat:delay_enter=600s -p {}",
            dir.join(file).display(),
            self.process.id()
        );
        Process::start(&mut shell_command(dir, &script))
    }

    fn health(&self) -> (u16, String) {
        net::http("GET", &self.admin, "/healthz").unwrap()
    }
}

#[test]
fn a_hanging_file_fails_the_health_check_until_it_answers_again() {
    let dir = Dir::new();
    dir.write("run.toml", "[[certificate]]\ndir = \"web\"\nnames = [\"localhost\"]\n");
    dir.write("web.pem", Ca::new("root").leaf("web").combined());
    let proxy =
        || format!("proxy --listen {} --upstream 127.0.0.1:1 --cert web.pem", net::free_address());
    let idle = [&proxy(), "watch --cert web.pem --exec true", "check web.pem --interval 1h"];
    let idle = idle.map(|arguments| Daemon::start(&dir, arguments));
    let hung = [
        (Daemon::start(&dir, "run run.toml"), "state/state.json", "the main loop"),
        (Daemon::start(&dir, &proxy()), "web.pem", "the watcher of"),
    ];

    let tracers = hung.each_ref().map(|(daemon, file, _)| daemon.hang_on(&dir, file));
    for (daemon, _, name) in &hung {
        wait::until("it is unhealthy", || daemon.health().0 == 503);
        assert!(daemon.health().1.starts_with(name), "{:?}", daemon.health());
        assert_eq!(net::metric(&daemon.admin, "certshift_problems", "stalled"), Some(1));
    }
    assert_eq!(idle.each_ref().map(|daemon| daemon.health().0), [200; 3]);

    drop(tracers);
    hung.iter().for_each(|(daemon, ..)| wait::until("it is healthy", || daemon.health().0 == 200));
}
