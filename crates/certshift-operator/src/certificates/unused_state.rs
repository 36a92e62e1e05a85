//! Deletes the state of a certificate or an authority that no resource has named for a long time.

use std::time::Duration;

use certshift_core::{Problem, duration};
use certshift_kube::annotations::UNUSED_SINCE;
use certshift_kube::patch::MergePatch;
use certshift_kube::watch::WatchHealth;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use certshift_runtime::ProblemLog;
use jiff::Timestamp;

use super::claim::Claim;
use super::reconciler::SharedByCertificates;
use super::state::StateSecret;
use crate::shared_ca::STATE_PREFIX;

/// The time is kept on the state Secret, so that a restart of the operator does not reset it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cleanup {
    MarkUnused,
    Unmark,
    Delete,
}

pub(super) async fn collect_forever(shared: &SharedByCertificates) {
    let SharedByCertificates { context, caches, .. } = shared;
    let keep_for = context.settings.keep_unused_state;
    let interval = (keep_for / 10).clamp(Duration::from_secs(1), Duration::from_secs(600));
    let mut log = ProblemLog::default();
    loop {
        let mut problems = Vec::new();
        // Without the CRD, as during a reinstall, nothing shows which state is in use.
        let _ = caches.resources.monitor.require_synced().await;
        let _ = caches.state_secrets.monitor.require_synced().await;
        for (object, state) in caches.state_secrets.all() {
            let Some(is_used) = is_used(shared, &object) else { continue };
            let now = shared.clocks().wall();
            let cleanup = decide(is_used, state.unused_since, keep_for, now);
            if let Some((cleanup, client)) = cleanup.zip(context.writer())
                && let Err(error) = apply(client, &object, &state.version, cleanup, now).await
                && !(error.is_conflict() || error.is_not_found())
            {
                Problem::from(error).warning().add_if_new(&mut problems);
            }
        }
        log.log_new(&problems);
        tokio::time::sleep(interval).await;
    }
}

/// Returns `None` for a state that is not this operator's, or whose users cannot be known now.
fn is_used(
    SharedByCertificates { context, caches, .. }: &SharedByCertificates,
    state: &ObjectRef,
) -> Option<bool> {
    let resources =
        Some(&caches.resources).filter(|it| it.monitor.health() == WatchHealth::Synced)?;
    if let Some(name) = state.name.strip_prefix(STATE_PREFIX) {
        return Some(
            caches.shared_cas.exists(name)? || resources.count(Claim::members_topic(name)) > 0,
        );
    }
    let is_in_scope =
        |it: &ObjectRef| context.settings.namespace.as_ref().is_none_or(|own| *own == it.namespace);
    let secret = StateSecret::certificate_secret_of(state).filter(is_in_scope)?;
    Some(resources.count(Claim::topic(&secret)) > 0)
}

fn decide(
    is_used: bool,
    unused_since: Option<Timestamp>,
    keep_for: Duration,
    now: Timestamp,
) -> Option<Cleanup> {
    match unused_since {
        None if is_used => None,
        None => Some(Cleanup::MarkUnused),
        Some(_) if is_used => Some(Cleanup::Unmark),
        Some(since) => (duration::between(since, now) > keep_for).then_some(Cleanup::Delete),
    }
}

async fn apply(
    client: &ApiClient,
    object: &ObjectRef,
    version: &Option<String>,
    cleanup: Cleanup,
    now: Timestamp,
) -> Result<(), ApiError> {
    let mark = match cleanup {
        Cleanup::MarkUnused => Some(format!("{now:.0}")),
        Cleanup::Unmark => None,
        Cleanup::Delete => {
            client.delete_if_version(object, version).await?;
            tracing::info!("{object}: deleted, because no resource uses it any more");
            return Ok(());
        }
    };
    let patch = MergePatch::default().if_version(version).annotation(UNUSED_SINCE, mark.as_deref());
    client.merge_patch(object, patch).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_is_deleted_only_after_it_has_been_marked_and_unused_for_the_whole_time() {
        let day = |day: i64| Timestamp::from_second(day * 86_400).unwrap();
        for (is_used, marked_on, expected) in [
            (true, None, None),
            (true, Some(0), Some(Cleanup::Unmark)),
            (false, None, Some(Cleanup::MarkUnused)),
            (false, Some(70), None),
            (false, Some(69), Some(Cleanup::Delete)),
            (false, Some(200), None),
        ] {
            let cleanup = decide(is_used, marked_on.map(day), duration::days(30), day(100));
            assert_eq!(cleanup, expected, "{is_used} {marked_on:?}");
        }
    }
}
