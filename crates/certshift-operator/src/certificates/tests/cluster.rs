//! The objects of one namespace, as an API server would store them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certshift_core::issue::{self, Issued, LeafSpec};
use certshift_core::{AltName, Certificate, Usage, duration, record};
use certshift_kube::annotations::{MANAGED_LABEL, WRITTEN};
use certshift_kube::objects::{CallTarget, InjectionTarget, SecretOrConfigMap};
use certshift_kube::service_certificate::ServiceCertificate;
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::certificate_secret::CertificateSecret;
use crate::certificates::observation::{NamespaceIdentity, Target};
use crate::certificates::state::StateSecret;
use crate::certificates::step::{SecretUpdate, StateUpdate};
use crate::x509::to_pem;

pub(super) const NAMESPACE: &str = "app";
/// The soak of every rotation in the model, in seconds.
pub(super) const SOAK: u64 = 4;

pub(super) struct Cluster {
    /// The API server's clock, which is right.
    pub(super) time: Timestamp,
    pub(super) namespace: NamespaceIdentity,
    /// Each resource's Secret has the resource's name.
    pub(super) resources: BTreeMap<&'static str, ServiceCertificate>,
    secrets: BTreeMap<String, (Value, Arc<CertificateSecret>)>,
    states: BTreeMap<ObjectRef, Arc<StateSecret>>,
    /// By the name of the Service that each calls.
    targets: BTreeMap<&'static str, (InjectionTarget, Vec<Certificate>)>,
    /// The Services whose caBundles are from an earlier Namespace, and of no use until they are written.
    pub(super) left_behind: BTreeSet<&'static str>,
    version: u64,
}

impl Cluster {
    pub(super) fn new() -> Self {
        let time = "2030-01-01T00:00:00Z".parse().unwrap();
        Self {
            time,
            namespace: NamespaceIdentity { uid: "first".to_owned(), created: time },
            resources: BTreeMap::new(),
            secrets: BTreeMap::new(),
            states: BTreeMap::new(),
            targets: BTreeMap::new(),
            left_behind: BTreeSet::new(),
            version: 0,
        }
    }

