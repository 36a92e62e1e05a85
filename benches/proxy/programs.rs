//! Starting each proxy on the first core. Each sends session tickets, as it does by default.

use std::process::Command;

use testkit::{Dir, Process, net};

#[derive(Clone, Copy)]
pub(super) enum Program {
    Certshift,
    Haproxy,
    Nginx,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    MutualTls,
    /// certshift has no such mode.
    PlainTcp,
}

impl Program {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Certshift => "certshift",
            Self::Haproxy => "haproxy",
            Self::Nginx => "nginx",
        }
    }

    /// `dir` holds `web.pem` and `ca.crt`. Returns the process and its address.
    pub(super) fn start(self, mode: Mode, dir: &Dir, upstream: &str) -> (Process, String) {
        let listen = net::free_address();
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", "0"]).current_dir(dir.path());
        match self {
            Self::Certshift => command
                .arg(Process::built("certshift"))
                .args(["proxy", "--listen", &listen, "--upstream", upstream])
                .args(["--cert", "web.pem", "--client-ca", "ca.crt"]),
            Self::Haproxy => command
                .args(["haproxy", "-f"])
                .arg(dir.write("haproxy.cfg", haproxy_config(mode, &listen, upstream))),
            Self::Nginx => command
                .args(["nginx", "-c"])
                .arg(dir.write("nginx.conf", nginx_config(mode, dir, &listen, upstream))),
        };
        let process = Process::start(&mut command);
        net::wait_for_listener(&listen);
        (process, listen)
    }
}

fn haproxy_config(mode: Mode, listen: &str, upstream: &str) -> String {
    let tls =
        if mode == Mode::MutualTls { "ssl crt web.pem ca-file ca.crt verify required" } else { "" };
    format!(
        "global
            maxconn 6000
            nbthread 1
        listen bench
            mode tcp
            maxconn 6000
            timeout connect 5s
            timeout client 5m
            timeout server 5m
            bind {listen} {tls}
            server echo {upstream}\n"
    )
}

fn nginx_config(mode: Mode, dir: &Dir, listen: &str, upstream: &str) -> String {
    let (folder, ssl) = (dir.path().display(), if mode == Mode::MutualTls { "ssl" } else { "" });
    format!(
        "load_module /usr/lib/nginx/modules/ngx_stream_module.so;
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr crit;
        events {{ worker_connections 12000; }}
        stream {{ server {{
            listen {listen} {ssl} backlog=4096; proxy_pass {upstream};
            ssl_protocols TLSv1.3; ssl_session_tickets on;
            ssl_certificate {folder}/web.pem; ssl_certificate_key {folder}/web.pem;
            ssl_client_certificate {folder}/ca.crt; ssl_verify_client on;
        }} }}"
    )
}
