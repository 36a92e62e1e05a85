//! `check --cluster`: the certificates in Secrets and caBundles.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_core::{Code, Problem};
use certshift_kube::annotations::MANAGED_LABEL;
use certshift_kube::objects::{
    InjectableObject, InjectionTarget, ObjectMetaExt, SecretOrConfigMap,
};
use certshift_kube::service_certificate::ServiceCertificate;
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter, ObjectRef};
use certshift_runtime::listing::Origin;

use crate::inventory::{CertificateGroup, Inventory, KeyStatus};

/// cert-controller, among others, keeps its certificates in Opaque Secrets.
const SECRET_TYPES: [&str; 2] = ["kubernetes.io/tls", "Opaque"];

/// With a `namespace`, reads its Secrets and the caBundles of whatever calls its Services.
pub async fn gather(client: &ApiClient, namespace: Option<&str>) -> Inventory {
    let mut inventory = Inventory::default();
    if let Some(name) = namespace {
        inventory.problems.extend(client.require_namespace(name).await.err());
    }

    let mut errors = read_secrets(client, namespace, &mut inventory).await;
    errors.extend(read_bundles(client, namespace, &mut inventory).await);
    errors.into_iter().for_each(|error| Problem::from(error).add_if_new(&mut inventory.problems));
    inventory
}

async fn read_secrets(
    client: &ApiClient,
    namespace: Option<&str>,
    inventory: &mut Inventory,
) -> Vec<ApiError> {
    let filter = ListFilter::within(namespace);
    let renewed = renewed_secrets(client, &filter).await;
    let mut errors = Vec::new();
    let mut has_managed_secret = false;
    for secret_type in SECRET_TYPES {
        let filter = filter.clone().fields(format!("type={secret_type}"));
        let visit = |secret: SecretOrConfigMap| {
            add_secret(&secret, inventory);
            if secret.metadata.labels().contains_key(MANAGED_LABEL) {
                has_managed_secret = true;
                let object = Kind::Secret.object(&secret.metadata);
                if renewed.as_ref().is_ok_and(|renewed| !renewed.contains(&object)) {
                    inventory.problems.push(not_renewed(object));
                }
            }
        };
        errors.extend(client.for_each(Kind::Secret, &filter, visit).await.err());
    }
    // A user who has no Secret of certshift's need not be allowed to list ServiceCertificates.
    errors.extend(renewed.err().filter(|_| has_managed_secret));
    errors
}

/// The Secrets that a `ServiceCertificate` names.
async fn renewed_secrets(
    client: &ApiClient,
    filter: &ListFilter,
) -> Result<BTreeSet<ObjectRef>, ApiError> {
    let certificates: Vec<ServiceCertificate> =
        client.list(Kind::ServiceCertificate, filter).await?;
    Ok(certificates.iter().map(ServiceCertificate::secret).collect())
}

async fn read_bundles(
    client: &ApiClient,
    namespace: Option<&str>,
    inventory: &mut Inventory,
) -> Vec<ApiError> {
    let is_wanted = |target: &&InjectionTarget| match namespace {
        Some(name) => target.service().is_some_and(|(service, _)| service.namespace == name),
        None => true,
    };
    let mut errors = Vec::new();
    for kind in InjectableObject::KINDS {
        let visit = |object: InjectableObject| {
            object.targets().iter().filter(is_wanted).for_each(|it| add_bundle(it, inventory));
        };
        errors.extend(client.for_each(kind, &ListFilter::default(), visit).await.err());
    }
    errors
}

fn add_secret(secret: &SecretOrConfigMap, inventory: &mut Inventory) {
    for key in ["tls.crt", "ca.crt"] {
        let Some(contents) = secret.contents(key) else { continue };
        let contents = contents.and_then(|contents| {
            contents.require_certificates()?;
            Ok(contents)
        });
        match contents {
            Ok(contents) => {
                let private_keys = secret.contents("tls.key").filter(|_| key == "tls.crt");
                let status = inventory.check_keys(&contents, private_keys.into_iter().collect());
                let origin = Origin::Secret {
                    namespace: secret.metadata.namespace().to_owned(),
                    name: secret.metadata.name().to_owned(),
                    key: key.to_owned(),
                };
                inventory.groups.push(CertificateGroup {
                    origin: Arc::new(origin),
                    certificates: contents.certificates,
                    key: status,
                });
            }
            Err(problem) => inventory.problems.push(problem),
        }
    }
}

fn add_bundle(target: &InjectionTarget, inventory: &mut Inventory) {
    let certificates = target.authorities();
    if !certificates.is_empty() {
        let origin = Arc::new(target.origin());
        inventory.groups.push(CertificateGroup { origin, certificates, key: KeyStatus::Absent });
    } else if !target.bundle_bytes().is_empty() {
        let message = "has a caBundle with no PEM certificate in it";
        let problem = Problem::new(Code::CaBundleInvalid, target, message, "see certshift doctor");
        inventory.problems.push(problem);
    }
}

fn not_renewed(secret: ObjectRef) -> Problem {
    let message =
        "was written by certshift, but no ServiceCertificate names it, so nothing renews it";
    let fix = format!(
        "apply its ServiceCertificate again, delete it, or remove its label {MANAGED_LABEL}"
    );
    Problem::new(Code::NotRenewed, secret, message, fix).warning()
}
