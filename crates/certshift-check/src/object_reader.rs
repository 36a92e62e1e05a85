//! Reading the keys of one Secret or ConfigMap.
//!
//! Any key may hold a certificate, and most hold something else. So only `tls.crt` and `ca.crt` of
//! an ordinary Secret must be readable, and any other key only if it is plainly meant as PEM.

use std::collections::BTreeMap;
use std::path::Path;

use certshift_core::Problem;
use certshift_core::read::{self, Contents};
use certshift_kube::Kind;
use certshift_kube::objects::{ObjectMetaExt, SecretOrConfigMap};
use certshift_runtime::listing::Origin;

use crate::collector::{Collector, Document};
use crate::file_names::{ExpectedContent, keys_beside};

/// certshift's own state repeats the CAs that it has published.
const STATE_SECRET_TYPE: &str = "certshift.dev/state";
/// Trying a password can take a second, and anyone who may write one object can fill it with archives.
const MAX_ENCRYPTED_VALUES: usize = 4;

pub(crate) fn read_object(collector: &mut Collector<'_>, kind: Kind, object: &SecretOrConfigMap) {
    if object.secret_type.as_deref() == Some(STATE_SECRET_TYPE) {
        return;
    }
    collector.decryptions_left.set(Some(MAX_ENCRYPTED_VALUES));
    let values: BTreeMap<_, _> =
        object.values(kind).filter(|(_, bytes)| !bytes.trim_ascii().is_empty()).collect();
    for (&key, bytes) in &values {
        let origin = origin(kind, object, key);
        let is_required = must_hold_certificate(object, key);
        let has_telling_name = ExpectedContent::of(Path::new(key)) != ExpectedContent::Anything;
        let has_pem = || read::position(bytes, b"-----BEGIN CERT").is_some();
        match collector.parse(&origin, bytes) {
            Ok(Document::Certificates(contents)) => {
                if is_required && let Err(problem) = contents.require_certificates() {
                    collector.inventory.problems.push(problem);
                    continue;
                }
                let read_key = |path: std::path::PathBuf| {
                    let (key, bytes) = values.get_key_value(path.to_str()?)?;
                    let source = self::origin(kind, object, key);
                    Some(collector.contents(&source.to_string(), bytes))
                };
                let mut keys: Vec<_> =
                    keys_beside(Path::new(key)).into_iter().filter_map(read_key).collect();
                if has_telling_name && keys.is_empty() && !contents.keys.is_empty() {
                    keys.push(Ok(contents.clone()));
                }
                keys.retain(|keys| (is_required && key == "tls.crt") || holds_key(keys));
                if let Some(group) = collector.add(origin, contents, keys) {
                    group.lists_public_roots = is_required;
                }
            }
            Ok(Document::Kubeconfig(Ok(kubeconfig))) if has_embedded_data(bytes) => {
                collector.add_kubeconfig(origin, &kubeconfig);
            }
            Ok(Document::JsonStore(Ok(store))) => collector.add_json_store(origin, &store),
            Err(problem) if is_required || (has_telling_name && has_pem()) => {
                collector.inventory.problems.push(problem)
            }
            Err(_) if has_pem() => {
                collector.inventory.not_checked.push(format!("{origin}, whose PEM is not whole"));
            }
            Ok(Document::Kubeconfig(_) | Document::JsonStore(Err(_))) | Err(_) => {}
        }
    }
}

/// cert-controller, among others, keeps its certificates in Opaque Secrets. kubeadm's Secret for
/// joining nodes has a `ca.crt` too, but encrypts it.
fn must_hold_certificate(object: &SecretOrConfigMap, key: &str) -> bool {
    let metadata = &object.metadata;
    matches!(object.secret_type.as_deref(), Some("kubernetes.io/tls" | "Opaque"))
        && matches!(key, "tls.crt" | "ca.crt")
        && (metadata.namespace(), metadata.name()) != ("kube-system", "kubeadm-certs")
}

/// A template of a kubeconfig has placeholders where a real one has PEM in base64.
fn has_embedded_data(kubeconfig: &[u8]) -> bool {
    read::position(kubeconfig, b"LS0tLS1CRUdJTi").is_some()
}

fn holds_key(contents: &Result<Contents, Problem>) -> bool {
    contents.as_ref().is_ok_and(|contents| !contents.keys.is_empty())
}

fn origin(kind: Kind, object: &SecretOrConfigMap, key: &str) -> Origin {
    let metadata = &object.metadata;
    let [namespace, name, key] = [metadata.namespace(), metadata.name(), key].map(str::to_owned);
    match kind {
        Kind::ConfigMap => Origin::ConfigMap { namespace, name, key },
        _ => Origin::Secret { namespace, name, key },
    }
}
