//! Decides what the cluster's own ConfigMaps must hold at each step.

use certshift_core::read::{Contents, certificate_in, replace_blocks};
use certshift_core::{Certificate, text};
use certshift_kube::{Kind, ObjectRef};
use certshift_node::{Component, Flag, Removal, Roles, Rotation, Signer, Step};
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use serde_json::{Value, json};

/// One key of a ConfigMap that Kubernetes or kubeadm keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// kubeadm writes the manifests from this at each upgrade and join.
    KubeadmConfig,
    /// A node that joins learns the CA from this. Nothing else updates it.
    ClusterInfo,
    /// The controller-manager publishes this for the Pods.
    RootCa,
    /// The API servers add their CAs to these two for other servers, and never remove one.
    ClientCa,
    FrontProxyCa,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Write(String),
    /// The entry holds the step, for this reason.
    Wait(String),
}

impl Entry {
    pub(crate) const ALL: [Self; 5] =
        [Self::KubeadmConfig, Self::ClusterInfo, Self::RootCa, Self::ClientCa, Self::FrontProxyCa];

    pub(crate) fn place(self) -> (ObjectRef, &'static str) {
        const AUTHENTICATION: &str = "extension-apiserver-authentication";
        let (namespace, name, key) = match self {
            Self::KubeadmConfig => ("kube-system", "kubeadm-config", "ClusterConfiguration"),
            Self::ClusterInfo => ("kube-public", "cluster-info", "kubeconfig"),
            Self::RootCa => ("kube-system", "kube-root-ca.crt", "ca.crt"),
            Self::ClientCa => ("kube-system", AUTHENTICATION, "client-ca-file"),
            Self::FrontProxyCa => ("kube-system", AUTHENTICATION, "requestheader-client-ca-file"),
        };
        (Kind::ConfigMap.named(namespace, name), key)
    }

    /// `value` is `None` if the ConfigMap or its key is missing. A cluster may do without the first two.
    pub(crate) fn need(self, value: Option<&str>, rotation: &Rotation, flags: &[Flag]) -> Need {
        let signer = if self == Self::FrontProxyCa { Signer::FrontProxy } else { Signer::Cluster };
        match (self, value, rotation.ca_roles(signer)) {
            (Self::KubeadmConfig, Some(yaml), _) if !flags.is_empty() => with_flags(yaml, flags),
            (Self::ClusterInfo, Some(kubeconfig), Some(_)) => with_bundle(kubeconfig, rotation),
            (Self::RootCa | Self::ClientCa | Self::FrontProxyCa, _, Some(roles)) => {
                self.need_of_bundle(value.unwrap_or_default(), &roles, rotation.step)
            }
            _ => Need::Nothing,
        }
    }

    fn need_of_bundle(self, pem: &str, roles: &Roles<'_, Certificate>, step: Step) -> Need {
        let cas =
            Contents::parse("", pem.as_bytes(), None).map(|it| it.certificates).unwrap_or_default();
        let expiry = roles.goal.validity().not_after;
        if !cas.iter().any(|ca| ca.is_same_ca(roles.goal) && ca.validity().not_after >= expiry) {
            return Need::Wait(format!(
                "it does not have the CA {} yet",
                roles.goal.subject().short()
            ));
        }
        // An API server that still had the CA would add it again.
        let Some(retired) = roles.retired.filter(|_| step >= Step::Prune) else {
            return Need::Nothing;
        };
        let is_retired =
            |block: &[u8]| certificate_in(block).is_some_and(|ca| ca.is_same_ca(retired));
        match replace_blocks(pem.as_bytes(), is_retired, "") {
            None => Need::Nothing,
            Some(_) if self == Self::RootCa => {
                Need::Wait(format!("it still has the CA {}", retired.subject().short()))
            }
            Some(pruned) => Need::Write(text::decode(&pruned).to_string()),
        }
    }
}

fn with_bundle(kubeconfig: &str, rotation: &Rotation) -> Need {
    let edited = || {
        let parsed = Kubeconfig::parse("", kubeconfig).ok()?;
        let Some(DataOrPath::Embedded(data)) = &parsed.current_cluster()?.authority else {
            return None;
        };
        let Some(pem) =
            rotation.updated_bundle(&DataOrPath::decode(data, "").ok()?, Removal::Allowed)
        else {
            return Some(Need::Nothing);
        };
        Some(Need::Write(
            text::decode(&DataOrPath::replace_in(kubeconfig.as_bytes(), data, &pem)?).to_string(),
        ))
    };
    edited().unwrap_or_else(|| {
        Need::Wait("its kubeconfig has no certificate-authority-data on one line".to_owned())
    })
}

fn with_flags(yaml: &str, flags: &[Flag]) -> Need {
    let edited = || {
        let before: Value = serde_saphyr::from_str(yaml).ok()?;
        let mut after = before.clone();
        flags.iter().try_for_each(|flag| set_flag(&mut after, flag))?;
        if after == before {
            return Some(Need::Nothing);
        }
        let text = serde_saphyr::to_string(&after).ok()?;
        (serde_saphyr::from_str::<Value>(&text).ok()? == after).then_some(Need::Write(text))
    };
    edited().unwrap_or_else(|| Need::Wait("its ClusterConfiguration cannot be edited".to_owned()))
}

/// `extraArgs` is a map in v1beta3, and a list from v1beta4 on.
fn set_flag(configuration: &mut Value, Flag { component, name, value }: &Flag) -> Option<()> {
    let is_map = configuration.get("apiVersion")?.as_str()?.ends_with("/v1beta3");
    let section =
        if *component == Component::ApiServer { "apiServer" } else { "controllerManager" };
    let section = field(configuration, section, json!({}))?;
    match field(section, "extraArgs", if is_map { json!({}) } else { json!([]) })? {
        Value::Object(arguments) => drop(arguments.insert((*name).to_owned(), json!(value))),
        Value::Array(arguments) => {
            let argument = json!({"name": name, "value": value});
            match arguments.iter_mut().rfind(|it| it.get("name") == Some(&json!(name))) {
                Some(known) => *known = argument,
                None => arguments.push(argument),
            }
        }
        _ => return None,
    }
    Some(())
}

fn field<'a>(object: &'a mut Value, name: &str, default: Value) -> Option<&'a mut Value> {
    let field = object.as_object_mut()?.entry(name).or_insert(Value::Null);
    if field.is_null() {
        *field = default;
    }
    Some(field)
}
