//! The problems and fixes that several modules report.

use certshift_core::{Code, Problem};
use certshift_runtime::Endpoint;

use crate::names::Component;
use crate::observe::http::RequestError;
use crate::root::NodeRoot;

pub(crate) const REPLACE_THE_CA: &str = "extend the CA with certshift cluster extend or, once it has expired, with certshift node extend on each control-plane node and the other steps of \"An expired CA\" in the manual";
pub(crate) const BOOTSTRAP_THE_KUBELET: &str = "bootstrap the kubelet again with credentials from a control-plane node: see \"Recover an expired cluster\" in the manual";
pub(crate) const REGENERATE_KUBELET_SERVER: &str = "move it and its key away and restart the kubelet, which makes new ones; with serverTLSBootstrap, approve its request";
pub(crate) const ALLOW_API_RESTART: &str =
    "certshift node renew --allow-api-restart; this API server is down while it restarts";

pub(crate) fn renew_command(root: &NodeRoot) -> String {
    format!("certshift node renew{}", root.as_argument("--root"))
}

/// A problem with a static Pod's container, whose fix is to find out why the container fails.
pub(crate) fn container_problem(code: Code, component: &Component, message: &str) -> Problem {
    let fix = format!("see why: crictl ps -a --name {component}, and journalctl -u kubelet");
    Problem::new(code, component, message, fix)
}

pub(crate) fn not_running(component: &Component) -> Problem {
    container_problem(Code::NotRunning, component, "is not running")
}

pub(crate) fn kubelet_down(cause: &str) -> Problem {
    Problem::new(
        Code::KubeletDown,
        Component::Kubelet,
        format!("is down, so it would bring back nothing that stopped: {cause}"),
        "start it (systemctl restart kubelet), then run certshift node renew",
    )
}

/// The problem of a process whose restart is owed because `file` has changed.
pub(crate) fn stale_process(
    root: &NodeRoot,
    component: &Component,
    pid: i32,
    file: &str,
) -> Problem {
    let message =
        format!("(process {pid}) started before {file} changed, and still holds the old one");
    let live_flag = if root.is_system_root() { "" } else { " --live" };
    let fix = format!("{}{live_flag} restarts it", renew_command(root));
    Problem::new(Code::Stale, component, message, fix)
}

/// The problem of a kubeconfig with which a request to its server has failed.
pub(crate) fn cannot_use_server(
    kubeconfig: &str,
    server: &Endpoint,
    error: &RequestError,
) -> Problem {
    let (code, fix) = match error {
        RequestError::Refused(_) => {
            (Code::Refused, "check that its server and its CA are this cluster's")
        }
        RequestError::NotFound(_) | RequestError::Failed(_) => {
            (Code::Unreachable, "check its server address, and any load balancer there")
        }
    };
    Problem::new(
        code,
        kubeconfig,
        format!("does not work with its server at {server}: {error}"),
        fix,
    )
}
