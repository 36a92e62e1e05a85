//! Reads the file that the scheduler's `--config` names.

use certshift_core::Problem;
use serde::Deserialize;

use super::container::Container;
use super::yaml;
use crate::root::NodeRoot;

/// Adds the file's settings to the scheduler's flags. Its kubeconfig replaces the flag's, while a
/// flag for leader election wins over the file.
pub(super) fn add_to_flags(root: &NodeRoot, scheduler: &mut Container) -> Result<(), Problem> {
    let Some(path) = scheduler.host_path("config").filter(|path| scheduler.sees(path)) else {
        return Ok(());
    };
    let config: Config = yaml::read(root, &path, "the scheduler's configuration")?;
    let flags = &mut scheduler.arguments;
    let kubeconfig = config.client_connection.and_then(|connection| connection.kubeconfig);
    flags.set("kubeconfig", kubeconfig.filter(|path| !path.is_empty()));
    if let Some(election) = config.leader_election {
        flags.set_default("leader-elect", election.leader_elect);
        flags.set_default("leader-elect-resource-name", election.resource_name);
        flags.set_default("leader-elect-resource-namespace", election.resource_namespace);
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    client_connection: Option<ClientConnection>,
    leader_election: Option<LeaderElection>,
}

#[derive(Deserialize)]
struct ClientConnection {
    kubeconfig: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaderElection {
    leader_elect: Option<bool>,
    resource_name: Option<String>,
    resource_namespace: Option<String>,
}
