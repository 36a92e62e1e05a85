//! CAs, leaves and CRLs, good and bad.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, RevokedCertParams, SanType,
    SerialNumber,
};
use rustls::pki_types::CertificateDer;
use time::{Duration, OffsetDateTime};

const DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug)]
pub enum KeyKind {
    Rsa,
    P256,
    P384,
    P521,
    Ed25519,
    MlDsa65,
}

/// What a certificate should say. Times are seconds from now.
#[derive(Clone, Debug)]
pub struct Spec {
    pub common_name: String,
    pub names: Vec<String>,
    pub from: i64,
    pub until: i64,
    pub key: KeyKind,
    pub server_only: bool,
    pub client_only: bool,
}

impl Spec {
    /// Good for 90 days, for `name`, `localhost` and `127.0.0.1`.
    pub fn new(name: &str) -> Self {
        let mut names = vec![name.to_owned(), "localhost".to_owned(), "127.0.0.1".to_owned()];
        names.dedup();
        Self {
            common_name: name.to_owned(),
            names,
            from: -3600,
            until: 90 * DAY,
            key: KeyKind::P256,
            server_only: false,
            client_only: false,
        }
    }

    pub fn names(self, names: &[&str]) -> Self {
        Self { names: names.iter().map(|name| (*name).to_owned()).collect(), ..self }
    }

    pub fn seconds(self, from: i64, until: i64) -> Self {
        Self { from, until, ..self }
    }

    pub fn days(self, from: i64, until: i64) -> Self {
        self.seconds(from * DAY, until * DAY)
    }

    pub fn key(self, key: KeyKind) -> Self {
        Self { key, ..self }
    }

    fn params(&self) -> (CertificateParams, KeyPair, u64) {
        static SERIAL: AtomicU64 = AtomicU64::new(0x1000);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, &self.common_name);
        params.serial_number = Some(serial.into());
        params.not_before = OffsetDateTime::now_utc() + Duration::seconds(self.from);
        params.not_after = OffsetDateTime::now_utc() + Duration::seconds(self.until);
        params.use_authority_key_identifier_extension = true;
        params.subject_alt_names = (self.names.iter())
            .map(|name| match name.parse() {
                Ok(address) => SanType::IpAddress(address),
                Err(_) if name.contains("://") => SanType::URI(name.as_str().try_into().unwrap()),
                Err(_) => SanType::DnsName(name.as_str().try_into().unwrap()),
            })
            .collect();
        if self.server_only {
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        }
        if self.client_only {
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        }
        let algorithm = match self.key {
            KeyKind::Rsa => &rcgen::PKCS_RSA_SHA256,
            KeyKind::P256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            KeyKind::P384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            KeyKind::P521 => &rcgen::PKCS_ECDSA_P521_SHA512,
            KeyKind::Ed25519 => &rcgen::PKCS_ED25519,
            KeyKind::MlDsa65 => &rcgen::PKCS_ML_DSA_65,
        };
        (params, KeyPair::generate_for(algorithm).unwrap(), serial)
    }
}

pub struct Ca {
    issuer: Issuer<'static, KeyPair>,
    /// Its own certificate and key.
    pub own: Leaf,
    /// What its leaves must send after their own certificate.
    intermediates: String,
}

