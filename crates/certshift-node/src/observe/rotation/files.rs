//! Reads the files that a rotation edits, apart from the leaves.

use std::path::{Path, PathBuf};

use certshift_core::{Certificate, PrivateKey, text};
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use jiff::Timestamp;

use crate::names::{CertificateName, Component};
use crate::observe::inventory::Inventory;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::pem_file::{Role, changed_at};
use crate::observe::pem_location::PemLocation;
use crate::root::NodeRoot;
use crate::rotation::signer::Signer;

pub(crate) const TOKEN_PUBLIC_KEYS_FLAG: &str = "service-account-key-file";
pub(crate) const TOKEN_SIGNING_KEY_FLAG: &str = "service-account-signing-key-file";
/// The controller-manager signs the tokens of legacy Secrets with this key.
pub(crate) const LEGACY_TOKEN_KEY_FLAG: &str = "service-account-private-key-file";

/// A file that cannot be read is left out, since the inventory reports it.
pub(crate) struct RotationFiles {
    /// Every place where something on the node finds the CAs that it trusts.
    pub(crate) bundles: Vec<PemLocation>,
    pub(crate) kubeconfig_bundles: Vec<KubeconfigBundle>,
    pub(crate) keys: Vec<KeyFile>,
    pub(crate) token_public_keys: Option<PemLocation>,
    pub(crate) manifests: Vec<(Component, PemLocation)>,
    /// The kubelet, and the containers other than the API server and etcd that read files once.
    pub(crate) users: Vec<KubeconfigUser>,
}

/// The file that has the CAs of one kubeconfig, which may be that kubeconfig.
pub(crate) struct KubeconfigBundle {
    pub(crate) kubeconfig: CertificateName,
    pub(crate) target: PathBuf,
    pub(crate) changed: Option<Timestamp>,
}

pub(crate) struct KeyFile {
    pub(crate) signer: Signer,
    pub(crate) location: PemLocation,
    pub(crate) key: PrivateKey,
    /// The cluster CA's key file also holds its certificate, for the controller-manager's signer.
    pub(crate) certificates: Vec<Certificate>,
}

impl RotationFiles {
    pub(super) fn read(root: &NodeRoot, inventory: &Inventory) -> Self {
        let (layout, read) =
            (&inventory.layout, |path: &Path| PemLocation::of_file(root, path).ok());
        let of_kubeconfigs: Vec<_> = inventory
            .servers
            .iter()
            .filter_map(|server| Some((server.kubeconfig, bundle_of(root, &server.path)?)))
            .collect();
        let kubeconfig_bundles =
            of_kubeconfigs.iter().map(|(kubeconfig, location)| KubeconfigBundle {
                kubeconfig: *kubeconfig,
                target: location.target.clone(),
                changed: changed_at(&location.target),
            });
        let kubeconfig_bundles = kubeconfig_bundles.collect();

        let of_flags =
            inventory.pem_files.iter().filter(|it| it.role == Role::Cas).map(|it| &it.path);
        let paths = layout.authorities.iter().map(|it| &it.certificate).chain(of_flags);
        let mut bundles = Vec::<PemLocation>::new();
        for bundle in
            paths.filter_map(|it| read(it)).chain(of_kubeconfigs.into_iter().map(|it| it.1))
        {
            if !bundles.iter().any(|known| known.is_same_as(&bundle)) {
                bundles.push(bundle);
            }
        }
        let manifests = layout.containers.iter().filter_map(|container| {
            Some((container.component.clone(), read(container.manifest.as_ref()?)?))
        });
        let public_keys = inventory.pem_file(&Component::ApiServer, TOKEN_PUBLIC_KEYS_FLAG);
        Self {
            bundles,
            kubeconfig_bundles,
            keys: key_files(root, inventory),
            token_public_keys: public_keys.and_then(|file| read(&file.path)),
            manifests: manifests.collect(),
            users: users(root, inventory),
        }
    }

    pub(crate) fn manifest(&self, component: &Component) -> Option<&PemLocation> {
        self.manifests.iter().find(|(known, _)| known == component).map(|(_, file)| file)
    }
}

fn bundle_of(root: &NodeRoot, kubeconfig: &Path) -> Option<PemLocation> {
    let file = PemLocation::of_file(root, kubeconfig).ok()?;
    let parsed = Kubeconfig::parse(&file.source, &text::decode(&file.bytes)).ok()?;
    match parsed.current_cluster()?.authority.as_ref()? {
        DataOrPath::Embedded(data) => {
            Some(PemLocation { embedded_data: Some(data.clone()), ..file })
        }
        DataOrPath::File(path) => {
            PemLocation::of_file(root, &kubeconfig.with_file_name("").join(path)).ok()
        }
    }
}

fn key_files(root: &NodeRoot, inventory: &Inventory) -> Vec<KeyFile> {
    let of_cas = Signer::CAS.into_iter().flat_map(|signer| {
        let mut authorities = inventory.layout.authorities.iter();
        let files = authorities.find(|it| Some(it.name) == signer.authority());
        files.into_iter().flat_map(|it| &it.keys).map(move |path| (signer, path))
    });
    let of_tokens = inventory
        .pem_files
        .iter()
        .filter(|file| [TOKEN_SIGNING_KEY_FLAG, LEGACY_TOKEN_KEY_FLAG].contains(&file.flag));
    let mut files = Vec::<KeyFile>::new();
    for (signer, path) in of_cas.chain(of_tokens.map(|file| (Signer::ServiceAccount, &file.path))) {
        let Ok(location) = PemLocation::of_file(root, path) else { continue };
        let Ok(mut contents) = location.contents() else { continue };
        let is_known =
            files.iter().any(|it| it.signer == signer && it.location.is_same_as(&location));
        if let Some(key) = contents.keys.pop().filter(|_| !is_known) {
            files.push(KeyFile { signer, location, key, certificates: contents.certificates });
        }
    }
    files
}

fn users(root: &NodeRoot, inventory: &Inventory) -> Vec<KubeconfigUser> {
    let mut users = KubeconfigUser::containers(root, inventory);
    for component in [Component::Scheduler, Component::ControllerManager] {
        let container = inventory.layout.container(&component).cloned();
        if container.is_some() && users.iter().all(|user| *user.component() != component) {
            users.push(KubeconfigUser { container, kubeconfigs: Vec::new() });
        }
    }
    // kube-vip goes last, because the others may need its address to be verified.
    users.sort_by_key(|user| user.virtual_address().is_some());
    users.insert(0, KubeconfigUser::kubelet());
    users
}
