//! Decides what is written to the Secret of a certificate that certshift issues.

use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::issue::{self, Issued, LeafSpec};
use certshift_core::rotation::{self, CaStore, StoredLeaf};
use certshift_core::{AltName, Fingerprint, Problem, duration};
use certshift_kube::Kind;

use super::bundles::Bundles;
use super::immutable;
use super::inputs::Inputs;
use super::member_names::{self, NamedService};
use crate::certificate_secret::KeyState;
use crate::certificates::memory::Memory;
use crate::certificates::step::{NewLeaf, SecretUpdate};
use crate::shared_ca::SharedCa;
use crate::write_record::{SecretContent, SecretWriteRecord};
use crate::x509::{are_same, root_of};

pub(super) struct OwnSecret<'a> {
    inputs: Inputs<'a>,
    /// What the Secret holds now, whoever wrote it.
    pub(super) record: SecretWriteRecord,
    /// The names of the spec, and those that a former caller still needs.
    wanted: LeafSpec,
    /// The same in the forms that a shared CA may sign, for a member.
    wanted_from_shared: Option<LeafSpec>,
    /// The CA of the stored leaf, if it is in the store or in a caBundle.
    issuer: Option<Fingerprint>,
}

impl<'a> OwnSecret<'a> {
    pub(super) fn new(
        inputs: Inputs<'a>,
        store: &CaStore,
        bundles: &Bundles<'_>,
        memory: &Memory,
    ) -> Self {
        let Inputs { observation, spec, settings, .. } = inputs;
        let (secret, known) = (observation.secret.as_deref(), store.certificates());
        let content = SecretContent {
            chain: observation.chain(),
            issuer: root_of(observation.chain(), &known),
            authorities: observation.secret_cas(),
        };
        let last_written = secret.and_then(|secret| secret.last_written);
        let written = secret.and_then(|secret| secret.write_record.as_ref());
        let mut record =
            SecretWriteRecord::after(written, content, last_written.unwrap_or_default())
                .stored_at(last_written);
        record.replaces_immutable =
            immutable::is_replaced(observation, memory, record.replaces_immutable);

        let wanted =
            spec.leaf_with(bundles.kept_services.iter().copied(), &settings.cluster_domain);
        // `ca.crt` is left out, or whoever may write the Secret could bring a CA into a caBundle.
        let in_bundles = bundles.managed.iter().flat_map(|target| &target.cas);
        let issuer = content.issuer.or_else(|| root_of(content.chain, in_bundles));
        let wanted_from_shared =
            spec.shared.as_ref().map(|ca| member_leaf(inputs, ca, &bundles.kept_services));
        Self { inputs, record, wanted, wanted_from_shared, issuer }
    }

    /// Whether the Secret holds what certshift last wrote.
    pub(super) fn is_as_written(&self) -> bool {
        self.written().is_some_and(|written| written.content_id() == self.record.content_id())
    }

    /// What the state should say. An earlier UID stays until the Secret says that it has replaced that.
    pub(super) fn immutable_uid(&self) -> Option<String> {
        let observation = self.inputs.observation;
        let is_noted = self.written().is_some_and(|written| written.replaces_immutable);
        let earlier = observation.state.immutable_uid.clone();
        let awaits_note = self.record.replaces_immutable && !is_noted;
        earlier.filter(|_| awaits_note).or_else(|| immutable::present_uid(observation))
    }

    pub(super) fn stored_leaf(&self, store: &CaStore) -> Option<StoredLeaf> {
        let secret =
            self.inputs.observation.secret.as_ref().filter(|it| it.key == KeyState::Matches)?;
        let leaf = secret.chain.first()?;
        let is_adopted = self.issuer.is_none_or(|id| store.signer(id).is_none());
        Some(StoredLeaf {
            id: leaf.fingerprint(),
            issuer: self.issuer,
            validity: leaf.validity(),
            as_specified: is_adopted
                || self.wanted_from_shared_ca(self.issuer).unwrap_or(&self.wanted).describes(leaf),
        })
    }

