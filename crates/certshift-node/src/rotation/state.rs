//! The state that all nodes follow, and the order of its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use certshift_core::record::Record;
use certshift_core::sealing::Sealed;
use certshift_core::{Certificate, PublicKey, duration};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::signed::Signable;
use super::signer::Signer;
use super::step::{Position, Step};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    pub id: String,
    /// Rises with each change, also from one rotation to the next.
    pub counter: u64,
    pub purpose: Purpose,
    pub step: Step,
    pub is_aborting: bool,
    pub signers: BTreeSet<Signer>,
    /// The lifetime of the new CA certificates.
    pub lifetime_seconds: u64,
    /// Whether the API servers, and etcd with them, are restarted where they need it.
    pub restarts_api_servers: bool,
    /// The nodes that no step waits for.
    pub skipped: BTreeSet<String>,
    pub started: Timestamp,
    /// When the step began, or a worker last got its turn.
    pub progressed: Timestamp,
    pub control_planes: usize,
    pub workers: usize,
    /// These two are empty until [`Step::Enrol`] has ended.
    pub cas: BTreeMap<Signer, Change<Certificate>>,
    pub token_key: Option<Change<PublicKey>>,
    /// Each new CA as its predecessor signed it, from earlier rotations too.
    pub cross_signed: Vec<Certificate>,
    /// The keys, for each control-plane node that has asked for them.
    pub sealed_keys: BTreeMap<String, Sealed>,
    /// The worker that may restart its kubelet. A kubelet may not take the renewal Lease itself.
    pub turn: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// New keys replace the old ones.
    Rotate,
    /// The CAs are signed again with the same keys, and a later expiry.
    Extend,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change<T> {
    pub old: T,
    pub new: T,
}

impl Rotation {
    /// Returns the first state, for one control-plane node and with no restart of its API server.
    pub fn new(id: String, purpose: Purpose, signers: BTreeSet<Signer>, now: Timestamp) -> Self {
        Self {
            id,
            counter: 0,
            purpose,
            step: Step::Enrol,
            is_aborting: false,
            signers,
            lifetime_seconds: DEFAULT_CA_LIFETIME.as_secs(),
            restarts_api_servers: false,
            skipped: BTreeSet::new(),
            started: now,
            progressed: now,
            control_planes: 1,
            workers: 0,
            cas: BTreeMap::new(),
            token_key: None,
            cross_signed: Vec::new(),
            sealed_keys: BTreeMap::new(),
            turn: None,
        }
    }

    pub fn position(&self) -> Position {
        Position { id: self.id.clone(), step: self.step, is_aborting: self.is_aborting }
    }

    pub fn is_active(&self) -> bool {
        self.step != Step::Done
    }

    /// Returns the step after this one. [`Step::Wait`] is left only at a person's request.
    pub fn next_step(&self) -> Step {
        match (self.step, self.purpose) {
            (Step::Enrol, Purpose::Rotate) => Step::Distribute,
            (Step::Enrol | Step::Distribute, _) => Step::Configure,
            (Step::Configure, _) => Step::Trust,
            (Step::Trust, Purpose::Rotate) => Step::Switch,
            (Step::Trust | Step::Switch, _) => Step::Kubelets,
            (Step::Kubelets, Purpose::Extend) | (Step::Prune | Step::Done, _) => Step::Done,
            (Step::Kubelets, _) if !self.is_aborting => Step::Wait,
            (Step::Kubelets | Step::Wait, _) => Step::Distrust,
            (Step::Distrust, _) => Step::Prune,
        }
    }

    /// Returns the step at which an abort begins, or `None` if there is no way back.
    pub fn first_step_of_abort(&self) -> Option<Step> {
        match self.step {
            _ if self.is_aborting => None,
            Step::Enrol | Step::Distribute | Step::Configure => Some(Step::Done),
            _ if self.purpose == Purpose::Extend => None,
            // Nothing has been signed with the new keys yet.
            Step::Trust => Some(Step::Distrust),
            Step::Switch | Step::Kubelets | Step::Wait => Some(Step::Switch),
            Step::Distrust | Step::Prune | Step::Done => None,
        }
    }

    /// Returns the certificates that link `leaf` to the CAs before its own, nearest first.
    pub fn chain_of(&self, leaf: &Certificate, now: Timestamp) -> Vec<&Certificate> {
        let issuer_of = |child: &Certificate| {
            let mut usable = self.cross_signed.iter().filter(|it| !it.validity().is_expired(now));
            usable.find(|cross| child.is_issued_by(cross))
        };
        let chain = std::iter::successors(issuer_of(leaf), |child| issuer_of(child));
        chain.take(self.cross_signed.len()).collect()
    }

    /// Returns when the first of the CAs' old certificates expires. That is unknown if the CA that
    /// the servers keep in memory had been extended by other means, such as `node extend`.
    pub fn old_expiry(&self) -> Option<Timestamp> {
        let in_memory = [Signer::Etcd, Signer::Cluster].iter().find_map(|it| self.cas.get(it));
        in_memory.filter(|change| change.old != change.new)?;
        self.cas.values().map(|change| change.old.validity().not_after).min()
    }

    /// Whether an extension leaves a CA that lasts until `expiry` as it is. One that lasts about as
    /// long already stays, so that a second run only finishes the first, also weeks later.
    pub fn keeps_expiry(&self, signer: Signer, expiry: Timestamp, now: Timestamp) -> bool {
        let lifetime = Duration::from_secs(self.lifetime_seconds);
        let is_from_last_extension =
            self.cas.get(&signer).is_some_and(|last| last.new.validity().not_after == expiry);
        let tolerance = match is_from_last_extension {
            true => lifetime / 10,
            false => duration::days(1).min(lifetime / 10),
        };
        duration::between(now, expiry) >= lifetime - tolerance
    }

    /// Returns the old and the new cluster CA, once they are known.
    pub fn cluster_cas(&self) -> impl Iterator<Item = &Certificate> {
        self.cas.get(&Signer::Cluster).into_iter().flat_map(|change| [&change.old, &change.new])
    }
}

pub const DEFAULT_CA_LIFETIME: Duration = duration::days(3650);

impl Change<Certificate> {
    /// Whether `certificate` is the old CA or the new one, with any dates.
    pub fn concerns(&self, certificate: &Certificate) -> bool {
        certificate.is_same_ca(&self.old) || certificate.is_same_ca(&self.new)
    }

    pub fn has_issued(&self, leaf: &Certificate) -> bool {
        leaf.is_issued_by(&self.old) || leaf.is_issued_by(&self.new)
    }
}

impl Record for Rotation {
    const VERSION: u32 = 1;
}

impl Signable for Rotation {
    const CONTEXT: &str = "certshift cluster state";
}