#[derive(Clone, Debug)]
pub struct Leaf {
    /// The certificate alone, as PEM.
    pub pem: String,
    /// With its intermediates.
    pub chain: String,
    /// PKCS#8 PEM.
    pub key: String,
    pub der: CertificateDer<'static>,
    pub serial: u64,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        Self::from_spec(&Self::spec(name), None)
    }

    /// Good for ten years.
    pub fn spec(name: &str) -> Spec {
        Spec::new(name).names(&[]).days(-1, 3650)
    }

    pub fn from_spec(spec: &Spec, parent: Option<&Self>) -> Self {
        let (mut params, key, serial) = spec.params();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parent.map_or_else(
            || params.self_signed(&key),
            |parent| params.signed_by(&key, &parent.issuer),
        );
        let own = Leaf::new(
            &certificate.unwrap(),
            &key,
            serial,
            parent.map_or("", |parent| &parent.intermediates),
        );
        Self {
            intermediates: parent.map(|_| own.chain.clone()).unwrap_or_default(),
            own,
            issuer: Issuer::new(params, key),
        }
    }

    /// A self-signed leaf that signs other certificates all the same.
    pub fn impostor(name: &str) -> Self {
        let (mut params, key, serial) = Spec::new(name).params();
        params.is_ca = IsCa::ExplicitNoCa;
        let own = Leaf::new(&params.self_signed(&key).unwrap(), &key, serial, "");
        Self { intermediates: String::new(), own, issuer: Issuer::new(params, key) }
    }

    pub fn intermediate(&self, name: &str) -> Self {
        Self::from_spec(&Self::spec(name).days(-1, 1000), Some(self))
    }

    /// Another certificate for this CA's key, as a renewal or a cross-signature makes.
    pub fn reissued(&self, spec: &Spec, parent: Option<&Self>) -> Leaf {
        let ((mut params, _, serial), key) = (spec.params(), self.issuer.key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = match parent {
            Some(parent) => params.signed_by(key, &parent.issuer),
            None => params.self_signed(key),
        };
        Leaf::new(&certificate.unwrap(), key, serial, "")
    }

    pub fn pem(&self) -> &str {
        &self.own.pem
    }

    pub fn leaf(&self, name: &str) -> Leaf {
        self.issue(&Spec::new(name))
    }

    pub fn issue(&self, spec: &Spec) -> Leaf {
        let (params, key, serial) = spec.params();
        Leaf::new(&params.signed_by(&key, &self.issuer).unwrap(), &key, serial, &self.intermediates)
    }

    /// A higher `number` makes a later list.
    pub fn crl(&self, number: u64, revoked: &[&Leaf]) -> String {
        self.crl_for_days(number, -1, 7, revoked)
    }

    pub fn crl_for_days(&self, number: u64, from: i64, until: i64, revoked: &[&Leaf]) -> String {
        self.crl_with(KeyIdMethod::Sha256, number, from..until, revoked)
    }

    /// A list that only its signature tells from those of other CAs of this name.
    pub fn anonymous_crl(&self, number: u64, days: Range<i64>, revoked: &[&Leaf]) -> String {
        self.crl_with(KeyIdMethod::PreSpecified(vec![0]), number, days, revoked)
    }

    fn crl_with(
        &self,
        key_identifier_method: KeyIdMethod,
        number: u64,
        days: Range<i64>,
        revoked: &[&Leaf],
    ) -> String {
        let Range { start: from, end: until } = days;
        let now = OffsetDateTime::now_utc();
        let entry = |leaf: &&Leaf| RevokedCertParams {
            serial_number: SerialNumber::from(leaf.serial),
            revocation_time: now,
            reason_code: None,
            invalidity_date: None,
        };
        let params = CertificateRevocationListParams {
            this_update: now + Duration::days(from) + Duration::minutes(number.try_into().unwrap()),
            next_update: now + Duration::days(until),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method,
        };
        params.signed_by(&self.issuer).unwrap().pem().unwrap()
    }
}

impl Leaf {
    fn new(
        certificate: &rcgen::Certificate,
        key: &KeyPair,
        serial: u64,
        intermediates: &str,
    ) -> Self {
        let pem = certificate.pem();
        Self {
            chain: format!("{pem}{intermediates}"),
            pem,
            key: key.serialize_pem(),
            der: certificate.der().clone(),
            serial,
        }
    }

    /// The key and then the chain, in one text.
    pub fn combined(&self) -> String {
        format!("{}{}", self.key, self.chain)
    }

    /// A line of the key's base64, to search logs for.
    pub fn key_sample(&self) -> &str {
        self.key.lines().nth(2).unwrap()
    }
}
