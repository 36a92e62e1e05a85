//! A healthy cluster, and a rotation of all its signers at any step.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use certshift_core::issue::{self, Issued};
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem, PublicKey, duration};
use certshift_node::{Change, NodeFacts, Purpose, Rotation, Signer, SignerFacts, Step};
use jiff::Timestamp;
use testkit::{Ca, Leaf};

use crate::peers::NOT_READY;
use crate::rotation::policy::admission::{Admission, Admitted};
use crate::rotation::policy::member::{Member, Role};
use crate::rotation::records::{Action, Order, Report};

pub(super) const STEPS: [Step; 10] = {
    use Step::*;
    [Enrol, Distribute, Configure, Trust, Switch, Kubelets, Wait, Distrust, Prune, Done]
};
pub(super) const LIFETIME: Duration = duration::days(7300);

pub(super) static CLUSTER_CA: LazyLock<Generations> = LazyLock::new(|| generations("kubernetes"));
pub(super) static ETCD_CA: LazyLock<Generations> = LazyLock::new(|| generations("etcd-ca"));
pub(super) static PROXY_CA: LazyLock<Generations> = LazyLock::new(|| generations("proxy-ca"));
/// Only the keys of these are used.
pub(super) static TOKENS: LazyLock<Generations> = LazyLock::new(|| generations("tokens"));

pub(super) struct Generations {
    pub(super) old: Issued,
    pub(super) new: Issued,
    pub(super) cross_signed: Certificate,
    /// The old CA with a later expiry.
    pub(super) extended: Certificate,
}

fn generations(name: &str) -> Generations {
    let old = issued(&Ca::new(name).own);
    let next = issue::successor(&old, LIFETIME, now()).unwrap();
    let extended = issue::extend(&old, LIFETIME, now()).unwrap();
    Generations { old, new: next.authority, cross_signed: next.cross_signed, extended }
}

pub(super) fn issued(leaf: &Leaf) -> Issued {
    let mut contents = Contents::parse("", leaf.combined().as_bytes(), None).unwrap();
    Issued { certificate: contents.certificates.remove(0), key: contents.keys.remove(0) }
}

pub(super) fn now() -> Timestamp {
    static NOW: LazyLock<Timestamp> = LazyLock::new(|| duration::whole_second(Timestamp::now()));
    *NOW
}

pub(super) fn minutes_ago(minutes: u64) -> Timestamp {
    duration::before(now(), Duration::from_secs(minutes * 60))
}

pub(super) fn in_days(days: u64) -> Timestamp {
    duration::after(now(), duration::days(days))
}

