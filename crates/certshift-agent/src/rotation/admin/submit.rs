//! Checks an administrator's request, hands it to the agents, and follows it.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, Severity, issue, record};
use certshift_kube::objects::state_metadata;
use certshift_kube::{ApiClient, ApiError, Kind, KubeconfigFlags};
use certshift_node::{ClusterPhase, Step};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};

use super::cluster::ClusterView;
use super::status::{ClusterStatus, NodeState};
use crate::rotation::policy::admission::Admission;
use crate::rotation::policy::preview::{Preview, preview};
use crate::rotation::records::{Action, Order, Request};
use crate::rotation::state_object::{self, NAME, NAMESPACE, REQUEST_KEY, StateObject};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The only agent of a small cluster may be busy with a restart.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(240);
/// An API that gives no usable answer for this long ends a wait. The kubelet's back-off can take 5m.
const MAX_OUTAGE: Duration = Duration::from_secs(600);
/// An API server that has just started refuses requests for a moment.
const MAX_REFUSAL: Duration = Duration::from_secs(30);
/// After the last step, each node only has to delete its old keys.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);

/// A request that nothing stands in the way of, and that has not been sent.
pub struct Proposal {
    pub preview: Preview,
    /// The warnings about what depends on the signers that would be retired.
    pub dependants: Vec<Problem>,
    /// Whether the cluster is doing this already, so that there is nothing to send.
    pub is_under_way: bool,
    request: Request,
}

