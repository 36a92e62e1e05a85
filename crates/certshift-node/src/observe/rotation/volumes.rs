//! Reads which CAs and tokens the kubelet has put into its Pods' volumes.

use std::path::{Path, PathBuf};

use certshift_core::read::Contents;
use certshift_core::{Certificate, token_key_id};

use crate::observe::layout::Layout;
use crate::root::NodeRoot;

const DEFAULT_ROOT_DIR: &str = "/var/lib/kubelet";
const LOGS_DIR: &str = "/var/log/pods";
/// A larger file is neither a token nor the cluster's CAs.
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// What the projected volumes of one Pod hold. That need not be what its processes have loaded.
#[derive(Clone, Default)]
pub(crate) struct PodVolumes {
    /// `NAMESPACE/NAME`, or else the Pod's UID.
    pub(crate) pod: String,
    pub(crate) cas: Vec<Certificate>,
    /// The id of the key that signed each token.
    pub(crate) token_keys: Vec<String>,
}

/// Fails if the directory is missing, since a node would otherwise seem to have no Pods.
pub(super) fn pods_dir(root: &NodeRoot, layout: &Layout) -> Result<PathBuf, String> {
    let path = Path::new(layout.kubelet.flag("root-dir").unwrap_or(DEFAULT_ROOT_DIR)).join("pods");
    match root.exists(&path) {
        true => Ok(path),
        false => Err(format!("its agent cannot see the Pods' volumes in {}", path.display())),
    }
}

pub(super) fn read_all(root: &NodeRoot, pods_dir: &Path) -> Vec<PodVolumes> {
    let log_dirs = root.list(Path::new(LOGS_DIR));
    let name_of = |uid: &str| {
        let mut names = log_dirs.iter().filter_map(|path| path.file_name()?.to_str());
        let name = names.find_map(|name| name.strip_suffix(uid)?.strip_suffix('_'));
        name.map_or(uid.to_owned(), |name| name.replacen('_', "/", 1))
    };
    let pods = root.list(pods_dir).into_iter().map(|folder| {
        let uid = folder.file_name().unwrap_or_default().to_string_lossy();
        let mut volumes = PodVolumes { pod: name_of(&uid), ..PodVolumes::default() };
        let projected = root.list(&folder.join("volumes/kubernetes.io~projected"));
        for file in projected.iter().flat_map(|volume| root.list(volume)) {
            volumes.add(root, &file);
        }
        volumes
    });
    pods.collect()
}

impl PodVolumes {
    fn add(&mut self, root: &NodeRoot, file: &Path) {
        let metadata = root.resolve(file).metadata();
        let is_small = metadata.is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
        let Some(bytes) = is_small.then(|| root.read(file).ok()).flatten() else { return };
        if file.ends_with("ca.crt") {
            self.cas.extend(
                Contents::parse("", &bytes, None).into_iter().flat_map(|it| it.certificates),
            );
        } else {
            self.token_keys.extend(token_key_id(&bytes));
        }
    }
}
