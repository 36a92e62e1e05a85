//! Reads the cluster as an administrator sees it.

use std::collections::{BTreeMap, BTreeSet};

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem};
use certshift_kube::{ApiClient, Kind, KubeconfigFlags, ListFilter};
use certshift_node::{Rotation, Signer, Step};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};

use crate::rotation::members;
use crate::rotation::policy::admission::on_node;
use crate::rotation::policy::config_maps::Entry;
use crate::rotation::policy::dependants::{
    legacy_token, may_trust_only_old_ca, old_pods, own_kubeconfig,
};
use crate::rotation::policy::following::Published;
use crate::rotation::policy::member::Member;
use crate::rotation::state_object::{self, StateObject, unsigned};

const MAX_PODS_NAMED: usize = 5;

/// The rotation's state and the nodes, at one moment.
pub struct ClusterView<'a> {
    pub(super) flags: &'a KubeconfigFlags,
    pub(super) client: ApiClient,
    pub(in crate::rotation) object: StateObject,
    pub(super) rotation: Option<Rotation>,
    pub(super) members: Vec<Member>,
    pub(super) now: Timestamp,
}

impl<'a> ClusterView<'a> {
    /// Fails if the state cannot be read or is not signed, so that no phase is taken on trust.
    pub async fn read(flags: &'a KubeconfigFlags) -> Result<Self, Problem> {
        let client = flags.connect().await?;
        let (object, cas) = (StateObject::read(&client).await?, cluster_cas(&client).await?);
        let members = members::read_all(&client, &cas).await?;
        let rotation = match object.state() {
            Published::State(state) if state.is_signed_by(&cas) => Some(state.content().clone()),
            Published::State(_) => return Err(unsigned()),
            Published::Damaged(problem) | Published::Newer(problem) => return Err(problem),
            Published::Missing if members.iter().any(is_in_rotation) => {
                let fix = "wait a few seconds; the agents write it again from their journals";
                return Err(Problem::new(
                    Code::DamagedState,
                    state_object::object(),
                    "has lost its state",
                    fix,
                ));
            }
            Published::Missing => None,
        };
        let now = client.server_time().unwrap_or_else(Timestamp::now);
        Ok(Self { flags, client, object, rotation, members, now })
    }

    /// Returns what is known to depend on the signers that are being retired, or on a CA's old certificate.
    /// What the `skipped` nodes report is left out.
    pub(super) async fn dependants(
        &self,
        rotation: &Rotation,
        skipped: &BTreeSet<String>,
    ) -> Result<Vec<Problem>, Problem> {
        if rotation.step < Step::Switch {
            return Ok(Vec::new());
        }
        let mut found = Vec::from_iter(self.own_kubeconfig(rotation));
        for member in self.members.iter().filter(|it| !skipped.contains(&it.name)) {
            let dependants =
                member.report_at(rotation).into_iter().flat_map(|report| &report.dependants);
            found.extend(dependants.map(|problem| on_node(member, problem)));
        }
        if rotation.token_key.is_some() {
            let tokens = ListFilter::default().fields("type=kubernetes.io/service-account-token");
            let visit = |secret: Secret| found.extend(legacy_token(&secret, rotation));
            self.client.for_each(Kind::Secret, &tokens, visit).await?;
        }
        if rotation.cas.contains_key(&Signer::Cluster) && rotation.step >= Step::Wait {
            found.extend(self.old_pods(rotation).await?);
        }
        found.sort_by_key(|problem| problem.severity);
        Ok(found)
    }

    pub(super) fn own_kubeconfig(&self, rotation: &Rotation) -> Option<Problem> {
        own_kubeconfig(&self.flags.own_credentials().ok()?, rotation)
    }

    async fn old_pods(&self, rotation: &Rotation) -> Result<Option<Problem>, Problem> {
        let updated: BTreeMap<_, _> = self
            .members
            .iter()
            .filter_map(|it| Some((&it.name, it.report_at(rotation)?.volumes_updated?)))
            .collect();
        let (mut first, mut count) = (Vec::new(), 0);
        let visit = |pod: Pod| {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
            if may_trust_only_old_ca(&pod, node.and_then(|node| updated.get(node)).copied()) {
                count += 1;
                first.extend(
                    (first.len() < MAX_PODS_NAMED)
                        .then(|| Kind::Pod.object(&pod.metadata).to_string()),
                );
            }
        };
        self.client
            .for_each(Kind::Pod, &ListFilter::default().fields("status.phase=Running"), visit)
            .await?;
        Ok(old_pods(&first, count, rotation, self.now))
    }
}

fn is_in_rotation(member: &Member) -> bool {
    let position = member.report.as_ref().and_then(|report| report.position.as_ref());
    member.is_control_plane() && position.is_some_and(|it| it.step != Step::Done)
}

/// The administrator's own kubeconfig may be from before the rotation, or may name no CA.
async fn cluster_cas(client: &ApiClient) -> Result<Vec<Certificate>, Problem> {
    let (object, key) = Entry::RootCa.place();
    let data = client.get::<ConfigMap>(&object).await?.and_then(|it| it.data).unwrap_or_default();
    let pem = data.get(key).ok_or_else(|| {
        Problem::new(
            Code::NotFound,
            &object,
            "does not have the cluster's CA",
            "check that the controller-manager runs",
        )
    })?;
    Ok(Contents::parse(&object, pem.as_bytes(), None)?.certificates)
}
