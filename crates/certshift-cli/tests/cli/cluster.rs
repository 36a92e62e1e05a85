//! A stand-in for an empty cluster's API server, with a kubeconfig for it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use testkit::{Ca, Dir, Output, certshift, forms, net, output};

/// No output may hold this.
pub(crate) const SECRET: &str = "hunter2";
/// The server answers 401 to this token.
pub(crate) const REVOKED: &str = "revoked";
/// A name in the server's certificate that only the tests' proxies can reach.
pub(crate) const NAME: &str = "api.corp.test";

pub(crate) struct Cluster {
    pub(crate) dir: Dir,
    pub(crate) ca: Ca,
    pub(crate) address: String,
    /// The `Authorization` header of each request, or an empty string.
    authorizations: Arc<Mutex<Vec<String>>>,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        Self::start_with(|ca| Some(net::server_config(&ca.leaf(NAME))))
    }

    /// If `tls` returns `None`, the server speaks plain HTTP.
    pub(crate) fn start_with(tls: impl FnOnce(&Ca) -> Option<ServerConfig>) -> Self {
        let (ca, authorizations) = (Ca::new("cluster"), Arc::<Mutex<Vec<String>>>::default());
        let (tls, seen) = (tls(&ca).map(Arc::new), authorizations.clone());
        let address = net::server(move |stream| match &tls {
            Some(tls) => {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream);
                serve(&mut stream, &seen);
                // Closing with unread input would reset the connection, and lose a TLS alert.
                let _ = io::copy(&mut stream.sock, &mut io::sink());
            }
            None => serve(stream, &seen),
        });
        Self { dir: Dir::new(), ca, address, authorizations }
    }

    /// The fields of `cluster` replace those of a working entry.
    pub(crate) fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        let mut entry = json!({
            "server": format!("https://{}", self.address),
            "certificate-authority-data": forms::base64(self.ca.pem()),
        });
        entry.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: x\ncontexts:\n- name: x\n  context: {{cluster: c, user: u}}\n\
             clusters:\n- name: c\n  cluster: {entry}\nusers:\n- name: u\n  user: {user}\n"
        )
    }

    /// Writes the kubeconfig that `command` uses.
    pub(crate) fn configure(&self, cluster: Value, user: Value) -> &Self {
        self.dir.write("kube/config", self.kubeconfig(cluster, user));
        self
    }

    /// Runs with nothing of the user's environment, and with no system CAs.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = certshift(&self.dir, arguments);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.dir.path());
        command.env("KUBECONFIG", "kube/config").env("SSL_CERT_FILE", "/dev/null");
        command
    }

    #[track_caller]
    pub(crate) fn status(&self, environment: &[(&str, &str)]) -> Output {
        let output = output(self.command("status").envs(environment.iter().copied()));
        assert!(!format!("{output:?}").contains(SECRET), "{output:?}");
        output
    }

    /// The headers since the last call, with repeats left out.
    pub(crate) fn authorizations(&self) -> Vec<String> {
        let mut all = std::mem::take(&mut *self.authorizations.lock().unwrap());
        all.dedup();
        all
    }
}

#[track_caller]
pub(crate) fn assert_fails(output: Output, status: i32, text: &str) {
    assert!(output.status == status && output.stderr.contains(text), "{text:?}: {output:?}");
}

/// The lines before a request's body. It is empty once the client has gone.
pub(crate) fn read_head(stream: impl Read) -> Vec<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

fn serve(mut stream: impl Read + Write, seen: &Mutex<Vec<String>>) {
    while let head @ [_, ..] = &read_head(&mut stream)[..] {
        let header =
            head.iter().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or("");
        seen.lock().unwrap().push(header.to_owned());
        let status = if header.ends_with(REVOKED) { 401 } else { 200 };
        let body = r#"{"metadata":{},"items":[]}"#;
        let response =
            format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let _ = stream.write_all(response.as_bytes());
    }
}
