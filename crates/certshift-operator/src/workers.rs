//! One task for each object that the operator looks after, so that none can hold up another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_runtime::Backoff;
use certshift_runtime::ProblemLog;
use tokio::task::{AbortHandle, JoinSet};

use certshift_files::lock;
use certshift_kube::legacy::api::{Alarm, ApiError, Cluster, ObjectRef};

/// Many changes in a row, as in a first list, are taken together.
const GATHER: Duration = Duration::from_millis(50);

/// Runs `work` for each object in `wanted`, which is asked again whenever `alarm` rings. Dropping
/// this ends them all, which is as safe as a crash.
pub(crate) async fn supervise<F: Future<Output = ()> + Send + 'static>(
    alarm: Alarm,
    wanted: impl Fn() -> BTreeSet<ObjectRef>,
    work: impl Fn(ObjectRef) -> F,
) {
    let mut tasks = JoinSet::new();
    let mut running = BTreeMap::<ObjectRef, AbortHandle>::new();
    loop {
        let wanted = wanted();
        for (_, task) in running.extract_if(.., |object, _| !wanted.contains(object)) {
            task.abort();
        }
        for object in wanted {
            running.entry(object).or_insert_with_key(|object| tasks.spawn(work(object.clone())));
        }
        while tasks.try_join_next().is_some() {}
        alarm.wait(None).await;
        tokio::time::sleep(GATHER).await;
    }
}

/// Why a pass ended early.
pub(crate) enum Failure {
    /// Someone else wrote first. It is tried again without a word.
    LostRace,
    Problem(Problem),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_lost_race() { Self::LostRace } else { Self::Problem(error.into()) }
    }
}

pub(crate) fn retries() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(30))
}

/// What each worker has to show on the admin endpoint.
pub(crate) struct Board<T>(Arc<Mutex<BTreeMap<ObjectRef, T>>>);

impl<T> Default for Board<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> Board<T> {
    pub(crate) fn place(&self, object: &ObjectRef) -> Place<T> {
        Place { board: Self(self.0.clone()), object: object.clone() }
    }

    pub(crate) fn get(&self, object: &ObjectRef) -> Option<T> {
        lock(&self.0).get(object).cloned()
    }

    pub(crate) fn all(&self) -> BTreeMap<ObjectRef, T> {
        lock(&self.0).clone()
    }
}

/// It is cleared when its worker ends.
pub(crate) struct Place<T> {
    board: Board<T>,
    object: ObjectRef,
}

impl<T> Place<T> {
    pub(crate) fn show(&self, value: T) {
        lock(&self.board.0).insert(self.object.clone(), value);
    }
}

impl<T> Drop for Place<T> {
    fn drop(&mut self) {
        lock(&self.board.0).remove(&self.object);
    }
}

/// Tells of each problem once, when it appears: in the log, and as an Event.
#[derive(Default)]
pub(crate) struct Teller {
    log: ProblemLog,
    told: Vec<Problem>,
}

impl Teller {
    /// With no `cluster`, it only logs.
    pub(crate) async fn tell_new(
        &mut self,
        cluster: Option<&Cluster>,
        (object, uid): (&ObjectRef, &str),
        problems: &[Problem],
    ) {
        self.log.log_new(problems);
        let is_news =
            |problem: &&Problem| problem.code != Code::Unreachable && !self.told.contains(problem);
        for problem in problems.iter().filter(is_news) {
            if let Some(cluster) = cluster {
                cluster.warn(object, uid, problem).await;
            }
        }
        self.told = problems.to_vec();
    }
}
