//! Everything that a node's part in a rotation is planned from.

use certshift_core::{Certificate, PrivateKey, Problem};
use certshift_runtime::Endpoint;

use super::files::RotationFiles;
use super::probes::Probes;
use super::processes::{self, Running};
use super::trust_probe::TrustProbe;
use crate::names::CertificateName;
use crate::node::KubeadmNode;
use crate::observe::observation::Observation;
use crate::rotation::journal::{Assignment, LocalProgress};
use crate::rotation::key_ring::KeyRing;
use crate::rotation::signer::Signer;

/// It begins with the files alone, which is cheap enough to repeat every few seconds.
pub struct RotationObservation {
    pub node: Observation,
    pub(crate) files: RotationFiles,
    pub(crate) processes: Option<Vec<Running>>,
    pub(crate) probes: Option<Probes>,
}

impl RotationObservation {
    pub fn of_files(node: &KubeadmNode) -> Result<Self, Problem> {
        let node = Observation::of_files(node)?;
        let files = RotationFiles::read(&node.root, &node.inventory);
        Ok(Self { node, files, processes: None, probes: None })
    }

    pub fn add_processes(&mut self) {
        let Observation { root, inventory, .. } = &self.node;
        self.processes = Some(processes::read_all(root, inventory, &self.files.users));
    }

    /// Adds the processes too. `peers` are the API servers of the other nodes.
    pub async fn add_probes(&mut self, assignment: Assignment<'_>, peers: &[Endpoint]) {
        let (Observation { root, inventory, .. }, keys) = (&self.node, self.keys(assignment.local));
        self.probes =
            Some(Probes::gather(root, inventory, assignment.rotation, &keys, peers).await);
        self.add_processes();
    }

    /// The CAs of the cluster that this node trusts now. Only their signatures count on a state.
    pub fn cluster_cas(&self) -> &[Certificate] {
        self.node.inventory.authority(CertificateName::Ca).map_or(&[], |it| &it.certificates)
    }

    /// Returns the keys to sign with: that of the node's cluster CA, and the rotation's other one.
    /// A node that has only one of the two CAs can then verify the result.
    pub fn signing_keys(&self, assignment: Option<Assignment<'_>>) -> Vec<PrivateKey> {
        let keys = self.keys(assignment.map_or(&LocalProgress::default(), |it| it.local));
        let of_rotation = assignment.into_iter().flat_map(|it| it.rotation.cluster_cas());
        let mut found = Vec::new();
        for issuer in self.cluster_cas().iter().chain(of_rotation).filter_map(|ca| keys.issuer(ca))
        {
            if !found.iter().any(|key: &PrivateKey| key.belongs_to(&issuer.certificate)) {
                found.push(issuer.key);
            }
        }
        found
    }

    /// Returns the probes that every kubelet must pass at this step.
    pub fn kubelet_probes(
        &self,
        Assignment { rotation, local }: Assignment<'_>,
    ) -> Vec<TrustProbe> {
        let Observation { inventory, now, .. } = &self.node;
        TrustProbe::all_for(Signer::Cluster, rotation, inventory, &self.keys(local), *now)
    }

    /// Returns the keys in the journal and in the node's files.
    pub(crate) fn keys(&self, local: &LocalProgress) -> KeyRing {
        local.keys.iter().chain(self.files.keys.iter().map(|file| &file.key)).cloned().collect()
    }
}
