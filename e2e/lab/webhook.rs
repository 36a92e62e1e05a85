//! The webhook `hook` of the manifests, and the requests that it must admit.

use testkit::{Output, Process};

use crate::lab::{Lab, Writes};

pub(crate) const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/manifests");
const CONFIG_MAP: &str = r#"{"metadata": {"name": "probe", "labels": {"judged": "yes"}}}"#;
const PATH: &str = "/api/v1/namespaces/default/configmaps?dryRun=All";

pub(crate) fn load_image(lab: &Lab) {
    lab.image("lab/webhook:1", &Process::built("examples/webhook").display().to_string());
}

/// Makes one request that the API server sends to the webhook.
pub(crate) fn create(lab: &Lab) -> Output {
    lab.beside(&format!("echo '{CONFIG_MAP}' | kubectl create --raw '{PATH}' -f -"))
}

pub(crate) fn wait_until_it_admits(lab: &Lab) {
    lab.wait_until("a create is admitted", || create(lab).status == 0);
}

pub(crate) fn start_creates(lab: &Lab) -> Writes<'_> {
    let request = format!(
        "-H 'content-type: application/json' -d '{CONFIG_MAP}' https://$address:6443{PATH}"
    );
    lab.start_requests(&request, 0.05)
}

#[track_caller]
pub(crate) fn wait_for_phase(lab: &Lab, phase: &str) {
    let wait = format!(
        "kubectl wait svccert hook --for jsonpath={{.status.phase}}={phase} --timeout 300s"
    );
    let status = || lab.beside("$CERTSHIFT status").stdout;
    assert_eq!(lab.beside(&wait).status, 0, "{phase} was not seen:\n{}", status());
}
