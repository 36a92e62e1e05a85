//! A stand-in for a `ClusterAuthority`. It ends a phase on its members' reports, with no soak.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::{Evidence, Phase, UnverifiedPolicy};
use certshift_core::rotation::{self, CaStore, Now, Observed, Policy, Requests};
use certshift_core::{Certificate, duration};
use certshift_kube::Kind;
use jiff::Timestamp;

use super::cluster::SOAK;
use crate::pod_evidence::GateProgress;
use crate::shared_ca::{AuthorityView, ReissuePace, Report, SharedCa};

const POLICY: Policy = Policy {
    lifetime: duration::days(1825),
    soak: Duration::from_secs(SOAK),
    unverified: UnverifiedPolicy::Hold,
};

pub(super) struct SharedModel {
    ca: Arc<SharedCa>,
    pub(super) reports: BTreeMap<&'static str, Report>,
    /// Every CA that it has had.
    pub(super) history: Vec<Certificate>,
}

impl SharedModel {
    pub(super) fn new(now: Timestamp) -> Self {
        let store = next_store(None, Requests::default(), now);
        let history = store.certificates();
        let ca = SharedCa {
            name: "internal".to_owned(),
            store,
            state: Kind::Secret.named("certshift", "authority.internal"),
            state_uid: "state".to_owned(),
            state_version: String::new(),
            policy: POLICY,
            selector: String::new(),
            config_map_name: String::new(),
            has_issuer: false,
            gate: GateProgress::default(),
            pace: ReissuePace::default(),
        };
        Self { ca: Arc::new(ca), reports: BTreeMap::new(), history }
    }

    pub(super) fn view(&self) -> AuthorityView {
        AuthorityView::Usable(self.ca.clone())
    }

    pub(super) fn phase(&self) -> Phase {
        self.ca.store.phase
    }

    /// Begins a rotation, in whatever phase it is.
    pub(super) fn rotate(&mut self, now: Timestamp) {
        let ca = Arc::make_mut(&mut self.ca);
        let authorities = [ca.store.newest.certificate.fingerprint()].into();
        ca.store =
            next_store(Some(&ca.store), Requests { authorities, ..Requests::default() }, now);
        ca.gate = GateProgress::default();
        self.history.push(ca.store.newest.certificate.clone());
    }

    pub(super) fn tick(&mut self, members: &[&str], now: Timestamp, uptime: Duration) {
        let ca = Arc::make_mut(&mut self.ca);
        let (stage, asked) = (ca.store.state().stage(), ca.gate.awaits_evidence_since);
        let all = |holds: &dyn Fn(&Report) -> bool| {
            members.iter().all(|name| self.reports.get(name).is_some_and(holds))
        };
        let is_clear = |it: &Report| {
            it.stage == stage
                && it.is_complete
                && it.holds.is_empty()
                && it.pods.iter().all(|pod| pod.verdict.evidence == Evidence::Current)
        };
        if stage.phase == Phase::Steady || !all(&is_clear) {
            ca.gate.awaits_evidence_since = None;
        } else if asked.is_some() && all(&|it| it.fresh_for == asked) {
            ca.store = next_store(Some(&ca.store), Requests::default(), now);
            ca.gate = GateProgress::default();
            ca.pace = ReissuePace { start: uptime, span: Duration::from_secs(3) };
        } else {
            ca.gate.awaits_evidence_since = asked.or(Some(uptime));
        }
    }
}

fn next_store(known: Option<&CaStore>, requests: Requests, wall: Timestamp) -> CaStore {
    let policy = Policy { soak: Duration::ZERO, ..POLICY };
    let observed = Observed {
        policy,
        state: known.map(CaStore::state),
        bundles: Vec::new(),
        leaves: Vec::new(),
        consumers: Vec::new(),
        requests,
        soak: None,
        needs_fresh_evidence: false,
        is_clock_confirmed: true,
    };
    let plan = rotation::plan(&observed, Now { wall, monotonic: Duration::ZERO });
    CaStore::after(known, &plan, policy, &[], wall).unwrap().unwrap().store
}
