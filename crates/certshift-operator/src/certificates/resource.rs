//! The `ServiceCertificate` as users write it, and what that comes to once it is checked.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

use std::time::Duration;

use certshift_core::gate::UnverifiedPolicy;
use certshift_core::issue::LeafSpec;
use certshift_core::record;
use certshift_core::rotation::{Policy, Requests};
use certshift_core::{AltName, Code, Problem, Usage, duration};
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;
use certshift_kube::legacy::api::{Kind, ObjectRef};
use certshift_kube::legacy::objects::Meta;

pub(super) const ROTATE: &str = "certshift.dev/rotate";
const DURATION: &str = r"^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$";

/// The CustomResourceDefinition, as YAML.
pub fn definition() -> String {
    let mut definition = Definition::crd();
    for version in &mut definition.spec.versions {
        if let Some(schema) = version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut())
        {
            let text = "A certificate for Services, with a CA that rotates without an outage.";
            schema.description = Some(text.to_owned());
        }
    }
    serde_saphyr::to_string(&definition).unwrap_or_default()
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Resource {
    pub(super) metadata: Meta,
    pub(super) spec: Spec,
    /// One that this release cannot read is written anew.
    #[serde(default, deserialize_with = "Status::or_empty")]
    pub(super) status: Status,
}

/// What is wanted.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[kube(group = "certshift.dev", version = "v1alpha1", kind = "ServiceCertificate", namespaced)]
#[kube(root = "Definition", status = "Status", shortname = "svccert")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(
    name = "Verified",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Verified")].status"#
))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Secret", type_ = "string", json_path = ".spec.secretName"))]
#[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".status.leaf.not_after"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("!(has(self.authority) && has(self.external))").message("set authority or external, not both"))]
#[x_kube(validation = Rule::new("self.secretName == oldSelf.secretName").message("secretName cannot change: make another ServiceCertificate"))]
pub(super) struct Spec {
    /// The Secret in this namespace that holds tls.crt, tls.key and ca.crt.
    #[schemars(
        length(max = 180),
        pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    pub(super) secret_name: String,
    /// Services in this namespace, which need not exist yet. Whatever calls one gets the caBundle.
    #[schemars(length(min = 1, max = 32))]
    pub(super) services: Vec<ServiceSpec>,
    /// What the certificate may be used for. The default is server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2))]
    usages: Option<Vec<UsageName>>,
    /// How long a leaf lasts. The default is 90d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    lifetime: Option<String>,
    /// The CA that certshift keeps for this certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    authority: Option<AuthoritySpec>,
    /// Someone else writes the Secret, and certshift only injects, refreshes and verifies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    external: Option<Patience>,
    /// Take over a Secret and caBundles that someone else wrote, with no outage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adopt: Option<bool>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub(super) struct ServiceSpec {
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub(super) name: String,
    /// Ports of the Service to verify, besides those that webhooks and APIServices call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(range(min = 1)))]
    pub(super) ports: Vec<u16>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
struct AuthoritySpec {
    /// How long a CA lasts. The default is 5y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    lifetime: Option<String>,
    #[serde(flatten)]
    patience: Patience,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
struct Patience {
    /// How long all must be well before the next phase. The default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    soak: Option<String>,
    /// Whether a Pod that cannot be verified holds a rotation. The default is hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unverified: Option<UnverifiedName>,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum UsageName {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum UnverifiedName {
    Hold,
    Soak,
}

/// A checked `ServiceCertificate`, with its defaults filled in.
pub(super) struct Wanted {
    pub(super) object: ObjectRef,
    pub(super) uid: String,
    pub(super) secret: ObjectRef,
    pub(super) services: Vec<ServiceSpec>,
    pub(super) leaf: LeafSpec,
    pub(super) policy: Policy,
    pub(super) is_external: bool,
    pub(super) adopts: bool,
    pub(super) requests: Requests,
}

impl Resource {
    pub(super) fn object(&self) -> ObjectRef {
        Kind::ServiceCertificate.named(&self.metadata.namespace, &self.metadata.name)
    }

    pub(super) fn is_external(&self) -> bool {
        self.spec.external.is_some()
    }

    /// A request that cannot be read asks for nothing, since it must not stop renewals.
    pub(super) fn requests(&self) -> Requests {
        let text = self.metadata.annotation(ROTATE).unwrap_or_default();
        record::decode_line(text).unwrap_or_default()
    }

    pub(super) fn wanted(&self, cluster_domain: &str) -> Result<Wanted, Problem> {
        let (spec, namespace) = (&self.spec, &self.metadata.namespace);
        let authority = spec.authority.clone().unwrap_or_default();
        let patience = spec.external.as_ref().unwrap_or(&authority.patience);
        let policy = Policy {
            lifetime: self.duration("authority.lifetime", authority.lifetime.as_deref(), "5y")?,
            soak: self.duration("soak", patience.soak.as_deref(), "10m")?,
            unverified: match patience.unverified {
                Some(UnverifiedName::Soak) => UnverifiedPolicy::Soak,
                _ => UnverifiedPolicy::Hold,
            },
        };
        policy.check().map_err(|why| {
            self.invalid(&why, "lengthen authority.lifetime, or shorten the soak")
        })?;
        let lifetime = self.duration("lifetime", spec.lifetime.as_deref(), "90d")?;
        if lifetime.min(policy.lifetime) < Duration::from_secs(10) {
            return Err(self.invalid("a lifetime is under 10s", "lengthen it"));
        }

        let mut names = Vec::new();
        for ServiceSpec { name, .. } in &spec.services {
            let full = format!("{name}.{namespace}.svc");
            let forms = [
                full.clone(),
                format!("{full}.{cluster_domain}"),
                format!("{name}.{namespace}"),
                name.clone(),
            ];
            let new: Vec<_> =
                forms.into_iter().map(AltName::Dns).filter(|name| !names.contains(name)).collect();
            names.extend(new);
        }
        let asked = spec.usages.as_deref().unwrap_or(&[UsageName::Server]);
        let usages = [(UsageName::Server, Usage::Server), (UsageName::Client, Usage::Client)];
        let usages = usages.into_iter().filter(|(name, _)| asked.contains(name)).map(|pair| pair.1);
        Ok(Wanted {
            object: self.object(),
            uid: self.metadata.uid.clone(),
            secret: Kind::Secret.named(namespace, &spec.secret_name),
            services: spec.services.clone(),
            leaf: LeafSpec { names, usages: usages.collect(), lifetime },
            policy,
            is_external: self.is_external(),
            adopts: spec.adopt == Some(true),
            requests: self.requests(),
        })
    }

    fn duration(
        &self,
        field: &str,
        text: Option<&str>,
        default: &str,
    ) -> Result<Duration, Problem> {
        duration::parse(text.unwrap_or(default)).map_err(|why| {
            self.invalid(&format!("{field}: {why}"), &format!("write it like {default}"))
        })
    }

    fn invalid(&self, why: &str, fix: &str) -> Problem {
        Problem::new(Code::InvalidConfig, self.object(), format!("is invalid: {why}"), fix)
    }
}

impl Wanted {
    pub(super) fn covers(&self, service: &ObjectRef) -> bool {
        service.namespace == self.secret.namespace
            && self.services.iter().any(|each| each.name == service.name)
    }

    pub(super) fn is_client(&self) -> bool {
        self.leaf.usages.contains(&Usage::Client)
    }
}
