//! `check --cluster`: the certificates in Secrets, ConfigMaps and caBundles.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_core::{Code, Problem};
use certshift_kube::annotations::{MANAGED_LABEL, WRITTEN};
use certshift_kube::objects::{
    InjectableObject, InjectionTarget, ObjectMetaExt, SecretOrConfigMap,
};
use certshift_kube::service_certificate::ServiceCertificate;
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter, ObjectRef};

use crate::collector::Collector;
use crate::inventory::{CertificateGroup, Inventory, KeyStatus};
use crate::object_reader::read_object;
use crate::options::CheckOptions;

/// With a `namespace`, reads its Secrets and ConfigMaps, and the caBundles of whatever calls its
/// Services.
pub async fn gather(
    client: &ApiClient,
    namespace: Option<&str>,
    options: &CheckOptions,
) -> Inventory {
    // The check itself reports a password file that cannot be read.
    let password =
        options.password_file.as_deref().and_then(|it| certshift_files::read_password(it).ok());
    let mut collector = Collector::new(password.as_deref().map(String::as_str));
    let filter = ListFilter::within(namespace);
    let mut errors = read_secrets(client, &filter, &mut collector).await;
    errors.extend(read_config_maps(client, &filter, &mut collector).await.err());

    let mut inventory = collector.inventory;
    errors.extend(read_bundles(client, namespace, &mut inventory).await);
    if let Some(name) = namespace {
        inventory.problems.extend(client.require_namespace(name).await.err());
    }
    errors.into_iter().for_each(|error| Problem::from(error).add_if_new(&mut inventory.problems));
    inventory
}

async fn read_secrets(
    client: &ApiClient,
    filter: &ListFilter,
    collector: &mut Collector<'_>,
) -> Vec<ApiError> {
    let renewed = renewed_secrets(client, filter).await;
    let mut has_managed_secret = false;
    let visit = |secret: SecretOrConfigMap| {
        read_object(collector, Kind::Secret, &secret);
        if was_last_issued_by_certshift(&secret) {
            has_managed_secret = true;
            let object = Kind::Secret.object(&secret.metadata);
            if renewed.as_ref().is_ok_and(|renewed| !renewed.contains(&object)) {
                collector.inventory.problems.push(not_renewed(object));
            }
        }
    };
    // Helm's records of releases are large and compressed, and repeat what is in the cluster.
    let filter = filter.clone().fields("type!=helm.sh/release.v1");
    let listed = client.for_each(Kind::Secret, &filter, visit).await;
    // A user who has no Secret of certshift's need not be allowed to list ServiceCertificates.
    listed.err().into_iter().chain(renewed.err().filter(|_| has_managed_secret)).collect()
}

/// A role that was made for checking Secrets need not cover ConfigMaps.
async fn read_config_maps(
    client: &ApiClient,
    filter: &ListFilter,
    collector: &mut Collector<'_>,
) -> Result<(), ApiError> {
    let visit = |object: SecretOrConfigMap| read_object(collector, Kind::ConfigMap, &object);
    match client.for_each(Kind::ConfigMap, filter, visit).await {
        Err(error) if error.is_forbidden() => {
            let note = "ConfigMaps, which this user may not list";
            collector.inventory.not_checked.push(note.to_owned());
            Ok(())
        }
        listed => listed,
    }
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

fn add_bundle(target: &InjectionTarget, inventory: &mut Inventory) {
    let certificates = target.authorities();
    if !certificates.is_empty() {
        let origin = Arc::new(target.origin());
        inventory.groups.push(CertificateGroup::new(origin, certificates, KeyStatus::Absent));
    } else if !target.bundle_bytes().is_empty() {
        let message = "has a caBundle with no PEM certificate in it";
        let problem = Problem::new(Code::CaBundleInvalid, target, message, "see certshift doctor");
        inventory.problems.push(problem);
    }
}

/// A Secret that was given back to another issuer keeps certshift's label, and is that issuer's to renew.
fn was_last_issued_by_certshift(secret: &SecretOrConfigMap) -> bool {
    let leaves = secret.contents_or_empty("tls.crt").certificates;
    let written = secret.metadata.annotation(WRITTEN).zip(leaves.first());
    secret.metadata.labels().contains_key(MANAGED_LABEL)
        && secret.has("tls.crt")
        && written.is_none_or(|(record, leaf)| record.contains(&leaf.fingerprint().to_string()))
}

fn not_renewed(secret: ObjectRef) -> Problem {
    let message =
        "was written by certshift, but no ServiceCertificate names it, so nothing renews it";
    let fix = format!(
        "apply its ServiceCertificate again, delete it, or remove its label {MANAGED_LABEL}"
    );
    Problem::new(Code::NotRenewed, secret, message, fix).warning()
}
