//! The settings and files that servers and clients have in common.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::{Problem, Usage};
use certshift_files::{Handle, IdentityFiles, Live, TrustFiles, system_roots};

use crate::error::invalid;
use crate::{Error, TlsVersion, WatchOptions};

#[derive(Clone, Debug)]
pub(crate) struct CommonSettings {
    pub(crate) identities: Vec<(PathBuf, PathBuf)>,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) system_roots: bool,
    pub(crate) crls: Vec<PathBuf>,
    pub(crate) password: Option<PathBuf>,
    pub(crate) alpn: Vec<Vec<u8>>,
    pub(crate) min_version: TlsVersion,
    pub(crate) resumes_sessions: bool,
    pub(crate) options: WatchOptions,
    pub(crate) handshake_timeout: Duration,
    pub(crate) grace: Duration,
}

/// The live files of a server or a client. Identity and trust load separately, so that a broken
/// bundle cannot hold back a good certificate.
#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) identities: Vec<Live<IdentityFiles>>,
    pub(crate) trust: Option<Live<TrustFiles>>,
}

impl Default for CommonSettings {
    fn default() -> Self {
        Self {
            identities: Vec::new(),
            roots: Vec::new(),
            system_roots: false,
            crls: Vec::new(),
            password: None,
            alpn: Vec::new(),
            min_version: TlsVersion::Tls12,
            resumes_sessions: true,
            options: WatchOptions::default(),
            handshake_timeout: Duration::from_secs(10),
            grace: Duration::from_secs(30),
        }
    }
}

impl CommonSettings {
    pub(crate) fn has_roots(&self) -> bool {
        self.system_roots || !self.roots.is_empty()
    }

    /// `usage` is the side of a connection that presents the identities.
    pub(crate) fn start(&self, usage: Usage) -> Result<Sources, Problem> {
        if let Some(name) = self.alpn.iter().find(|name| !is_protocol_name(name)) {
            let setting = format!("the ALPN protocol {:?}", String::from_utf8_lossy(name));
            return Err(invalid(
                setting,
                "is not 1 to 255 bytes long",
                "use a name such as h2 or http/1.1",
            ));
        }
        let password = &self.password;
        let identities = self.identities.iter().cloned().map(|(certificate, key)| {
            Live::start(
                IdentityFiles { certificate, key, password: password.clone(), usages: vec![usage] },
                self.options.0,
            )
        });
        let identities = identities.collect::<Result<_, _>>()?;

        let mut roots = self.roots.clone();
        if self.system_roots {
            roots.extend(system_roots()?);
        }
        let trust = TrustFiles { roots, crls: self.crls.clone(), password: password.clone() };
        let trust = self.has_roots().then(|| Live::start(trust, self.options.0)).transpose()?;
        Ok(Sources { identities, trust })
    }
}

impl Sources {
    pub(crate) fn handles(&self) -> Vec<Handle> {
        self.identities
            .iter()
            .map(Live::handle)
            .chain(self.trust.iter().map(Live::handle))
            .collect()
    }

    /// A number that rises whenever any of the files is reloaded.
    #[cfg(feature = "tokio")]
    pub(crate) fn generation(&self) -> u64 {
        let identities = self.identities.iter().map(|identity| identity.current().generation);
        identities.chain(self.trust.iter().map(|trust| trust.current().generation)).sum()
    }

    /// Reloads every set of files, even after one has failed.
    pub(crate) fn reload(&self) -> Result<bool, Error> {
        let results: Vec<_> = self.handles().iter().map(|handle| handle.reload()).collect();
        results
            .into_iter()
            .try_fold(false, |changed, result| Ok(changed | result.map_err(Error::new)?))
    }
}

pub(crate) fn protocol_names(
    protocols: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Vec<Vec<u8>> {
    protocols.into_iter().map(|protocol| protocol.as_ref().to_vec()).collect()
}

pub(crate) fn is_protocol_name(name: &[u8]) -> bool {
    (1..=255).contains(&name.len())
}
