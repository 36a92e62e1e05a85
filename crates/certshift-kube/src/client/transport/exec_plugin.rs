//! Runs the program that a kubeconfig's `exec` names, and reads the credentials that it prints.

use std::io::{self, ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem, duration};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use zeroize::Zeroizing;

use super::credentials::{Credentials, bearer_header};
use super::tls::{ClientCertificate, Verification};
use crate::client::kubeconfig::{Cluster, Context, Exec};

/// This leaves time for a login in a browser.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// The name of the cluster's extension that is passed on to the plugin.
const EXTENSION: &str = "client.authentication.k8s.io/exec";
const RUN_IT: &str = "run its command yourself to see why; you may need to log in again";

#[derive(Clone)]
pub(super) struct PluginCredentials {
    pub(super) credentials: Credentials,
    pub(super) expires: Option<Timestamp>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<Zeroizing<String>>,
    client_certificate_data: Option<Zeroizing<String>>,
    client_key_data: Option<Zeroizing<String>>,
    expiration_timestamp: Option<Timestamp>,
}

/// No problem quotes the plugin's arguments, environment or output, since each may hold a token.
pub(super) async fn run(
    exec: &Exec,
    context: &Context,
    verification: &Verification,
) -> Result<PluginCredentials, Problem> {
    let Some(program) = &exec.command else {
        let source = format!("the exec plugin of {}", context.user_source);
        return Err(Problem::new(Code::InvalidConfig, source, "has no command", "add one"));
    };
    let source = format!("the exec plugin {program} of {}", context.user_source);
    let is_interactive =
        is_interactive(exec.interactive_mode.as_deref(), io::stdin().is_terminal()).ok_or_else(
            || {
                let fix = "run this in a terminal, or set its interactiveMode to IfAvailable";
                Problem::new(Code::InvalidConfig, &source, "needs a terminal", fix)
            },
        )?;
    let cluster = exec.provide_cluster_info.then(|| cluster_info(&context.cluster, verification));
    let spec = without_nulls(json!({ "interactive": is_interactive, "cluster": cluster }));
    let info = json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec });

    let mut command = Command::new(program);
    command
        .args(&exec.args)
        .envs(exec.env.iter().map(|variable| (&variable.name, &variable.value)))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, output_of(command, exec, &source)).await;
    let output = output.map_err(|_| {
        let message = format!("did not finish within {}", duration::format(TIMEOUT));
        Problem::new(Code::InvalidConfig, &source, message, RUN_IT)
    })??;
    parse_output(&source, &output)
}

/// Returns `None` if the plugin needs a terminal that is not there.
fn is_interactive(mode: Option<&str>, has_terminal: bool) -> Option<bool> {
    match mode {
        Some("Never") => Some(false),
        Some("Always") => has_terminal.then_some(true),
        _ => Some(has_terminal),
    }
}

fn cluster_info(cluster: &Cluster, verification: &Verification) -> Value {
    let roots = match verification {
        Verification::Against(roots) if cluster.has_authority() => {
            Some(STANDARD.encode(roots.iter().map(Certificate::to_pem).collect::<String>()))
        }
        _ => None,
    };
    let extension =
        cluster.extensions.iter().find(|entry| entry.name.as_deref() == Some(EXTENSION));
    without_nulls(json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": roots,
        "proxy-url": cluster.proxy_url,
        "config": extension.map(|entry| &entry.extension),
    }))
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The plugin's standard error is ours, since that is where it asks the user to log in.
async fn output_of(
    mut command: Command,
    exec: &Exec,
    source: &str,
) -> Result<Zeroizing<Vec<u8>>, Problem> {
    let problem =
        |message: &str, fix: &str| Problem::new(Code::InvalidConfig, source, message, fix);
    let cannot_run = |error: io::Error| match (error.kind(), &exec.install_hint) {
        (ErrorKind::NotFound, Some(hint)) => {
            problem("was not found", &hint.split_whitespace().collect::<Vec<_>>().join(" "))
        }
        (ErrorKind::NotFound, _) => {
            problem("was not found", "install it, or add its folder to PATH")
        }
        _ => problem(&format!("cannot be run: {error}"), "check its command, and the file's mode"),
    };
    let mut child = command.spawn().map_err(cannot_run)?;
    let mut output = Zeroizing::new(Vec::new());
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await.map_err(cannot_run)?;
    }
    if output.len() as u64 > MAX_OUTPUT_BYTES {
        let message = format!("printed more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20);
        return Err(problem(&message, RUN_IT));
    }
    match child.wait().await.map_err(cannot_run)?.code() {
        Some(0) => Ok(output),
        Some(status) => Err(problem(&format!("failed with exit status {status}"), RUN_IT)),
        None => Err(problem("was ended by a signal", RUN_IT)),
    }
}

fn parse_output(source: &str, output: &[u8]) -> Result<PluginCredentials, Problem> {
    let problem = |message| Problem::new(Code::InvalidConfig, source, message, RUN_IT);
    // kubectl takes YAML as well as JSON.
    let parsed = serde_json::from_slice(output).or_else(|_| serde_saphyr::from_slice(output));
    let ExecCredential { status } =
        parsed.map_err(|_| problem("printed no valid ExecCredential"))?;
    let status = status.unwrap_or_default();
    let [token, chain, key] =
        [status.token, status.client_certificate_data, status.client_key_data]
            .map(|value| value.filter(|value| !value.is_empty()));
    let read = |what, pem: &str| {
        Contents::parse(format!("the {what} from {source}"), pem.as_bytes(), None)
    };
    let certificate = match (chain, key) {
        (Some(chain), Some(key)) => {
            Some(ClientCertificate::new(&read("certificate", &chain)?, &read("key", &key)?)?)
        }
        (None, None) if token.is_some() => None,
        _ => return Err(problem("printed neither a token nor a certificate with its key")),
    };
    let authorization = token
        .map(|token| bearer_header(&format!("the token from {source}"), &token))
        .transpose()?;
    Ok(PluginCredentials {
        credentials: Credentials { authorization, certificate },
        expires: status.expiration_timestamp,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_gets_standard_input_only_from_a_terminal() {
        for (mode, with_terminal, without) in [
            (None, Some(true), Some(false)),
            (Some("IfAvailable"), Some(true), Some(false)),
            (Some("Never"), Some(false), Some(false)),
            (Some("Always"), Some(true), None),
        ] {
            let found = [true, false].map(|has_terminal| is_interactive(mode, has_terminal));
            assert_eq!(found, [with_terminal, without], "{mode:?}");
        }
    }
}
