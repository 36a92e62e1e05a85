use certshift_node::{Rotation, Step};

use super::fixtures::rotation;
use crate::rotation::policy::pace::interval;

#[test]
fn agents_read_more_often_during_a_rotation_and_many_workers_slow_down() {
    // The seconds between reads, for a control-plane node and for a worker.
    for (step, workers, expected) in [
        (None, 0, [5, 20]),
        (Some(Step::Done), 3, [5, 20]),
        (Some(Step::Trust), 3, [2, 2]),
        (Some(Step::Trust), 500, [2, 10]),
        (Some(Step::Trust), 5000, [2, 20]),
    ] {
        let state = step.map(|step| Rotation { workers, ..rotation(step) });
        let seconds = [false, true].map(|is_worker| interval(state.as_ref(), is_worker).as_secs());
        assert_eq!(seconds, expected, "{step:?} {workers}");
    }
}
