use std::process::Command;

use testkit::{Ca, Dir, Leaf, Process, Writer, certshift, net, output, wait};

struct Nginx {
    process: Process,
    dir: Dir,
    ca: Ca,
    address: String,
}

impl Nginx {
    /// The watched site is not the default one, so only its name brings its certificate.
    fn start() -> Self {
        let (dir, ca, address) = (Dir::new(), Ca::new("root"), net::free_address());
        dir.write("default.pem", ca.leaf("default").combined());
        write(&dir, &ca.leaf("shop.example"));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"))
            .concat();
        dir.write(
            "nginx.conf",
            format!(
                "daemon off; pid nginx.pid; error_log stderr notice; events {{}}
                http {{ access_log off; {temporary}
                  server {{ listen {address} ssl default_server; ssl_certificate default.pem; ssl_certificate_key default.pem; }}
                  server {{ listen {address} ssl; server_name shop.example; ssl_certificate web/tls.crt; ssl_certificate_key web/tls.key; }}
                }}"
            ),
        );
        let process = Process::start(Command::new("nginx").arg("-p").arg(dir.path()).args([
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ]));
        process.wait_for("start worker process ");
        Self { process, dir, ca, address }
    }

    fn serves(&self, leaf: &Leaf) -> bool {
        let stream =
            net::handshake(&self.address, "shop.example", &net::client_config(&[&self.ca], None));
        stream.is_ok_and(|stream| net::served(&stream)[0] == leaf.der)
    }
}

fn write(dir: &Dir, leaf: &Leaf) {
    Writer::Rename.write(&dir.join("web"), &[("tls.crt", &leaf.chain), ("tls.key", &leaf.key)]);
}

#[test]
fn nginx_under_watch_serves_each_new_certificate_and_is_not_signalled_for_a_broken_pair() {
    let nginx = Nginx::start();
    let flags = format!("--signal HUP --pid-file nginx.pid --verify {}", nginx.address);
    let watch = Process::start(&mut certshift(
        &nginx.dir,
        &format!("watch --cert web/tls.crt --key web/tls.key {flags}"),
    ));
    watch.wait_for("watching");
    for round in 1..=3 {
        let (broken, next) = (nginx.ca.leaf("shop.example"), nginx.ca.leaf("shop.example"));
        let signals = watch.count("done: SIGHUP");
        write(&nginx.dir, &Leaf { key: next.key.clone(), ..broken });
        watch.wait_for_nth("[key-mismatch]", round);
        assert_eq!(
            [watch.count("done: SIGHUP"), nginx.process.count("(SIGHUP) received")],
            [signals; 2]
        );

        write(&nginx.dir, &next);
        watch.wait_for_nth("verified:", round);
        wait::until("every worker serves it", || nginx.serves(&next));
    }
    assert_eq!(nginx.process.count("[emerg]"), 0);
}

#[test]
fn an_nginx_that_was_not_reloaded_is_stale() {
    let nginx = Nginx::start();
    let check = |flags| {
        output(&mut certshift(
            &nginx.dir,
            &format!("check -o json web/tls.crt --served {} {flags}", nginx.address),
        ))
    };
    check("").expect(0);
    write(&nginx.dir, &nginx.ca.leaf("shop.example"));
    for flags in ["", "--server-name shop.example"] {
        let report = check(flags).expect(1);
        assert!(
            report.codes() == ["stale"] && !report.stdout.contains("CN=default"),
            "{}",
            report.stdout
        );
    }
    nginx.process.signal("SIGHUP");
    wait::until("it is no longer stale", || check("").status == 0);
}