pub(super) fn names(list: &str) -> BTreeSet<String> {
    list.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn problem(code: Code, source: &str) -> Problem {
    Problem::new(code, source, "is at fault", "repair it")
}

pub(super) fn rotation(step: Step) -> Rotation {
    let cas = Signer::CAS.into_iter().zip([&*CLUSTER_CA, &*ETCD_CA, &*PROXY_CA]);
    let change = |it: &Generations| Change {
        old: it.old.certificate.clone(),
        new: it.new.certificate.clone(),
    };
    let [old, new] = [&TOKENS.old, &TOKENS.new].map(|it| PublicKey::of(&it.key).unwrap());
    Rotation {
        step,
        counter: 7,
        restarts_api_servers: true,
        cross_signed: cas.clone().map(|(_, it)| it.cross_signed.clone()).collect(),
        cas: cas.map(|(signer, it)| (signer, change(it))).collect(),
        token_key: Some(Change { old, new }),
        ..Rotation::new("r1".to_owned(), Purpose::Rotate, Signer::ALL.into(), minutes_ago(1))
    }
}

pub(super) fn aborting(step: Step) -> Rotation {
    Rotation { is_aborting: true, ..rotation(step) }
}

/// An extension of the cluster CA alone.
pub(super) fn extension(step: Step) -> Rotation {
    let change =
        Change { old: CLUSTER_CA.old.certificate.clone(), new: CLUSTER_CA.extended.clone() };
    Rotation {
        purpose: Purpose::Extend,
        signers: [Signer::Cluster].into(),
        cas: [(Signer::Cluster, change)].into(),
        token_key: None,
        cross_signed: Vec::new(),
        ..rotation(step)
    }
}

/// Nodes that have done the present step of `rotation`. Those named `cp…` are the control plane.
pub(super) struct Cluster {
    pub(super) rotation: Option<Rotation>,
    pub(super) members: Vec<Member>,
}

/// Makes one thing wrong with a [`Cluster`].
pub(super) type Edit = fn(&mut Cluster);

impl Cluster {
    pub(super) fn new(rotation: impl Into<Option<Rotation>>) -> Self {
        Self::of("cp1 cp2 cp3 w1 w2", rotation)
    }

    pub(super) fn of(nodes: &str, rotation: impl Into<Option<Rotation>>) -> Self {
        let rotation = rotation.into();
        let members = nodes.split(' ').map(|name| member(name, rotation.as_ref())).collect();
        Self { rotation, members }
    }

    pub(super) fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    pub(super) fn state(&mut self) -> &mut Rotation {
        self.rotation.as_mut().unwrap()
    }

    pub(super) fn node(&mut self, name: &str) -> &mut Member {
        self.members.iter_mut().find(|it| it.name == name).unwrap()
    }

    pub(super) fn report(&mut self, name: &str) -> &mut Report {
        self.node(name).report.as_mut().unwrap()
    }

    pub(super) fn facts(&mut self, name: &str, signer: Signer) -> &mut SignerFacts {
        self.report(name).facts.signers.entry(signer).or_default()
    }

    pub(super) fn switch_off(&mut self, name: &str) {
        self.node(name).fault = Some(NOT_READY.to_owned());
    }

    pub(super) fn lag(&mut self, name: &str) {
        self.report(name).lagging = vec!["it has 1 file to write".to_owned()];
    }

    /// `flags` has `restart` for `--allow-api-restart`, and the names of the nodes to skip.
    pub(super) fn admit(&self, action: Action, flags: &str) -> Result<Admitted, Vec<Problem>> {
        let mut skipped = names(flags);
        let order = Order { action, allows_api_restart: skipped.remove("restart"), skipped };
        let (current, members) = (self.rotation.as_ref(), &self.members);
        Admission { order: &order, id: "r2", current, members, now: now() }.decide()
    }
}

pub(super) fn rotate(signers: &[Signer]) -> Action {
    let signers = signers.iter().copied().collect();
    Action::Rotate { signers, lifetime_seconds: LIFETIME.as_secs() }
}

pub(super) const EXTEND: Action = Action::Extend { lifetime_seconds: LIFETIME.as_secs() };
pub(super) const FINISH: Action = Action::Finish { is_forced: false };

fn member(name: &str, rotation: Option<&Rotation>) -> Member {
    let (role, signers) = match name.starts_with("cp") {
        true => (Role::ControlPlane, &Signer::ALL[..]),
        false => (Role::Worker, &[Signer::Cluster][..]),
    };
    let facts = |signer: &Signer| SignerFacts {
        key_id: Some(signer.to_string()),
        needs_api_restart: matches!(signer, Signer::Etcd | Signer::ServiceAccount),
        ..SignerFacts::default()
    };
    let signers = signers.iter().map(|signer| (*signer, facts(signer))).collect();
    let report = Report {
        node: name.to_owned(),
        checked: now(),
        facts: NodeFacts { signers, ..NodeFacts::default() },
        position: rotation.map(Rotation::position),
        counter: rotation.map_or(0, |it| it.counter),
        ..Report::default()
    };
    Member {
        name: name.to_owned(),
        role,
        fault: None,
        api_server: None,
        kubelet: None,
        report: Some(report),
        has_unsigned_report: false,
        has_had_agent: true,
        belongs_to_cluster_api: false,
    }
}