    pub(super) fn next_id(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    /// Creates the resource, or sets fields of its spec. A null removes its field.
    pub(super) fn apply(&mut self, name: &'static str, fields: Value) {
        let metadata = json!({ "name": name, "namespace": NAMESPACE, "uid": self.next_id(), "creationTimestamp": self.time });
        let new = json!({ "metadata": metadata, "spec": { "secretName": name, "services": [] } });
        let resource = self.resources.entry(name).or_insert(serde_json::from_value(new).unwrap());
        let mut spec = serde_json::to_value(&resource.spec).unwrap();
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        resource.spec = serde_json::from_value(spec).unwrap();
        *resource.metadata.generation.get_or_insert(0) += 1;
    }

    pub(super) fn secret(&self, name: &str) -> Option<&Arc<CertificateSecret>> {
        self.secrets.get(name).map(|(_, parsed)| parsed)
    }

    pub(super) fn delete_secret(&mut self, name: &str) {
        self.secrets.remove(name);
    }

    /// Creates the Secret if need be, and changes its JSON.
    pub(super) fn edit_secret(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let new = json!({ "metadata": { "uid": self.next_id(), "creationTimestamp": self.time }, "data": {} });
        let mut secret = self.secrets.remove(name).map_or(new, |(json, _)| json);
        let before = secret["data"].clone();
        edit(&mut secret);
        if secret["data"] != before {
            let fields = json!({ "f:data": { "f:tls.crt": {} } });
            secret["metadata"]["managedFields"] =
                json!([{ "manager": "someone", "time": self.time, "fieldsV1": fields }]);
        }
        secret["metadata"]["resourceVersion"] = json!(self.next_id());
        let parsed: SecretOrConfigMap = serde_json::from_value(secret.clone()).unwrap();
        self.secrets.insert(name.to_owned(), (secret, Arc::new((&parsed).into())));
    }

    /// Writes the Secret as another issuer would.
    pub(super) fn issue(&mut self, name: &str, leaf: Option<&Issued>, cas: &[Certificate]) {
        self.edit_secret(name, |secret| set_data(secret, leaf, Some(cas)));
    }

    pub(super) fn write_secret(&mut self, update: &SecretUpdate) {
        let stored = self.secret(&update.object.name);
        assert_eq!(update.version, stored.and_then(|it| it.metadata.resource_version.clone()));
        let changes_data = update.new_leaf.is_some() || update.cas.is_some();
        assert!(!(changes_data && stored.is_some_and(|it| it.is_immutable)));
        self.edit_secret(&update.object.name, |secret| {
            set_data(secret, update.new_leaf.as_ref().map(|it| &it.issued), update.cas.as_deref());
            secret["metadata"]["labels"] = json!({ MANAGED_LABEL: "true" });
            secret["metadata"]["annotations"] =
                json!({ WRITTEN: record::encode_line(&update.write_record) });
        });
    }

    pub(super) fn forget_write(&mut self, name: &str) {
        self.edit_secret(name, |secret| secret["metadata"]["annotations"] = json!({}));
    }

    pub(super) fn state(&self, name: &str) -> Arc<StateSecret> {
        let object = state_object(name);
        self.states
            .get(&object)
            .cloned()
            .unwrap_or_else(|| Arc::new(StateSecret::new(object, None)))
    }

    pub(super) fn delete_state(&mut self, name: &str) {
        self.states.remove(&state_object(name));
    }

    /// The records are encoded and read again, as they are in a real Secret.
    pub(super) fn write_state(&mut self, update: &StateUpdate) {
        let created = self.states.get(&update.object).map_or(self.time, |state| state.created);
        let encoded = update.records.encode();
        let data: BTreeMap<_, _> = encoded
            .iter()
            .filter_map(|(key, bytes)| Some((key, ByteString(bytes.as_ref()?.to_vec()))))
            .collect();
        let annotations = update.annotations();
        let annotations: BTreeMap<_, _> =
            annotations.into_iter().filter(|(_, it)| it.is_some()).collect();
        let metadata = json!({ "resourceVersion": self.next_id(), "creationTimestamp": created, "annotations": annotations });
        let secret = serde_json::from_value(json!({ "metadata": metadata, "data": data })).unwrap();
        let state = StateSecret::new(update.object.clone(), Some(&secret));
        self.states.insert(update.object.clone(), Arc::new(state));
    }

    /// Sets the caBundle of the APIService that calls `service`.
    pub(super) fn set_bundle(
        &mut self,
        service: &'static str,
        cas: &[Certificate],
        was_written_by_us: bool,
    ) {
        let target = InjectionTarget {
            object: Kind::ApiService.named("", service),
            uid: service.to_owned(),
            webhook: None,
            calls: CallTarget::Service {
                service: Kind::Service.named(NAMESPACE, service),
                port: 443,
                path: String::new(),
            },
            ca_bundle: Some(ByteString(to_pem(cas).into())),
            skips_verification: false,
            was_written_by_us,
            other_manager: None,
        };
        self.left_behind.remove(service);
        self.targets.insert(service, (target, cas.to_vec()));
    }

    pub(super) fn bundle(&self, service: &str) -> &[Certificate] {
        self.targets.get(service).map_or(&[], |(_, cas)| cas)
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = (&'static str, Target)> {
        self.targets
            .iter()
            .map(|(name, (it, cas))| (*name, Target { field: it.clone(), cas: cas.clone() }))
    }

    /// Deletes the Namespace and makes it again. The state and the caBundles are not in it.
    pub(super) fn recreate_namespace(&mut self) {
        self.namespace = NamespaceIdentity { uid: self.next_id(), created: self.time };
        self.secrets.clear();
        self.left_behind = self.targets.keys().copied().collect();
        for (name, resource) in std::mem::take(&mut self.resources) {
            self.apply(name, serde_json::to_value(resource.spec).unwrap());
        }
    }

    pub(super) fn new_ca(&self) -> Issued {
        issue::authority(duration::days(365), self.time).unwrap()
    }

    pub(super) fn new_leaf(&self, ca: &Issued, services: &[&str]) -> Issued {
        let names =
            services.iter().map(|name| AltName::Dns(format!("{name}.{NAMESPACE}.svc"))).collect();
        let spec = LeafSpec {
            names,
            usages: vec![Usage::Server, Usage::Client],
            lifetime: duration::days(90),
        };
        issue::leaf(&spec, ca, self.time).unwrap()
    }
}

fn state_object(secret: &str) -> ObjectRef {
    StateSecret::object_for("certshift", &Kind::Secret.named(NAMESPACE, secret))
}

fn set_data(secret: &mut Value, leaf: Option<&Issued>, cas: Option<&[Certificate]>) {
    let pair = leaf
        .map(|it| [("tls.crt", it.certificate.to_pem()), ("tls.key", it.key.to_pem().to_string())]);
    for (key, pem) in pair.into_iter().flatten().chain(cas.map(|cas| ("ca.crt", to_pem(cas)))) {
        secret["data"][key] = json!(ByteString(pem.into()));
    }
}
