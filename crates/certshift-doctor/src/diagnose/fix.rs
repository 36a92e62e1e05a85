//! Commands and advice that the fixes of several hops share.

use certshift_core::text::shell_word;
use certshift_kube::objects::ReadMode;
use certshift_kube::{Kind, ObjectRef};

use crate::observe::{Backend, WebhookEndpoints};
use crate::webhook::Webhook;

/// A command that sets the field at the JSON pointer `path` in the webhook's object. `value` is JSON,
/// and stands inside the shell's single quotes.
pub(super) fn patch(webhook: &Webhook, path: &str, value: &str) -> String {
    let kind = webhook.kind().name().to_lowercase();
    let name = shell_word(&webhook.target.object.name);
    format!(
        r#"kubectl patch {kind} {name} --type json -p '[{{"op":"add","path":"{path}","value":{value}}}]'"#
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

/// A Secret that the Pods mount as a volume. Of several, one whose name suggests a certificate is
/// preferred.
fn mounted_secret(endpoints: &WebhookEndpoints) -> Option<&ObjectRef> {
    let references = endpoints.pods.first()?.references.iter();
    let volumes = references.filter(|reference| reference.read_mode == ReadMode::Volume);
    let secrets = volumes.map(|volume| &volume.source).filter(|it| it.kind == Kind::Secret);
    secrets.max_by_key(|secret| secret.name.contains("cert") || secret.name.contains("tls"))
}
