//! What the reconcilers of all consumers share.

use std::sync::Arc;

use certshift_core::Problem;

use super::apply::ActionCounters;
use super::observe::SharedReaders;
use crate::context::{Context, ResourceVersionCache};
use crate::reconcile::{FairSemaphore, StatusMap};

/// This bounds both the load on the API server and the Secret data that is in memory.
const MAX_CONCURRENT_RECONCILES: usize = 12;
const MAX_RECONCILES_PER_NAMESPACE: usize = 8;

pub(super) struct SharedByConsumers {
    pub(super) readers: SharedReaders,
    /// A task holds one of these for every request that it makes.
    pub(super) work: Arc<FairSemaphore>,
    pub(super) slots: Arc<FairSemaphore>,
    pub(super) actions: ActionCounters,
    pub(super) problems: StatusMap<Vec<Problem>>,
}

impl SharedByConsumers {
    pub(super) fn start(context: &Arc<Context>, secrets: Arc<ResourceVersionCache>) -> Self {
        Self {
            readers: SharedReaders::start(context, secrets),
            work: FairSemaphore::with_namespace_limit(
                MAX_CONCURRENT_RECONCILES,
                MAX_RECONCILES_PER_NAMESPACE,
            ),
            slots: FairSemaphore::new(context.settings.on_change.max_rollouts as usize),
            actions: ActionCounters::default(),
            problems: StatusMap::default(),
        }
    }
}
