//! What a node tells the cluster before a rotation, so that one that cannot work is refused.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::issue::{Issued, can_cross_sign};
use certshift_core::{Certificate, Code, Problem, PublicKey, duration};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::flags::{SIGNING_KEY_FLAG, is_in_manifest, manifest_edit, shutdown_flags, signer_flag};
use crate::names::Component;
use crate::observe::observation::Observation;
use crate::observe::pem_file::SIGNER_FLAGS;
use crate::observe::rotation::files::KeyFile;
use crate::observe::rotation::observation::RotationObservation;
use crate::plan::file_write::{check_key_can_change, not_editable};
use crate::rotation::signer::Signer;

/// The cross-signed certificate expires with the old CA, and the rotation depends on it.
const MIN_TIME_LEFT: Duration = duration::days(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFacts {
    /// A worker has only the cluster CA.
    pub signers: BTreeMap<Signer, SignerFacts>,
    pub has_signer_flag: bool,
    pub has_shutdown_delay: bool,
    /// Why the API server's manifest cannot be given a shutdown delay.
    pub cannot_add_shutdown_delay: Option<Problem>,
    /// The further static Pods that mount a kubeconfig, such as kube-vip.
    pub other_users: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignerFacts {
    /// The id of the public key, which must be the same on every node.
    pub key_id: Option<String>,
    pub expires: Option<Timestamp>,
    /// Why this node can neither extend nor rotate it.
    pub obstacle: Option<Problem>,
    /// Why this node cannot rotate it.
    pub obstacle_to_rotation: Option<Problem>,
    /// Whether the API server reads it only at its start.
    pub needs_api_restart: bool,
}

impl NodeFacts {
    pub fn of(observation: &RotationObservation) -> Self {
        let inventory = &observation.node.inventory;
        if inventory.layout.is_worker() {
            let issuer = inventory.kubelet_client().and_then(|it| inventory.issuer_of(it.leaf()));
            let facts = issuer.map(|it| (Signer::Cluster, SignerFacts::of_ca(it.certificate)));
            return Self { signers: facts.into_iter().collect(), ..Self::default() };
        }
        let (layout, users) = (&inventory.layout, observation.files.users.iter());
        let others = users.map(|it| it.component()).filter(|it| matches!(it, Component::Other(_)));
        Self {
            signers: Signer::ALL
                .map(|signer| (signer, SignerFacts::of(observation, signer)))
                .into(),
            has_signer_flag: signer_flag(layout).is_some_and(|it| is_in_manifest(layout, &it)),
            has_shutdown_delay: shutdown_flags(layout).iter().all(|it| is_in_manifest(layout, it)),
            cannot_add_shutdown_delay: manifest_edit(observation, &shutdown_flags(layout)).err(),
            other_users: others.map(ToString::to_string).collect(),
        }
    }
}

impl SignerFacts {
    fn of(observation: &RotationObservation, signer: Signer) -> Self {
        let node = &observation.node;
        let facts = match signer {
            Signer::ServiceAccount => token_key(observation).and_then(|file| {
                Ok(Self { key_id: Some(PublicKey::of(&file.key)?.id()), ..Self::default() })
            }),
            _ => current_ca(node, signer).map(|ca| Self {
                obstacle_to_rotation: check_rotation(observation, signer, &ca.certificate).err(),
                ..Self::of_ca(&ca.certificate)
            }),
        };
        let verifies_kubelets =
            node.inventory.pem_file(&Component::ApiServer, "kubelet-certificate-authority");
        let needs_api_restart = match signer {
            Signer::Cluster => verifies_kubelets.is_some(),
            Signer::FrontProxy => false,
            Signer::Etcd | Signer::ServiceAccount => true,
        };
        let facts =
            facts.unwrap_or_else(|problem| Self { obstacle: Some(problem), ..Self::default() });
        Self { needs_api_restart, ..facts }
    }

    fn of_ca(ca: &Certificate) -> Self {
        let key_id = Some(PublicKey::in_certificate(ca).id());
        Self { key_id, expires: Some(ca.validity().not_after), ..Self::default() }
    }
}

/// Returns the root that signs on this node, with its key.
pub(super) fn current_ca(node: &Observation, signer: Signer) -> Result<Issued, Problem> {
    let external = |source: &dyn std::fmt::Display, message| {
        Problem::new(Code::ExternalCa, source, message, "change it with the tool that made it")
    };
    if signer == Signer::Etcd && !node.inventory.layout.has_kubeadm_etcd() {
        return Err(external(&"etcd", "is external, so kubeadm does not manage its CA"));
    }
    let authority = signer.authority().and_then(|name| node.inventory.authority(name));
    let authority = authority.ok_or_else(|| {
        Problem::new(
            Code::Unreadable,
            format!("the {signer}"),
            "cannot be read",
            "see certshift node check",
        )
    })?;
    let ca = authority.signing().map_err(|problem| {
        problem.with_fix(
            "put the CA's key on every control-plane node, or change the CA where its key is",
        )
    })?;
    if !ca.certificate.is_issued_by(&ca.certificate) {
        return Err(external(
            &authority.source,
            "is not a root, so only the CA above it can sign it",
        ));
    }
    Ok(ca)
}

/// Returns the file of the key that signs tokens, if the components use it as kubeadm sets it up.
pub(super) fn token_key(observation: &RotationObservation) -> Result<&KeyFile, Problem> {
    let (files, layout) = (&observation.files, &observation.node.inventory.layout);
    let unusual = |message: &str| {
        let fix = "set it up as kubeadm does, or leave it out by naming the CAs with --ca";
        Problem::new(Code::ExternalCa, format!("the {}", Signer::ServiceAccount), message, fix)
    };
    let mut keys = files.keys.iter().filter(|file| file.signer == Signer::ServiceAccount);
    let file = keys.next().ok_or_else(|| unusual("is not in a file on this node"))?;
    let public = PublicKey::of(&file.key)?;
    if keys.any(|other| PublicKey::of(&other.key).ok().as_ref() != Some(&public)) {
        return Err(unusual("differs between the API server and the controller-manager"));
    }
    if !files.token_public_keys.iter().any(|it| PublicKey::all_in(&it.bytes).contains(&public)) {
        return Err(unusual("is not a PUBLIC KEY in the last --service-account-key-file"));
    }
    let issuer =
        layout.container(&Component::ApiServer).and_then(|it| it.flag("service-account-issuer"));
    if !issuer.is_some_and(|url| url.starts_with("https://")) {
        return Err(unusual("cannot be probed, since --service-account-issuer is no HTTPS URL"));
    }
    Ok(file)
}

fn check_rotation(
    observation: &RotationObservation,
    signer: Signer,
    ca: &Certificate,
) -> Result<(), Problem> {
    let Observation { inventory, now, .. } = &observation.node;
    let refusal =
        |code, message: &str, fix| Err(Problem::new(code, format!("the {signer}"), message, fix));
    if !can_cross_sign(ca) {
        let message = "may not sign another CA, so old clients could not be kept working";
        return refusal(Code::Nonconforming, message, "replace it by hand, with an outage");
    }
    if duration::between(*now, ca.validity().not_after) < MIN_TIME_LEFT {
        return refusal(
            Code::Expiring,
            "has under a day left",
            "first run: certshift cluster extend",
        );
    }
    if observation.files.keys.iter().any(|it| it.signer != signer && it.key.belongs_to(ca)) {
        let message = "has the same key as another CA, or as the service accounts";
        return refusal(Code::Nonconforming, message, "give each a key of its own first");
    }
    let leaves = inventory.certificates.iter().filter(|it| it.leaf().is_issued_by(ca));
    leaves
        .filter(|it| !it.name().is_managed_by_kubelet())
        .try_for_each(|it| check_key_can_change(inventory, it))?;
    for bundle in &observation.files.bundles {
        let (pem, has_ca) =
            (bundle.pem()?, bundle.contents()?.certificates.iter().any(|it| it.is_same_ca(ca)));
        let is_pem = certshift_core::read::position(&pem, b"-----BEGIN ").is_some();
        if has_ca && (!is_pem || bundle.fill(&bundle.bytes, &pem).is_none()) {
            return Err(not_editable(bundle));
        }
    }
    if signer == Signer::Cluster { check_controller_manager(observation) } else { Ok(()) }
}

fn check_controller_manager(observation: &RotationObservation) -> Result<(), Problem> {
    let (inventory, component) = (&observation.node.inventory, Component::ControllerManager);
    let key = inventory.pem_file(&component, SIGNING_KEY_FLAG);
    let mut own_keys = observation.files.keys.iter().filter(|file| file.signer == Signer::Cluster);
    let has_own_key = key.is_some_and(|key| own_keys.any(|it| it.location.target == key.target));
    let has_other_signer =
        SIGNER_FLAGS.iter().skip(1).any(|(flag, _)| inventory.pem_file(&component, flag).is_some());
    match signer_flag(&inventory.layout).filter(|_| has_own_key && !has_other_signer) {
        Some(flag) => manifest_edit(observation, &[flag]).map(drop),
        None => {
            let message = "does not sign the kubelets' certificates with the cluster CA alone";
            let fix = "give it only --cluster-signing-cert-file and --cluster-signing-key-file, as kubeadm does";
            Err(Problem::new(Code::ExternalCa, component, message, fix))
        }
    }
}
