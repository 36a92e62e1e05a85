//! Making a certificate signing request.

use rcgen::{CertificateParams, DistinguishedName, DnType};

use super::{failed, new_key};
use crate::{PrivateKey, Problem, text};

/// A request for a certificate, with the new key that it is for.
pub struct SigningRequest {
    pub pem: String,
    pub key: PrivateKey,
}

impl SigningRequest {
    pub fn new(organization: &str, common_name: &str) -> Result<Self, Problem> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, organization);
        params.distinguished_name.push(DnType::CommonName, common_name);
        let key = new_key()?;
        let request = params.serialize_request(&*key).map_err(failed)?;
        Ok(Self {
            pem: text::to_pem("CERTIFICATE REQUEST", request.der()).to_string(),
            key: PrivateKey::from_der(key.serialized_der())
                .ok_or_else(|| failed("its key does not parse"))?,
        })
    }
}
