//! `check --cluster`: the certificates in Secrets and caBundles.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::CertificateGroup;
use crate::Inventory;
use crate::KeyStatus;
use crate::Origin;
use certshift_core::{Code, Problem};
use serde_json::Value;

use certshift_kube::legacy::MANAGED_LABEL;
use certshift_kube::legacy::api::{Cluster, Filter, Kind};
use certshift_kube::legacy::objects::{Data, SITE_KINDS, Site, text_at};

/// With a `namespace`, its Secrets and the caBundles of what calls its Services.
pub async fn gather(cluster: &Cluster, namespace: Option<&str>) -> Inventory {
    let mut findings = Inventory::default();
    let mut errors = Vec::new();
    let filter = Filter::within(namespace);

    if let Some(object) = namespace.map(|name| Kind::Namespace.named("", name))
        && cluster.get_metadata::<Value>(&object).await == Ok(None)
    {
        findings.problems.push(Problem::new(
            Code::NotFound,
            object,
            "does not exist",
            "check the name given with -n",
        ));
    }

    let mut renewed = BTreeSet::new();
    let listed = cluster.for_each(Kind::ServiceCertificate, &filter, |each: Value| {
        renewed.insert(
            Kind::Secret
                .named(text_at(&each, "/metadata/namespace"), text_at(&each, "/spec/secretName")),
        );
    });
    let listed = listed.await;
    let mut unknown = None;
    // cert-controller, among others, keeps its certificates in Opaque Secrets.
    for kind in ["kubernetes.io/tls", "Opaque"] {
        let filter = filter.clone().fields(format!("type={kind}"));
        let visit = |secret: Data| {
            read_secret(&secret, &mut findings);
            let object = Kind::Secret.named(&secret.metadata.namespace, &secret.metadata.name);
            if !secret.metadata.labels.contains_key(MANAGED_LABEL) || renewed.contains(&object) {
                return;
            }
            unknown = listed.clone().err();
            if unknown.is_none() {
                let message = "was written by certshift, but no ServiceCertificate names it, so nothing renews it";
                let fix = format!(
                    "apply its ServiceCertificate again, delete it, or remove its label {MANAGED_LABEL}"
                );
                findings
                    .problems
                    .push(Problem::new(Code::NotRenewed, object, message, fix).warning());
            }
        };
        errors.extend(cluster.for_each(Kind::Secret, &filter, visit).await.err());
    }
    errors.extend(unknown);

    let is_wanted = |site: &Site| {
        namespace
            .is_none_or(|name| site.service().is_some_and(|(service, _)| service.namespace == name))
    };
    for kind in SITE_KINDS {
        let visit = |object: Value| {
            for site in Site::all_in(kind, &object).iter().filter(|site| is_wanted(site)) {
                read_site(site, &mut findings);
            }
        };
        errors.extend(cluster.for_each(kind, &Filter::default(), visit).await.err());
    }
    errors.into_iter().for_each(|error| Problem::from(error).add_if_new(&mut findings.problems));
    findings
}

fn read_secret(secret: &Data, findings: &mut Inventory) {
    for key in ["tls.crt", "ca.crt"] {
        let Some(contents) = secret.contents(key) else { continue };
        match contents.and_then(|contents| {
            contents.require_certificates().map(drop).map(|()| contents.clone())
        }) {
            Ok(contents) => {
                let keys = secret.contents("tls.key").filter(|_| key == "tls.crt");
                let verdict = findings.check_keys(&contents, keys.into_iter().collect());
                let (namespace, name) =
                    (secret.metadata.namespace.clone(), secret.metadata.name.clone());
                let origin = Arc::new(Origin::Secret { namespace, name, key: key.to_owned() });
                findings.groups.push(CertificateGroup {
                    origin,
                    certificates: contents.certificates,
                    key: verdict,
                });
            }
            Err(problem) => findings.problems.push(problem),
        }
    }
}

fn read_site(site: &Site, findings: &mut Inventory) {
    let certificates = site.authorities();
    if !certificates.is_empty() {
        findings.groups.push(CertificateGroup {
            origin: Arc::new(site.origin()),
            certificates,
            key: KeyStatus::Absent,
        });
    } else if !site.bundle_bytes().is_empty() {
        let (message, fix) =
            ("has a caBundle with no PEM certificate in it", "see certshift doctor");
        findings.problems.push(Problem::new(Code::CaBundleInvalid, site, message, fix));
    }
}
