//! Gets the Secret's latest content into the Pods' volumes.

use certshift_core::Problem;
use certshift_kube::ApiClient;

use crate::certificates::observe::Observation;
use crate::certificates::refresh_annotation::RefreshAnnotation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::write_record::SecretWriteRecord;
use crate::delivery::refresh_volumes;

/// A failure is only a warning, because the kubelet updates the volumes by itself within a minute or so.
pub(crate) async fn refresh_pods(
    client: &ApiClient,
    spec: &ResolvedSpec,
    observation: &Observation,
    write_record: &SecretWriteRecord,
) -> Option<Problem> {
    let annotation = RefreshAnnotation::new(&spec.secret, write_record);
    let outdated = observation.pods.iter().filter(|pod| annotation.is_needed_on(pod));
    let pods: Vec<_> = outdated.map(|pod| pod.object.clone()).collect();
    let refreshed = refresh_volumes(client, &pods, &annotation.name, &annotation.value).await;
    refreshed.err().map(|error| Problem::from(error).warning())
}
