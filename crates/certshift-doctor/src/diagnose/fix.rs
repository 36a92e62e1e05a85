//! Commands and advice that the fixes of several hops share.

use certshift_core::text::shell_word;
use certshift_kube::objects::{PodSummary, ReadMode};
use certshift_kube::{Kind, ObjectRef};

use crate::observe::{Backend, WebhookEndpoints};
use crate::webhook::Webhook;

/// What stands before and after the operations in a command of [`patch`].
const PATCH_START: &str = " --type json -p '[";
const PATCH_END: &str = "]'";

/// A command that sets the field at the JSON pointer `path` in the webhook's object. `value` is JSON,
/// and stands inside the shell's single quotes.
pub(super) fn patch(webhook: &Webhook, path: &str, value: &str) -> String {
    let kind = webhook.kind().name().to_lowercase();
    let name = shell_word(&webhook.target.object.name);
    format!(
        r#"kubectl patch {kind} {name}{PATCH_START}{{"op":"add","path":"{path}","value":{value}}}{PATCH_END}"#
    )
}

/// Like [`patch`], for a field of the webhook's client configuration, such as `service/port`.
pub(super) fn patch_client_config(webhook: &Webhook, field: &str, value: &str) -> String {
    let client_config = webhook.target.client_config_path().join("/");
    patch(webhook, &format!("/{client_config}/{field}"), value)
}

/// A command that copies the CA into the caBundle, from the Secret that the Pods mount or else from
/// a file.
pub(super) fn inject_ca(webhook: &Webhook, endpoints: &WebhookEndpoints) -> String {
    let read_ca = match mounted_secret(endpoints) {
        Some(secret) => format!(
            r"kubectl -n {} get secret {} -o 'jsonpath={{.data.ca\.crt}}'",
            secret.namespace,
            shell_word(&secret.name)
        ),
        None => r"base64 <ca.crt | tr -d '\n'".to_owned(),
    };
    // The value leaves the patch's single quotes, so that the shell expands `$CA`.
    let patch = patch_client_config(webhook, "caBundle", r#""'"$CA"'""#);
    format!(r#"CA=$({read_ca}) && test -n "$CA" && {patch}"#)
}

/// The advice to have certshift issue the webhook's certificate.
pub(super) fn apply_service_certificate(webhook: &Webhook, endpoints: &WebhookEndpoints) -> String {
    let service = webhook.target.service().map_or("SERVICE", |(service, _)| &service.name);
    let secret = mounted_secret(endpoints).map_or("SECRET", |secret| &secret.name);
    format!(
        "apply a ServiceCertificate with spec: {{secretName: {secret}, services: [{{name: {service}}}], adopt: true}}"
    )
}

/// A command that shows the backend's log, if the backend is a Pod.
pub(super) fn read_logs(backend: &Backend) -> String {
    match &backend.pod {
        Some(pod) => {
            format!("kubectl -n {} logs --all-containers {}", pod.namespace, shell_word(&pod.name))
        }
        None => "read its log".to_owned(),
    }
}

/// The advice to add `port` to an annotation that lists the ports which a sidecar leaves alone.
pub(super) fn exclude_port(pod: &PodSummary, annotation: &str, port: u16) -> String {
    let listed = pod.annotations.get(annotation).filter(|ports| !ports.is_empty());
    let listed = listed.map(|ports| format!("{ports},")).unwrap_or_default();
    format!("annotate the Pod template with {annotation}: \"{listed}{port}\"")
}

/// Joins the fixes that several webhooks need for one cause into one that repairs them all. Advice
/// that they share is given once, and patches of one object become one command.
pub(super) fn combine<'a>(fixes: impl IntoIterator<Item = &'a str>) -> String {
    let mut by_advice: Vec<(&str, Vec<&str>)> = Vec::new();
    for fix in fixes {
        let last_command = fix.rfind("kubectl ").and_then(|start| fix.split_at_checked(start));
        let (advice, command) = last_command.unwrap_or((fix, ""));
        add_to_group(&mut by_advice, advice, command);
    }
    let fixes = by_advice.iter().map(|(advice, commands)| format!("{advice}{}", chain(commands)));
    fixes.collect::<Vec<_>>().join("; also: ")
}

fn chain(commands: &[&str]) -> String {
    let mut by_object: Vec<(&str, Vec<&str>)> = Vec::new();
    for command in commands {
        let patch = command.strip_suffix(PATCH_END).and_then(|it| it.split_once(PATCH_START));
        let (start, operation) = patch.unwrap_or((command, ""));
        add_to_group(&mut by_object, start, operation);
    }
    let commands = by_object.iter().map(|(start, operations)| match operations.as_slice() {
        [] => (*start).to_owned(),
        all => format!("{start}{PATCH_START}{}{PATCH_END}", all.join(",")),
    });
    commands.collect::<Vec<_>>().join(" && ")
}

/// Groups and their items keep their order. An item that is empty or already there is left out.
fn add_to_group<'a>(groups: &mut Vec<(&'a str, Vec<&'a str>)>, key: &'a str, item: &'a str) {
    if groups.iter().all(|(known, _)| *known != key) {
        groups.push((key, Vec::new()));
    }
    if let Some((_, items)) = groups.iter_mut().find(|(known, _)| *known == key)
        && !item.is_empty()
        && !items.contains(&item)
    {
        items.push(item);
    }
}

/// A Secret that the Pods mount as a volume. Of several, one whose name suggests a certificate is
/// preferred.
fn mounted_secret(endpoints: &WebhookEndpoints) -> Option<&ObjectRef> {
    let references = endpoints.pods.first()?.references.iter();
    let volumes = references.filter(|reference| reference.read_mode == ReadMode::Volume);
    let secrets = volumes.map(|volume| &volume.source).filter(|it| it.kind == Kind::Secret);
    secrets.max_by_key(|secret| secret.name.contains("cert") || secret.name.contains("tls"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn combined_fixes_keep_every_command_and_repeat_nothing() {
        let patch = |object: &str, operations: &str| {
            format!("kubectl patch {object} --type json -p '[{operations}]'")
        };
        let inject = |command: String| format!("CA=$(kubectl get secret) && {command}");
        let cases = [
            (vec!["renew it".to_owned(); 2], "renew it".to_owned()),
            (vec!["see: kubectl get pods".to_owned(); 3], "see: kubectl get pods".to_owned()),
            (vec![patch("a", "{1}")], patch("a", "{1}")),
            (
                [patch("a", "{1}"), patch("b", "{1}"), patch("a", "{2}")].map(inject).into(),
                inject(format!("{} && {}", patch("a", "{1},{2}"), patch("b", "{1}"))),
            ),
            (
                ["or: kubectl delete a", "edit it", "or: kubectl delete b"]
                    .map(String::from)
                    .into(),
                "or: kubectl delete a && kubectl delete b; also: edit it".to_owned(),
            ),
        ];
        for (fixes, expected) in cases {
            assert_eq!(combine(fixes.iter().map(String::as_str)), expected);
        }
    }
}
