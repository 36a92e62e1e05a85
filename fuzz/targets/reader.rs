//! Certificates, keys and CRLs in every form, and all that is done with what was read.

#![no_main]

use certshift_core::path::{IssuerIndex, PathVerifier};
use certshift_core::read::{Contents, replace_certificate};
use certshift_core::{Identity, Trust};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(contents) = Contents::parse_for_report("file", bytes, Some("swordfish")) else { return };
    let issuers = IssuerIndex::new(&contents.certificates);
    for certificate in &contents.certificates {
        assert!(PathVerifier::among(&[&issuers]).verify(certificate).issuers.len() <= 17);
        let shown = format!(
            "{certificate} {} {} {}",
            certificate.subject(),
            certificate.key_algorithm(),
            certificate.serial_decimal()
        );
        assert!(!shown.contains(char::is_control));
        replace_certificate(bytes, certificate, certificate);
        contents
            .crls
            .iter()
            .for_each(|crl| _ = (crl.lists(certificate), crl.signature_from(certificate)));
    }
    if let Ok(identity) = Identity::assemble(&contents, &contents) {
        assert!(identity.key().belongs_to(identity.leaf()));
    }
    Trust::new(contents.certificates, contents.crls);
});
