//! Reads a node's files as its processes would, and not through the inventory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;

use certshift_core::PublicKey;
use certshift_core::read::base64;

use super::tree::{self, CLUSTER_CA, CLUSTER_CA_KEY, KUBELET_CLIENT, KUBELET_CONF};
use super::verifier::{Pem, Verifier};

/// What a node's files hold at one instant. A kubeconfig is among both the bundles and the chains.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) bundles: BTreeMap<&'static str, Rc<Pem>>,
    pub(super) chains: BTreeMap<&'static str, Rc<Pem>>,
    /// This is `None` on a worker.
    pub(super) keys: Option<SigningKeys>,
}

pub(super) struct SigningKeys {
    pub(super) cluster_ca: Rc<Pem>,
    pub(super) token_signer: PublicKey,
    pub(super) trusted_for_tokens: Vec<PublicKey>,
}

impl Snapshot {
    /// Panics if a certificate does not fit its key, since no process could start from that.
    pub(super) fn read(root: &Path, verifier: &Verifier) -> Self {
        let read = |file: &str| fs::read_to_string(root.join(file)).unwrap();
        let parse = |file: &str| verifier.parse(read(file).as_bytes());
        let embedded = |file: &str, field: &str| {
            let text = read(file);
            let data = text.lines().find_map(|line| line.trim().strip_prefix(field));
            verifier.parse(&base64(data.unwrap().trim()).unwrap())
        };
        let mut snapshot = Self::default();
        snapshot.bundles.insert(CLUSTER_CA, parse(CLUSTER_CA));
        snapshot.bundles.insert(KUBELET_CONF, embedded(KUBELET_CONF, CA_FIELD));
        snapshot.add_chain(KUBELET_CONF, parse(KUBELET_CLIENT), &parse(KUBELET_CLIENT));
        if !root.join(tree::API_SERVER).exists() {
            return snapshot;
        }
        snapshot.bundles.extend(tree::CA_FILES.map(|file| (file, parse(file))));
        for (file, _) in tree::KEY_PAIRS {
            snapshot.add_chain(file, parse(file), &parse(&tree::key_of(file)));
        }
        for file in tree::KUBECONFIGS {
            snapshot.bundles.insert(file, embedded(file, CA_FIELD));
            let key = embedded(file, "client-key-data:");
            snapshot.add_chain(file, embedded(file, "client-certificate-data:"), &key);
        }
        snapshot.keys = Some(SigningKeys {
            cluster_ca: parse(CLUSTER_CA_KEY),
            token_signer: parse(tree::TOKEN_KEY).public_key().clone(),
            trusted_for_tokens: PublicKey::all_in(read(tree::TOKEN_PUBLIC_KEYS).as_bytes()),
        });
        snapshot
    }

    pub(super) fn keys(&self) -> &SigningKeys {
        self.keys.as_ref().unwrap()
    }

    fn add_chain(&mut self, file: &'static str, chain: Rc<Pem>, key: &Pem) {
        assert!(key.has_key_of(chain.leaf()), "{file} does not fit its key");
        self.chains.insert(file, chain);
    }
}

const CA_FIELD: &str = "certificate-authority-data:";
