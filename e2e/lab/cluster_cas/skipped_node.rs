//! A rotation that goes on without a worker.

use testkit::output;

use super::agents::Agents;
use super::old_credentials::{self, Credential};
use crate::lab::{Lab, Size};

#[test]
fn a_worker_that_was_skipped_for_whole_phases_catches_up() {
    let lab = Lab::up_with("cas-skip", Size { nodes: 1, workers: 1 }, &[super::NO_BACK_OFF]);
    let agents = Agents::in_pods(&lab);
    old_credentials::save(&lab);
    output(&mut lab.command(&["power", "off", "w1"])).expect(0);
    agents.cluster("rotate --yes").expect(0);
    lab.wait_until("only the worker holds the rotation", || {
        let status = agents.status();
        status["holds"][0]["name"] == "w1" && status["holds"][1].is_null()
    });
    assert_eq!(agents.status()["phase"], "Preparing");

    agents.order("rotate --skip-node w1");
    assert_eq!(agents.cluster("finish --yes -o json").codes(), ["rotation-held"]);
    output(&mut lab.command(&["power", "on", "w1"])).expect(0);
    lab.wait_until("the worker has caught up", || {
        agents.status()["nodes"][1]["state"] == "current"
    });

    lab.renew_credentials();
    agents.order("finish");
    old_credentials::assert_refused(&lab, &[Credential::Admin, Credential::FrontProxy]);
    lab.beside("kubectl cordon cp1").expect(0);
    lab.assert_it_runs_pods("on-the-worker");
    agents.assert_every_node_checks_clean();
}
