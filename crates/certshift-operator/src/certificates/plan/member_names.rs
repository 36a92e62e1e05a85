//! The names in a leaf from a shared CA. They are derived, so that no namespace can get another's.
//!
//! The short forms `NAME` and `NAME.NS` are left out: they would pass for a Service of another
//! namespace, or for a public domain.

use certshift_core::issue::MAX_COMMON_NAME;
use certshift_core::{AltName, Fingerprint};
use certshift_kube::ObjectRef;

/// OpenSSL takes the common name for a host name if a leaf has no DNS name, so it must be no host's.
const COMMON_NAME_DOMAIN: &str = ".cert.invalid";
const HASH_CHARS: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct NamedService<'a> {
    pub(super) name: &'a str,
    pub(super) is_headless: bool,
}

/// `resource` is the `ServiceCertificate`.
pub(super) fn alt_names<'a>(
    authority: &str,
    resource: &ObjectRef,
    services: impl Iterator<Item = NamedService<'a>>,
    cluster_domain: &str,
) -> Vec<AltName> {
    let mut names = Vec::new();
    for NamedService { name, is_headless } in services {
        for prefix in ["", "*."].into_iter().take(1 + usize::from(is_headless)) {
            let short = format!("{prefix}{name}.{}.svc", resource.namespace);
            let full = format!("{short}.{cluster_domain}");
            for form in [short, full].map(AltName::Dns) {
                if !names.contains(&form) {
                    names.push(form);
                }
            }
        }
    }
    names.push(AltName::Uri(format!(
        "spiffe://{authority}/ns/{}/cert/{}",
        resource.namespace, resource.name
    )));
    names
}

/// A name that is too long becomes a hash. That has an underscore, so no object's name can equal it.
pub(super) fn common_name(resource: &ObjectRef) -> String {
    let full = format!("{}.{}", resource.name, resource.namespace);
    let room = MAX_COMMON_NAME - COMMON_NAME_DOMAIN.len();
    if full.len() <= room {
        return full + COMMON_NAME_DOMAIN;
    }
    let hash: String =
        Fingerprint::of(full.as_bytes()).to_string().chars().take(HASH_CHARS).collect();
    let start: String = resource.name.chars().take(room - HASH_CHARS - 1).collect();
    format!("{start}_{hash}{COMMON_NAME_DOMAIN}")
}

#[cfg(test)]
mod tests {
    use certshift_kube::Kind;

    use super::*;

    #[test]
    fn every_name_ends_in_the_namespace_and_only_a_headless_service_has_wildcards() {
        let services = [("web", false), ("db", true), ("web", false)]
            .map(|(name, is_headless)| NamedService { name, is_headless });
        let resource = Kind::ServiceCertificate.named("shop", "billing");
        let names = alt_names("internal", &resource, services.into_iter(), "k8s.test");
        assert_eq!(
            names.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            "web.shop.svc web.shop.svc.k8s.test db.shop.svc db.shop.svc.k8s.test *.db.shop.svc \
             *.db.shop.svc.k8s.test spiffe://internal/ns/shop/cert/billing"
        );
    }

    #[test]
    fn a_long_common_name_is_shortened_and_still_tells_namespaces_apart() {
        let name = |namespace, length| {
            common_name(&Kind::ServiceCertificate.named(namespace, &"x".repeat(length)))
        };
        assert_eq!(name("shop", 2), "xx.shop.cert.invalid");
        assert!(name("shop", 46).ends_with("x.shop.cert.invalid"));
        for length in [46, 47, 253] {
            assert_eq!(name("shop", length).len(), 64);
            assert_ne!(name("shop", length), name("ship", length));
        }
    }
}