impl ClusterView<'_> {
    /// The inner error lists the reasons for a refusal. Nothing is written.
    pub async fn propose(
        &self,
        mut order: Order,
    ) -> Result<Result<Proposal, Vec<Problem>>, Problem> {
        let (id, current) = (issue::random_id::<8>()?, self.rotation.as_ref());
        // The coordinator chooses the rotation's id.
        let admission =
            Admission { order: &order, id: "", current, members: &self.members, now: self.now };
        let (admitted, mut dependants) = (admission.decide(), Vec::new());
        if let (Action::Finish { is_forced }, Some(waiting)) =
            (&order.action, current.filter(|it| it.step == Step::Wait))
        {
            dependants = self.dependants(waiting, &order.skipped).await?;
            let blocking =
                dependants.iter().filter(|it| it.severity == Severity::Error && !is_forced);
            let mut problems: Vec<_> = blocking
                .map(|it| it.clone().with_fix(format!("{}; or add --force", it.fix)))
                .collect();
            if !problems.is_empty() {
                admitted.err().into_iter().flatten().for_each(|it| it.add_if_new(&mut problems));
                return Ok(Err(problems));
            }
        }
        Ok(admitted.map(|admitted| {
            // The coordinator must do what the plan says, and not select again.
            if let Action::Rotate { signers, .. } = &mut order.action {
                signers.clone_from(&admitted.rotation.signers);
            }
            if order.action == Action::Abort {
                dependants.extend(self.own_kubeconfig(&admitted.rotation));
            }
            Proposal {
                preview: preview(&admitted, &self.members),
                dependants: dependants.into_iter().map(Problem::warning).collect(),
                is_under_way: Some(&admitted.rotation) == current,
                request: Request {
                    id,
                    created: None,
                    after: current.map(|it| it.id.clone()),
                    order,
                },
            }
        }))
    }

    /// Returns once the coordinator has admitted the request. The inner error lists its reasons if not.
    pub async fn submit(&self, proposal: &Proposal) -> Result<Result<(), Vec<Problem>>, Problem> {
        let (client, id) = (&self.client, &proposal.request.id);
        let_nodes_read_state(client).await?;
        let (start, mut is_sent) = (Instant::now(), false);
        while start.elapsed() < ANSWER_TIMEOUT {
            match StateObject::read(client).await {
                Ok(object) if is_sent => {
                    if let Some(answer) = object.answer().filter(|answer| answer.request == *id) {
                        return Ok(if answer.problems.is_empty() {
                            Ok(())
                        } else {
                            Err(answer.problems)
                        });
                    }
                    is_sent = object.request().is_some();
                }
                // Another request gets its answer first.
                Ok(object) if object.request().is_some() && start.elapsed() < MAX_REFUSAL => {}
                Ok(object) => {
                    let request =
                        Request { created: client.server_time(), ..proposal.request.clone() };
                    match object
                        .write(client, &[(REQUEST_KEY, Some(record::encode_line(&request)))])
                        .await
                    {
                        Err(error) if error.is_conflict() => {}
                        result => is_sent = result.map(|()| true)?,
                    }
                }
                Err(error) if !is_sent => return Err(error.into()),
                Err(_) => {}
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let object = StateObject::read(client).await?;
        if object.request().is_some_and(|request| request.id == *id) {
            object.write(client, &[(REQUEST_KEY, None)]).await?;
        }
        let fix =
            "read the log of the agent on a control-plane node, and see certshift cluster status";
        Err(Problem::new(
            Code::NotRunning,
            state_object::object(),
            "got no answer from any agent, so the request is withdrawn",
            fix,
        ))
    }
}

/// Follows the rotation until it is in `Waiting` or `Steady`. `on_progress` is given each view of it.
pub async fn follow(
    flags: &KubeconfigFlags,
    mut on_progress: impl FnMut(Result<&ClusterStatus, &Problem>),
) -> Result<(), Problem> {
    let (mut failing_since, mut idle_since) = (None::<Instant>, None::<Instant>);
    loop {
        match ClusterView::read(flags).await {
            Ok(view) => {
                let status = view.progress();
                on_progress(Ok(&status));
                failing_since = None;
                let is_idle = matches!(status.phase, ClusterPhase::Waiting | ClusterPhase::Steady);
                idle_since = idle_since.or(Some(Instant::now())).filter(|_| is_idle);
                let is_current = status.nodes.iter().all(|node| node.state != NodeState::Behind);
                if idle_since.is_some_and(|since| is_current || since.elapsed() > CLEAN_UP_TIMEOUT)
                {
                    return Ok(());
                }
            }
            Err(problem) => {
                let is_outage = matches!(problem.code, Code::Unreachable | Code::Timeout);
                if failing_since.get_or_insert_with(Instant::now).elapsed()
                    > if is_outage { MAX_OUTAGE } else { MAX_REFUSAL }
                {
                    let fix = format!(
                        "{}; the rotation goes on, and certshift cluster status shows it",
                        problem.fix
                    );
                    return Err(problem.with_fix(fix));
                }
                on_progress(Err(&problem));
            }
        }
        tokio::time::sleep(POLL_INTERVAL * 2).await;
    }
}

/// The agent of a worker has only its kubelet's identity.
async fn let_nodes_read_state(client: &ApiClient) -> Result<(), ApiError> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let strings = |text: &str| vec![text.to_owned()];
    let rule = PolicyRule {
        api_groups: Some(strings("")),
        resources: Some(strings("configmaps")),
        resource_names: Some(strings(NAME)),
        verbs: strings("get"),
        ..PolicyRule::default()
    };
    let nodes = Subject {
        api_group: Some(RBAC.to_owned()),
        kind: "Group".to_owned(),
        name: "system:nodes".to_owned(),
        namespace: None,
    };
    let role_ref =
        RoleRef { api_group: RBAC.to_owned(), kind: "Role".to_owned(), name: NAME.to_owned() };
    let role = Role { metadata: state_metadata(), rules: Some(vec![rule]) };
    let binding = RoleBinding { metadata: state_metadata(), role_ref, subjects: Some(vec![nodes]) };
    let unless_it_exists = |error: ApiError| if error.is_conflict() { Ok(()) } else { Err(error) };
    client.create(&Kind::Role.named(NAMESPACE, NAME), role).await.or_else(unless_it_exists)?;
    client
        .create(&Kind::RoleBinding.named(NAMESPACE, NAME), binding)
        .await
        .or_else(unless_it_exists)
}
