//! How often an agent reads the state.

use std::time::Duration;

use certshift_node::Rotation;

const ACTIVE: Duration = Duration::from_secs(2);
const IDLE_CONTROL_PLANE: Duration = Duration::from_secs(5);
const IDLE_WORKER: Duration = Duration::from_secs(20);
/// During a rotation, workers slow down to stay under this rate, but never below their idle one.
const MAX_READS_PER_SECOND: u64 = 50;

pub(crate) fn interval(rotation: Option<&Rotation>, is_worker: bool) -> Duration {
    match (rotation.filter(|it| it.is_active()), is_worker) {
        (None, false) => IDLE_CONTROL_PLANE,
        (None, true) => IDLE_WORKER,
        (Some(_), false) => ACTIVE,
        (Some(rotation), true) => ACTIVE
            .max(Duration::from_secs(rotation.workers as u64 / MAX_READS_PER_SECOND))
            .min(IDLE_WORKER),
    }
}
