//! Verifies chains with webpki, which shares no code with the planner's own idea of an issuer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::read::Contents;
use certshift_core::{Certificate, PrivateKey, PublicKey, provider};
use jiff::Timestamp;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;

/// Remembers what it has parsed and verified, since little changes from one check to the next.
#[derive(Default)]
pub(super) struct Verifier {
    /// This is `None` for the present.
    time: Option<Timestamp>,
    parsed: RefCell<BTreeMap<Vec<u8>, Rc<Pem>>>,
    verdicts: RefCell<BTreeMap<(Side, usize, usize), Verdict>>,
}

type Verdict = Result<(), rustls::Error>;

/// The content of one PEM file. As in Go, the first certificate is the leaf and the first key counts.
pub(super) struct Pem {
    pub(super) id: usize,
    pub(super) certificates: Vec<Certificate>,
    pub(super) key: Option<(PrivateKey, PublicKey)>,
}

/// Who presents a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    Client,
    Server,
}

impl Verifier {
    pub(super) fn parse(&self, bytes: &[u8]) -> Rc<Pem> {
        let mut parsed = self.parsed.borrow_mut();
        if let Some(known) = parsed.get(bytes) {
            return known.clone();
        }
        let Contents { certificates, keys, .. } = Contents::parse("a file", bytes, None).unwrap();
        let key = keys.first().map(|key| (key.clone(), PublicKey::of(key).unwrap()));
        let pem = Rc::new(Pem { id: parsed.len(), certificates, key });
        parsed.insert(bytes.to_vec(), pem.clone());
        pem
    }

    pub(super) fn verify(&self, side: Side, chain: &Pem, cas: &Pem) -> Verdict {
        let mut verdicts = self.verdicts.borrow_mut();
        let verdict = verdicts.entry((side, chain.id, cas.id));
        verdict.or_insert_with(|| self.verify_anew(side, chain, cas)).clone()
    }

    pub(super) fn move_to(&mut self, time: Timestamp) {
        self.time = Some(time);
        self.verdicts.take();
    }

    fn verify_anew(&self, side: Side, chain: &Pem, cas: &Pem) -> Verdict {
        let time = self.time.unwrap_or_else(Timestamp::now);
        let mut roots = RootCertStore::empty();
        // Go refuses an expired root, while webpki ignores a root's dates.
        for ca in cas.certificates.iter().filter(|ca| !ca.validity().is_expired(time)) {
            roots.add(ca.der().clone())?;
        }
        if roots.is_empty() {
            return Err(rustls::CertificateError::UnknownIssuer.into());
        }
        let chain: Vec<_> = chain.certificates.iter().map(|it| it.der().clone()).collect();
        let (leaf, others) = chain.split_first().unwrap();
        let time = UnixTime::since_unix_epoch(Duration::from_secs(time.as_second() as u64));
        let (roots, provider) = (Arc::new(roots), provider().clone());
        match side {
            Side::Client => {
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider).build();
                verifier.unwrap().verify_client_cert(leaf, others, time).map(drop)
            }
            Side::Server => {
                let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider).build();
                let name = "localhost".try_into().unwrap();
                verifier.unwrap().verify_server_cert(leaf, others, &name, &[], time).map(drop)
            }
        }
    }
}

impl Pem {
    pub(super) fn leaf(&self) -> &Certificate {
        &self.certificates[0]
    }

    pub(super) fn public_key(&self) -> &PublicKey {
        &self.key.as_ref().unwrap().1
    }

    pub(super) fn has_key_of(&self, certificate: &Certificate) -> bool {
        *self.public_key() == PublicKey::in_certificate(certificate)
    }

    pub(super) fn subjects(&self) -> Vec<String> {
        let describe =
            |it: &Certificate| format!("{} from {}", it.subject().short(), it.issuer().short());
        self.certificates.iter().map(describe).collect()
    }
}
