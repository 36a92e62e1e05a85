use std::process::Command;

use testkit::{Dir, Process, Writer, net, output, wait};

struct Setup {
    worker: Process,
    _redis: Process,
    dir: Dir,
    port: String,
}

impl Setup {
    fn start() -> Self {
        let (dir, address) = (Dir::new(), net::free_address());
        let port = address.rsplit(':').next().unwrap().to_owned();
        let arguments =
            format!("--bind 127.0.0.1 --port {port} --user worker0 on >password0 ~* +@all");
        let redis = Process::start(
            Command::new("redis-server")
                .args(arguments.split(' '))
                .args(["--save", ""])
                .current_dir(dir.path()),
        );
        redis.wait_for("Ready to accept connections");
        store(&dir, "worker0", "password0");
        let worker = Process::start(
            Command::new(Process::built("examples/redis-worker"))
                .arg(format!("redis://{address}"))
                .arg(dir.join("secret")),
        );
        let setup = Self { worker, _redis: redis, dir, port };
        setup.wait_for_work();
        setup
    }

    fn redis(&self, command: &str) -> String {
        output(
            Command::new("redis-cli")
                .args(["-h", "127.0.0.1", "-p", &self.port])
                .args(command.split(' ')),
        )
        .expect(0)
        .stdout
    }

    fn wait_for_work(&self) {
        let jobs = || self.redis("GET jobs").trim().parse().unwrap_or(0u64);
        let goal = jobs() + 20;
        wait::until("more jobs are done", || jobs() >= goal);
    }

    /// The id of the connection that is logged in as `user`.
    fn connection_of(&self, user: &str) -> Option<String> {
        let clients = self.redis("CLIENT LIST");
        Some(
            clients
                .lines()
                .find(|line| line.contains(&format!(" user={user} ")))?
                .split(' ')
                .next()?
                .to_owned(),
        )
    }

    fn logins(&self) -> String {
        self.redis("INFO commandstats")
            .lines()
            .find(|line| line.starts_with("cmdstat_auth:"))
            .unwrap()
            .to_owned()
    }
}

fn store(dir: &Dir, user: &str, password: &str) {
    Writer::Kubelet.write(&dir.join("secret"), &[("username", user), ("password", password)]);
}

#[test]
fn no_command_fails_when_old_and_new_overlap() {
    let setup = Setup::start();
    let connection = setup.connection_of("worker0").unwrap();
    for round in 1..=3 {
        let logins = setup.logins();
        setup.redis(&format!("ACL SETUSER worker0 >password{round}"));
        store(&setup.dir, "worker0", &format!("password{round}"));
        wait::until("it has logged in again", || setup.logins() != logins);
        setup.redis(&format!("ACL SETUSER worker0 <password{}", round - 1));
        setup.wait_for_work();
    }
    // Redis lets a connection outlive its password but not its user, so this is the harder case.
    for round in 1..=3 {
        let user = format!("worker{round}");
        setup.redis(&format!("ACL SETUSER {user} on >secret{round} ~* +@all"));
        store(&setup.dir, &user, &format!("secret{round}"));
        assert_eq!(
            wait::for_value("it has changed its user", || setup.connection_of(&user)),
            connection
        );
        setup.redis(&format!("ACL DELUSER worker{}", round - 1));
        setup.wait_for_work();
    }
    assert!(setup.logins().ends_with("failed_calls=0"), "{}", setup.logins());
    assert!(setup.worker.count("failed") == 0 && setup.worker.count("password1") == 0);
}

#[test]
fn the_worker_recovers_by_itself_whichever_side_changes_first() {
    let setup = Setup::start();
    for round in 1..=3 {
        let change_redis =
            || setup.redis(&format!("ACL SETUSER worker0 resetpass >password{round}"));
        let change_secret = || store(&setup.dir, "worker0", &format!("password{round}"));
        let (reloads, refusals) = (setup.worker.count("loaded"), setup.worker.count("failed: "));
        if round == 2 {
            change_secret();
            setup.worker.wait_for_nth("loaded", reloads + 1);
        } else {
            change_redis();
        }
        setup.redis("CLIENT KILL USER worker0");
        setup.worker.wait_for_nth("failed: ", refusals + 2);
        if round == 2 {
            drop(change_redis())
        } else {
            change_secret()
        }
        setup.wait_for_work();
    }
}
