//! A `Trust` remembers the chains that it accepted, and that never changes a verdict.

use std::time::Duration;

use certshift_core::{Certificate, Trust, Usage};
use rustls::pki_types::UnixTime;
use testkit::{Ca, Spec};

#[test]
fn a_remembered_chain_gets_the_verdict_of_a_fresh_check() {
    let root = Ca::from_spec(&Ca::spec("root").seconds(-500, 300), None);
    let mid = Ca::from_spec(&Ca::spec("mid").seconds(-500, 200), Some(&root));
    let leaves = [
        mid.issue(&Spec::new("brief").seconds(-100, 100)),
        mid.issue(&Spec { server_only: true, ..Spec::new("below a brief issuer") }.names(&[])),
        root.leaf("direct"),
    ];
    let certificate = Certificate::from_der(&root.own.der).unwrap();
    let trust = || Trust::new([certificate.clone()], []);
    let (remembering, start) = (trust(), UnixTime::now().as_secs());
    let mut accepted = 0;
    // Each second follows one at which the chain was good, and time also goes backwards.
    let edges = [start - 100, start + 100, start + 200, start + 300];
    for second in edges.into_iter().flat_map(|it| it - 3..it + 3).flat_map(|it| [start, it]) {
        let now = UnixTime::since_unix_epoch(Duration::from_secs(second));
        for leaf in &leaves {
            for usage in [Usage::Server, Usage::Client] {
                for sent in [&[mid.own.der.clone()][..], &[]] {
                    let verdict = remembering.verify(usage, &leaf.der, sent, now);
                    assert_eq!(verdict, trust().verify(usage, &leaf.der, sent, now), "{second}");
                    accepted += usize::from(verdict.is_ok());
                }
            }
        }
    }
    assert!(accepted > 100);
}
