//! What the reconcilers of all consumers share.

use std::sync::Arc;

use certshift_core::Problem;
use tokio::sync::Semaphore;

use super::apply::ActionCounters;
use super::fingerprint_key::FingerprintKeyCache;
use super::observe::{KedaDetector, OnChangeCaches};
use crate::context::{Context, ResourceVersionCache};
use crate::delivery::CertificateNeedsMap;
use crate::reconcile::FairSemaphore;
use crate::reconcile::StatusMap;

/// This bounds both the load on the API server and the Secret data that is in memory.
const MAX_CONCURRENT_OBSERVATIONS: usize = 8;

pub(super) struct SharedByConsumers {
    pub(super) context: Arc<Context>,
    pub(super) caches: OnChangeCaches,
    pub(super) key: FingerprintKeyCache,
    pub(super) keda: KedaDetector,
    pub(super) observation_permits: Semaphore,
    pub(super) slots: Arc<FairSemaphore>,
    pub(super) certificate_needs: CertificateNeedsMap,
    pub(super) actions: ActionCounters,
    pub(super) problems: StatusMap<Vec<Problem>>,
}

impl SharedByConsumers {
    pub(super) fn start(
        context: &Arc<Context>,
        secrets: Arc<ResourceVersionCache>,
        certificate_needs: &CertificateNeedsMap,
    ) -> Self {
        Self {
            context: context.clone(),
            caches: OnChangeCaches::start(context, secrets),
            key: FingerprintKeyCache::default(),
            keda: KedaDetector::new(&context.settings),
            observation_permits: Semaphore::new(MAX_CONCURRENT_OBSERVATIONS),
            slots: FairSemaphore::new(context.settings.on_change.max_rollouts as usize),
            certificate_needs: certificate_needs.clone(),
            actions: ActionCounters::default(),
            problems: StatusMap::default(),
        }
    }
}
