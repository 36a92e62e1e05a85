//! Reads and writes the cluster's ConfigMaps that hold its CAs and kubeadm's flags.

use certshift_core::Problem;
use certshift_kube::patch::MergePatch;
use certshift_node::{Rotation, Step, wanted_flags};
use k8s_openapi::api::core::v1::ConfigMap;

use super::Observed;
use crate::rotation::policy::config_maps::{Entry, Need};
use crate::rotation::records::Hold;

/// Brings the ConfigMaps in line with the step. Returns those that hold it.
pub(in crate::rotation) async fn update_config_maps(
    observed: Observed<'_>,
    rotation: &Rotation,
    entries: &[Entry],
) -> Result<Vec<Hold>, Problem> {
    let (flags, mut holds) = (wanted_flags(observed.observation, rotation), Vec::new());
    for entry in entries.iter().filter(|_| rotation.step >= Step::Configure) {
        let (object, key) = entry.place();
        let stored = observed.client.get::<ConfigMap>(&object).await?.unwrap_or_default();
        let value = stored.data.as_ref().and_then(|data| data.get(key));
        let reason = match entry.need(value.map(String::as_str), rotation, &flags) {
            Need::Nothing => continue,
            Need::Wait(reason) => reason,
            Need::Write(value) => {
                let patch =
                    MergePatch::default().if_unchanged(&stored.metadata).text(key, Some(&value));
                match observed.client.merge_patch(&object, patch).await {
                    Ok(()) => tracing::info!("wrote {key} in {object}"),
                    Err(error) => {
                        holds.push(Hold {
                            name: object.to_string(),
                            reason: Problem::from(error).summary(),
                        });
                        continue;
                    }
                }
                "it has just been written".to_owned()
            }
        };
        holds.push(Hold { name: object.to_string(), reason });
    }
    Ok(holds)
}
