//! Decides which processes hold something that this step no longer allows.

use std::path::{Path, PathBuf};

use certshift_core::PublicKey;
use jiff::Timestamp;

use crate::names::Component;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::rotation::files::{
    LEGACY_TOKEN_KEY_FLAG, TOKEN_PUBLIC_KEYS_FLAG, TOKEN_SIGNING_KEY_FLAG,
};
use crate::observe::rotation::observation::RotationObservation;
use crate::observe::rotation::probes::Probes;
use crate::observe::rotation::processes::Running;
use crate::rotation::journal::Assignment;
use crate::rotation::signer::Signer;
use crate::rotation::state::Purpose;
use crate::rotation::step::Step;

pub(super) struct DueRestarts<'a> {
    pub(super) observation: &'a RotationObservation,
    pub(super) assignment: Assignment<'a>,
    /// The files that the plan writes first.
    pub(super) written: &'a [PathBuf],
}

impl DueRestarts<'_> {
    pub(super) fn of_user(&self, user: &KubeconfigUser) -> bool {
        let Self { observation, assignment: Assignment { rotation, local }, .. } = *self;
        let Some(running) = self.running(user.component()) else { return false };
        let has_old_certificate = running.has_old_certificate
            || user
                .certificates(&observation.node.inventory)
                .any(|stored| self.written.contains(&stored.credential.certificate.target));
        let mut bundles = observation.files.kubeconfig_bundles.iter();
        let has_old_cas = rotation.ca_roles(Signer::Cluster).is_some()
            && bundles.any(|bundle| {
                user.kubeconfigs.contains(&bundle.kubeconfig)
                    && self.is_newer(&bundle.target, bundle.changed, running)
            });
        match user.component() {
            _ if rotation.step < Step::Trust => false,
            Component::Kubelet if rotation.step < Step::Kubelets => false,
            Component::Kubelet => {
                let has_old_tokens = local.tokens_switched.is_some_and(|it| running.started < it)
                    && !self.pods_with_old_tokens().is_empty();
                has_old_certificate || has_old_tokens || (has_old_cas && !rotation.is_aborting)
            }
            Component::ControllerManager => {
                let has_old_key = rotation.token_key_roles().is_some()
                    && self.has_old_file(running, LEGACY_TOKEN_KEY_FLAG);
                has_old_certificate
                    || has_old_cas
                    || has_old_key
                    || self.has_old_cas(running, "root-ca-file")
            }
            _ => has_old_certificate || has_old_cas,
        }
    }

    pub(super) fn of_api_server(&self) -> bool {
        let Some(running) = self.running(&Component::ApiServer) else { return false };
        let rotation = self.assignment.rotation;
        let has_old_cas = self.has_old_cas(running, "kubelet-certificate-authority")
            || (self.must_reload_etcd_cas() && self.has_old_cas(running, "etcd-cafile"));
        let mut key_flags = [TOKEN_PUBLIC_KEYS_FLAG, TOKEN_SIGNING_KEY_FLAG].into_iter();
        let has_old_keys = self.token_fault().is_some_and(|it| it.is_seen)
            && key_flags.any(|flag| self.has_old_file(running, flag));
        has_old_keys || (has_old_cas && !rotation.is_aborting)
    }

    /// After an abort, only a member that was seen to have loaded the new CA is restarted.
    pub(super) fn of_etcd(&self) -> bool {
        let Some(running) = self.running(&Component::Etcd) else { return false };
        let mut answers = self.probes().into_iter().flat_map(|probes| &probes.trust);
        let accepts_retired = answers.any(|it| {
            it.component == Component::Etcd && !it.must_accept && it.is_accepted == Ok(true)
        });
        self.must_reload_etcd_cas()
            && (accepts_retired || !self.assignment.rotation.is_aborting)
            && ["trusted-ca-file", "peer-trusted-ca-file"]
                .iter()
                .any(|it| self.has_old_cas(running, it))
    }

    /// Returns how the API server's token keys differ from those of this step.
    pub(super) fn token_fault(&self) -> Option<TokenFault> {
        let rotation = self.assignment.rotation;
        let roles = rotation.token_key_roles()?;
        // No other server signs tokens, so a lone one can load the new key with its next restart.
        if rotation.step == Step::Trust && rotation.control_planes == 1 {
            return None;
        }
        let keys = match self.probes()?.token_keys.as_ref()? {
            Ok(keys) => keys,
            Err(cause) => {
                return Some(TokenFault {
                    text: format!("does not show its token keys: {cause}"),
                    is_seen: false,
                });
            }
        };
        let trusts = |key: &PublicKey| keys.trusted.contains(&key.id());
        let text = if !trusts(roles.goal) || !trusts(roles.signs) {
            "does not accept the new service-account key"
        } else if keys.signer != roles.signs.id() {
            "signs tokens with the other service-account key"
        } else if roles.retired.is_some_and(trusts) {
            "still accepts the retired service-account key"
        } else {
            return None;
        };
        Some(TokenFault { text: text.to_owned(), is_seen: true })
    }

    pub(super) fn pods_with_old_tokens(&self) -> Vec<&str> {
        let roles = self.assignment.rotation.token_key_roles();
        let Some(old) = roles.and_then(|it| it.also_trusted.or(it.retired)).map(PublicKey::id)
        else {
            return Vec::new();
        };
        let volumes = self.probes().into_iter().flat_map(|probes| &probes.volumes);
        volumes.filter(|it| it.token_keys.contains(&old)).map(|it| it.pod.as_str()).collect()
    }

    pub(super) fn running(&self, component: &Component) -> Option<&Running> {
        self.observation.processes.iter().flatten().find(|it| it.component == *component)
    }

    /// Until the old CA has to be refused, the cross-signed certificate makes a restart needless.
    fn must_reload_etcd_cas(&self) -> bool {
        let rotation = self.assignment.rotation;
        rotation.purpose == Purpose::Extend || rotation.step >= Step::Distrust
    }

    fn has_old_cas(&self, running: &Running, flag: &str) -> bool {
        let rotation = self.assignment.rotation;
        let file = self.observation.node.inventory.pem_file(&running.component, flag);
        let mut cas = file.into_iter().flat_map(|file| file.certificates());
        rotation.step >= Step::Trust
            && cas.any(|ca| rotation.cas.values().any(|change| change.concerns(ca)))
            && self.has_old_file(running, flag)
    }

    fn has_old_file(&self, running: &Running, flag: &str) -> bool {
        let file = self.observation.node.inventory.pem_file(&running.component, flag);
        file.is_some_and(|file| self.is_newer(&file.target, file.changed, running))
    }

    /// A time in the future says nothing, and would call for a restart for ever.
    fn is_newer(&self, target: &Path, changed: Option<Timestamp>, running: &Running) -> bool {
        self.written.iter().any(|written| written == target)
            || changed.is_some_and(|it| running.started < it && it <= self.observation.node.now)
    }

    fn probes(&self) -> Option<&Probes> {
        self.observation.probes.as_ref()
    }
}

pub(super) struct TokenFault {
    /// The rest of a sentence about the API server.
    pub(super) text: String,
    /// This is false if the server did not answer.
    pub(super) is_seen: bool,
}
