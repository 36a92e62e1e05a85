//! Chains whose certificates set and break the rules of X.509 paths.

use proptest::prelude::*;
use proptest::sample::select;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, CustomExtension, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, SanType,
};
use time::{Duration, OffsetDateTime};

/// One way in which a certificate differs from a plain CA or server leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    NotCa,
    PathLength(u8),
    NoKeyCertSign,
    ClientsOnly,
    UnknownCritical,
    CriticalPolicies,
    Expired,
    NotYetValid,
    /// Another key of its issuer's name signed it.
    Forged,
    /// It has its issuer's name, as a CA's next key does.
    SelfIssued,
    NoKeyIdentifier,
    /// It spells its issuer's name in capitals.
    RespelledIssuer,
    Organization(&'static str),
    /// An alternative name, written as OpenSSL does: `DNS:a.example`, `IP:10.0.0.1` or `email:a@b`.
    Name(&'static str),
    /// A subtree, written as a name or as `O:Shop`.
    Permits(&'static str),
    Excludes(&'static str),
}

/// The quirks of each certificate, from the root down to the leaf.
pub type ChainSpec = Vec<Vec<Quirk>>;

pub fn any_chain() -> impl Strategy<Value = ChainSpec> {
    use Quirk::*;
    const SUBTREES: &[&str] = &[
        "DNS:example.org",
        "DNS:.example.org",
        "DNS:shop.example.org",
        "DNS:ample.org",
        "IP:10.0.0.0/8",
        "IP:10.1.0.0/16",
        "email:example.org",
        "email:.example.org",
        "O:Shop",
        "O:bank",
    ];
    const NAMES: &[&str] = &[
        "DNS:example.org",
        "DNS:Shop.Example.org",
        "DNS:*.shop.example.org",
        "DNS:example.net",
        "IP:10.1.2.3",
        "IP:10.2.0.1",
        "IP:::1",
        "email:a@example.org",
        "email:a@shop.example.org",
    ];
    let common = || {
        let organizations = [Organization("Bank"), Organization("SHOP")];
        let faults = [UnknownCritical, Expired, NotYetValid, Forged, ClientsOnly];
        prop_oneof![
            2 => select(faults.to_vec()),
            2 => select(organizations.to_vec()),
            2 => select(vec![CriticalPolicies, NoKeyIdentifier, RespelledIssuer]),
        ]
    };
    let of_ca = prop_oneof![
        4 => common(),
        1 => select(vec![NotCa, NoKeyCertSign]),
        1 => Just(SelfIssued),
        3 => (0..3u8).prop_map(PathLength),
        3 => select(SUBTREES).prop_map(Permits),
        2 => select(SUBTREES).prop_map(Excludes),
    ];
    let of_leaf = prop_oneof![1 => common(), 4 => select(NAMES).prop_map(Name)];
    let cas = prop::collection::vec(prop::collection::vec(of_ca, 0..3), 1..4);
    (cas, prop::collection::vec(of_leaf, 0..3))
        .prop_map(|(cas, leaf)| cas.into_iter().chain([leaf]).collect())
}

/// Returns the PEM of each certificate, from the root down to the leaf.
pub fn build(spec: &[impl AsRef<[Quirk]>]) -> Vec<String> {
    let mut chain = Vec::new();
    let mut parent: Option<(CertificateParams, KeyPair)> = None;
    for (depth, quirks) in spec.iter().map(AsRef::as_ref).enumerate() {
        let key = KeyPair::generate().unwrap();
        let mut params = params(depth, depth + 1 == spec.len(), quirks);
        let certificate = match parent {
            None => params.self_signed(&key),
            Some((mut issuer, mut issuer_key)) => {
                if quirks.contains(&Quirk::SelfIssued) {
                    params.distinguished_name = issuer.distinguished_name.clone();
                    params.use_authority_key_identifier_extension = true;
                } else if quirks.contains(&Quirk::RespelledIssuer) {
                    issuer.distinguished_name = in_capitals(&issuer.distinguished_name);
                }
                if quirks.contains(&Quirk::Forged) {
                    issuer_key = KeyPair::generate().unwrap();
                }
                params.signed_by(&key, &Issuer::new(issuer, issuer_key))
            }
        };
        chain.push(certificate.unwrap().pem());
        parent = Some((params, key));
    }
    chain
}

fn params(depth: usize, is_leaf: bool, quirks: &[Quirk]) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.serial_number = Some((depth as u64 + 1).into());
    (params.not_before, params.not_after) = (now - Duration::days(1), now + Duration::days(400));
    params.use_authority_key_identifier_extension = true;
    let mut organization = "Shop";
    let mut constraints =
        NameConstraints { permitted_subtrees: Vec::new(), excluded_subtrees: Vec::new() };
    if is_leaf {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    } else {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    let mut add_critical = Vec::new();
    for quirk in quirks {
        match *quirk {
            Quirk::NotCa => params.is_ca = IsCa::ExplicitNoCa,
            Quirk::PathLength(limit) => {
                params.is_ca = IsCa::Ca(BasicConstraints::Constrained(limit))
            }
            Quirk::NoKeyCertSign => params.key_usages = vec![KeyUsagePurpose::DigitalSignature],
            Quirk::ClientsOnly if is_leaf => {}
            Quirk::ClientsOnly => {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]
            }
            Quirk::UnknownCritical => add_critical.push((&[1, 3, 9999, 1][..], &[5, 0][..])),
            Quirk::CriticalPolicies => {
                add_critical.push((&[2, 5, 29, 32], &[0x30, 8, 0x30, 6, 6, 4, 0x55, 0x1d, 32, 0]));
            }
            Quirk::Expired => {
                (params.not_before, params.not_after) =
                    (now - Duration::days(9), now - Duration::days(1))
            }
            Quirk::NotYetValid => {
                (params.not_before, params.not_after) =
                    (now + Duration::days(1), now + Duration::days(400))
            }
            Quirk::NoKeyIdentifier => params.use_authority_key_identifier_extension = false,
            Quirk::Organization(name) => organization = name,
            Quirk::Name(name) => params.subject_alt_names.push(alt_name(name)),
            Quirk::Permits(base) => constraints.permitted_subtrees.push(subtree(base)),
            Quirk::Excludes(base) => constraints.excluded_subtrees.push(subtree(base)),
            Quirk::Forged | Quirk::SelfIssued | Quirk::RespelledIssuer => {}
        }
    }
    add_critical.dedup();
    for (oid, content) in add_critical {
        let mut extension = CustomExtension::from_oid_content(oid, content.to_vec());
        extension.set_criticality(true);
        params.custom_extensions.push(extension);
    }
    params.name_constraints = Some(constraints);
    params.distinguished_name = name_of(organization);
    let common_name = if is_leaf { "web.example.org".to_owned() } else { format!("ca {depth}") };
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn name_of(organization: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, organization);
    name
}

fn in_capitals(name: &DistinguishedName) -> DistinguishedName {
    let mut capitals = DistinguishedName::new();
    for (kind, value) in name.iter() {
        let rcgen::DnValue::Utf8String(text) = value else { panic!("{value:?}") };
        capitals.push(kind.clone(), text.to_uppercase());
    }
    capitals
}

fn alt_name(name: &str) -> SanType {
    match name.split_once(':').unwrap() {
        ("DNS", name) => SanType::DnsName(name.try_into().unwrap()),
        ("IP", address) => SanType::IpAddress(address.parse().unwrap()),
        (_, address) => SanType::Rfc822Name(address.try_into().unwrap()),
    }
}

fn subtree(base: &str) -> GeneralSubtree {
    match base.split_once(':').unwrap() {
        ("DNS", name) => GeneralSubtree::DnsName(name.to_owned()),
        ("IP", network) => GeneralSubtree::IpAddress(network.parse::<CidrSubnet>().unwrap()),
        ("O", organization) => GeneralSubtree::DirectoryName(name_of(organization)),
        (_, host) => GeneralSubtree::Rfc822Name(host.to_owned()),
    }
}
