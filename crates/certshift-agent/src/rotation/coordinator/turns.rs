//! Holds the renewal Lease for one worker at a time, since a kubelet may not take it itself.

use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::ApiClient;
use certshift_node::Rotation;
use jiff::Timestamp;

use super::Coordinator;
use crate::lock::{LockState, RenewalLock};
use crate::policy::lease_silence::LeaseState;
use crate::rotation::policy::advance::next_turn;
use crate::rotation::policy::member::Member;

/// The renewal Lease is taken for a worker for this long, and is not renewed.
const TURN_DURATION: Duration = Duration::from_secs(120);

impl Coordinator<'_> {
    /// Takes the renewal Lease for the worker whose turn begins, and releases that of the last one.
    pub(super) async fn pass_turn(
        &mut self,
        client: &ApiClient,
        rotation: &Rotation,
        next: &mut Rotation,
        members: &[Member],
    ) -> Result<(), Problem> {
        let wanted = next_turn(next, members);
        if wanted == rotation.turn.as_deref() {
            return Ok(());
        }
        let connector = self.connector;
        let lock_of = |worker: &str| RenewalLock {
            connector,
            identity: worker.to_owned(),
            duration: TURN_DURATION,
            timeout: TURN_DURATION,
        };
        if let Some(last) = &rotation.turn {
            lock_of(last).release().await;
            next.turn = None;
        }
        let Some(worker) = wanted else { return Ok(()) };
        let seen = LockState::read(client).await?;
        self.renewal_lease.record_read(seen.held(), Instant::now());
        if !matches!(self.renewal_lease.state_for(worker), LeaseState::HeldBy(_))
            && lock_of(worker).take(seen).await?
        {
            (next.turn, next.progressed) = (Some(worker.to_owned()), Timestamp::now());
        }
        Ok(())
    }
}