    /// What `rotation` means for the Secret, or `None` if that is up to date.
    pub(super) fn update(
        &self,
        store: &CaStore,
        rotation: &rotation::Plan,
        bundles: &Bundles<'_>,
    ) -> Result<Option<SecretUpdate>, Problem> {
        let Inputs { observation, spec, .. } = self.inputs;
        let renewal =
            rotation.renewal(0).and_then(|(id, reason)| Some((store.signer(id)?, reason)));
        let new_leaf = renewal
            .filter(|(signer, _)| self.may_issue_from(signer, store, bundles))
            .map(|(signer, reason)| self.new_leaf(&signer, reason))
            .transpose()?;
        let chain = new_leaf.as_ref().map(|it| std::slice::from_ref(&it.issued.certificate));
        let (chain, trusted) = (chain.unwrap_or(observation.chain()), store.bundle());
        let content = SecretContent {
            chain,
            issuer: root_of(chain, &store.certificates()),
            authorities: &trusted,
        };
        let mut write_record =
            SecretWriteRecord::after(Some(&self.record), content, self.inputs.wall());
        if observation.do_pods_await_secret() {
            write_record = write_record.stored_before_any_pod();
        }

        let secret = observation.secret.as_deref();
        let is_current = new_leaf.is_none()
            && secret
                .is_some_and(|secret| secret.has_managed_label && are_same(&secret.cas, &trusted))
            && self.written().is_some_and(|written| !written.differs_from(&write_record));
        if is_current || chain.is_empty() {
            return Ok(None);
        }
        Ok(Some(SecretUpdate {
            object: spec.secret.clone(),
            version: secret.and_then(|secret| secret.metadata.resource_version.clone()),
            // cert-controller makes a new CA when its `ca.key` goes, so that key stays as long as its leaf does.
            removes_ca_key: new_leaf.is_some() && secret.is_some_and(|secret| secret.has_ca_key),
            new_leaf,
            cas: (!are_same(observation.secret_cas(), &trusted)).then_some(trusted),
            write_record,
        }))
    }

    /// How long the leaf must still wait for its turn in the `Switching` of a shared CA.
    pub(super) fn time_until_turn(&self, store: &CaStore) -> Option<Duration> {
        let shared =
            self.inputs.spec.shared.as_ref().filter(|_| store.phase == Phase::Switching)?;
        let leaf = self
            .inputs
            .observation
            .leaf()
            .filter(|_| self.issuer != Some(store.newest.certificate.fingerprint()))?;
        shared
            .pace
            .turn_of(leaf.fingerprint())
            .checked_sub(self.inputs.now())
            .filter(|wait| !wait.is_zero())
    }

    /// Returns `None` unless `issuer` is a shared CA.
    fn wanted_from_shared_ca(&self, issuer: Option<Fingerprint>) -> Option<&LeafSpec> {
        self.inputs.spec.shared.as_ref()?.store.find(issuer?)?;
        self.wanted_from_shared.as_ref()
    }

    fn written(&self) -> Option<&SecretWriteRecord> {
        self.inputs.observation.secret.as_ref()?.write_record.as_ref()
    }

    /// A leaf from another CA waits for the caBundles and for its turn, unless the present leaf cannot wait: it must
    /// be from a trusted CA, and have over a tenth of its lifetime left.
    fn may_issue_from(&self, signer: &Issued, store: &CaStore, bundles: &Bundles<'_>) -> bool {
        let (observation, now) = (self.inputs.observation, self.inputs.wall());
        let has_time_left = |leaf: StoredLeaf| {
            leaf.validity.contains(now)
                && duration::between(now, leaf.validity.not_after) > leaf.validity.lifetime() / 10
        };
        let can_wait = root_of(observation.chain(), &store.bundle()).is_some()
            && self.stored_leaf(store).is_some_and(has_time_left);
        self.issuer == Some(signer.certificate.fingerprint())
            || (bundles.all_hold(&signer.certificate)
                && observation.target_gaps.is_empty()
                && self.time_until_turn(store).is_none())
            || !can_wait
    }

    fn new_leaf(&self, signer: &Issued, reason: &str) -> Result<NewLeaf, Problem> {
        let now = self.inputs.wall();
        let issued = match self.wanted_from_shared_ca(Some(signer.certificate.fingerprint())) {
            Some(wanted) => {
                let name = member_names::common_name(&self.inputs.spec.resource.object);
                issue::named_leaf(&name, wanted, signer, now)?
            }
            None => issue::leaf(&self.wanted, signer, now)?,
        };
        let issuer = signer.certificate.subject().short();
        let lifetime = duration::format(issued.certificate.validity().lifetime());
        let summary = format!("new leaf from {issuer}, good for {lifetime}, because {reason}");
        Ok(NewLeaf { issued, summary })
    }
}

/// A Service that cannot be seen may be between a delete and a create, so its wildcards stay.
pub(super) fn member_leaf(inputs: Inputs<'_>, ca: &SharedCa, kept_services: &[&str]) -> LeafSpec {
    let Inputs { observation, spec, settings, .. } = inputs;
    let namespace = &spec.secret.namespace;
    let had_wildcard = |name| {
        let wildcard = AltName::Dns(format!("*.{name}.{namespace}.svc"));
        observation.leaf().is_some_and(|leaf| leaf.alt_names().contains(&wildcard))
    };
    let named = |name| {
        let service = observation.service(&Kind::Service.named(namespace, name));
        NamedService {
            name,
            is_headless: service.map_or_else(|| had_wildcard(name), |it| it.is_headless),
        }
    };
    let services =
        spec.services.iter().map(|it| it.name.as_str()).chain(kept_services.iter().copied());
    let names = member_names::alt_names(
        &ca.name,
        &spec.resource.object,
        services.map(named),
        &settings.cluster_domain,
    );
    LeafSpec { names, ..spec.leaf.clone() }
}
