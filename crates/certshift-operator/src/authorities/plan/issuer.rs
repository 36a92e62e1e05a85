//! Decides what goes into the Secret of cert-manager's issuer, and whether its CA is taken over.

use certshift_core::gate::{Hold, Phase};
use certshift_core::issue::{self, Issued, LeafSpec};
use certshift_core::rotation::{CaStore, StoredCa};
use certshift_core::{Certificate, Code, Fingerprint, Problem, Usage, duration};
use certshift_kube::ObjectRef;
use jiff::Timestamp;

use super::ca::{self, Change, Inputs};
use crate::announcement::{Announcement, ChangeKind};
use crate::authorities::cert_manager::IssuerSecret;
use crate::authorities::observation::{CaBundle, FoundIssuer, IssuerObservation};
use crate::authorities::state::{AuthorityRecords, IssuerRecord};

/// A chain that is longer than this is no CA's.
const MAX_ADOPTED_CAS: usize = 8;

/// The issuer's Secret, as far as certshift may use it.
pub(super) enum Issuer<'a> {
    /// The spec names none.
    Unwanted,
    /// It cannot be fed now. Only a warning if cert-manager is simply not there yet.
    Blocked(Problem),
    /// It has a CA that the spec says to take over.
    ToAdopt(&'a ObjectRef, &'a IssuerSecret),
    /// It is missing, empty or certshift's.
    Ours(&'a ObjectRef, Option<&'a IssuerSecret>),
}

#[derive(Default)]
pub(super) struct Feeding {
    pub(super) action: Option<FeedAction>,
    pub(super) problem: Option<Problem>,
    pub(super) hold: Option<Hold>,
    /// The CA that the issuer signs with, if that is one of ours.
    pub(super) signer: Option<Fingerprint>,
}

pub(super) enum FeedAction {
    /// Store that cert-manager gets a key, before it does.
    Record(IssuerRecord),
    Write {
        object: ObjectRef,
        version: Option<String>,
        signer: Box<Issued>,
    },
}

impl<'a> Issuer<'a> {
    /// `known` are all CAs that have been this authority's.
    pub(super) fn of(
        inputs: Inputs<'a>,
        record: Option<&IssuerRecord>,
        known: &[Certificate],
    ) -> Self {
        let Some(IssuerObservation { object: issuer, found, .. }) = &inputs.observation.issuer
        else {
            return Self::Unwanted;
        };
        let missing = |message, fix| {
            Self::Blocked(Problem::new(Code::NotFound, issuer, message, fix).warning())
        };
        let (object, secret, written_for) = match found {
            FoundIssuer::Unreadable(problem) if problem.code == Code::Forbidden => {
                return Self::Blocked(problem.clone().with_fix(
                    "set the chart's operator.certManager to true, or grant the same role",
                ));
            }
            FoundIssuer::Unreadable(problem) => return Self::Blocked(problem.clone()),
            FoundIssuer::NotInstalled => {
                return missing(
                    "cannot exist, because cert-manager is not installed",
                    "install cert-manager, or remove spec.certManager",
                );
            }
            FoundIssuer::Missing => {
                return missing(
                    "does not exist",
                    "create it with spec.ca.secretName, or remove spec.certManager",
                );
            }
            FoundIssuer::NoCaIssuer => {
                return Self::Blocked(Problem::new(
                    Code::InvalidConfig,
                    issuer,
                    "is no CA issuer",
                    "name a ClusterIssuer that has spec.ca",
                ));
            }
            FoundIssuer::Ca { object, secret, written_for } => {
                (object, secret.as_deref(), written_for)
            }
        };
        if let Some(certificate) = written_for {
            let message =
                format!("is the Secret of {certificate}, so cert-manager would write over it");
            let fix = "delete that Certificate, after you have checked that its Secret has no ownerReference";
            return Self::Blocked(Problem::new(Code::FieldConflict, object, message, fix));
        }
        let foreign =
            secret.filter(|it| !it.is_empty && it.cas.first().is_none_or(|ca| !known.contains(ca)));
        let was_ours = record.is_some_and(|record| record.secret == object.to_string());
        let blocked = |code, message, fix| Self::Blocked(Problem::new(code, object, message, fix));
        match foreign {
            None => Self::Ours(object, secret),
            // Otherwise whoever may write that Secret could add a CA to every bundle.
            Some(_) if was_ours => blocked(
                Code::FieldConflict,
                "was given another CA by someone else",
                "stop that writer and delete the Secret, which certshift then writes again",
            ),
            Some(_) if !inputs.spec.adopts => blocked(
                Code::NotOurs,
                "has a CA that is not certshift's, so it is left alone",
                "set spec.adopt: true in the ClusterAuthority to take it over",
            ),
            Some(secret) if secret.signer.is_none() || secret.cas.len() > MAX_ADOPTED_CAS => {
                blocked(
                    Code::Unreadable,
                    "has no CA with its key, or has over 8 certificates",
                    "repair it, so that the issuer is Ready",
                )
            }
            Some(secret) => Self::ToAdopt(object, secret),
        }
    }

    /// The Secret, if it is certshift's to write.
    pub(super) fn secret(&self) -> Option<&ObjectRef> {
        if let Self::Ours(object, _) = self { Some(object) } else { None }
    }

    pub(super) fn feeding(&self, inputs: Inputs<'_>, records: &AuthorityRecords) -> Feeding {
        let (store, state) = (&records.store, records.store.state());
        let (object, secret) = match self {
            Self::Unwanted | Self::ToAdopt(..) => return Feeding::default(),
            Self::Blocked(problem) => {
                // Its leaves may be in use, whatever has become of the issuer.
                let hold = Hold { name: problem.source.clone(), detail: problem.message.clone() };
                let hold = records.has_shared_a_key().then_some(hold);
                return Feeding { hold, problem: Some(problem.clone()), ..Feeding::default() };
            }
            Self::Ours(object, secret) => (*object, *secret),
        };
        let present =
            secret.and_then(|it| it.signer.as_ref()).map(|it| it.certificate.fingerprint());
        let present = present.filter(|id| state.trusted_ids().contains(id));
        // The new key goes there only in Switching, since not everything trusts it before.
        let wanted = match state.phase {
            Phase::Trusting => present.or(state.signer(inputs.clocks.wall()).map(|ca| ca.id)),
            _ => Some(state.newest.id),
        };
        let Some(wanted) = wanted else { return Feeding::default() };
        let feeding = Feeding { signer: present, ..Feeding::default() };
        let mut record = record_for(object, records.issuer.as_ref(), store);
        record.keys.insert(wanted);
        let is_recorded = records
            .issuer
            .as_ref()
            .is_some_and(|it| it.secret == record.secret && it.keys.contains(&wanted));
        if is_recorded && present == Some(wanted) {
            return feeding;
        }
        if let Some(problem) =
            refuse_while_injected(inputs, object, store).filter(|_| !records.has_shared_a_key())
        {
            return Feeding { problem: Some(problem), ..feeding };
        }
        let action = if !is_recorded {
            Some(FeedAction::Record(record))
        } else {
            let (object, version) = (object.clone(), secret.and_then(|it| it.version.clone()));
            store.signer(wanted).map(|signer| FeedAction::Write {
                object,
                version,
                signer: Box::new(signer),
            })
        };
        let hold = Hold { name: object.to_string(), detail: "is not written yet".to_owned() };
        Feeding { action, hold: Some(hold), ..feeding }
    }
}

/// cert-manager signs any name for anyone, so it must have no key that the API server trusts.
pub(super) fn refuse_while_injected(
    inputs: Inputs<'_>,
    object: &ObjectRef,
    store: &CaStore,
) -> Option<Problem> {
    let CaBundle { name, .. } = injected(inputs, store).next()?;
    let message =
        format!("is left alone, because {name} has this CA, and cert-manager signs any name");
    let fix = "give that webhook's ServiceCertificate a CA of its own, or remove spec.certManager";
    Some(Problem::new(Code::Refused, object, message, fix))
}

/// The caBundles that have one of the CAs. They are looked at only if the spec names an issuer.
pub(super) fn injected<'a>(
    inputs: Inputs<'a>,
    store: &'a CaStore,
) -> impl Iterator<Item = &'a CaBundle> {
    let all = inputs.observation.issuer.iter().flat_map(|issuer| issuer.ca_bundles.iter());
    all.filter(|bundle| store.all().any(|ca| bundle.cas.contains(&ca.certificate.fingerprint())))
}

/// A caBundle that someone else fills from the issuer is warned of. It holds `Trusting` while it
/// lacks the new CA, since the API server would refuse the reissued leaf.
pub(super) fn foreign_injections(
    inputs: Inputs<'_>,
    records: &AuthorityRecords,
) -> (Vec<Hold>, Option<Problem>) {
    let (store, newest) = (&records.store, records.store.newest.certificate.fingerprint());
    let bundles = || injected(inputs, store).filter(|_| records.has_shared_a_key());
    let lacking =
        bundles().filter(|it| store.phase == Phase::Trusting && !it.cas.contains(&newest));
    let hold =
        |it: &CaBundle| Hold { name: it.name.clone(), detail: "lacks the new CA".to_owned() };
    let message =
        "has a CA with which cert-manager signs any name, and certshift does not update it";
    let problem = |it: &CaBundle| {
        Problem::new(Code::Refused, &it.name, message, "give that webhook a CA of its own")
            .warning()
    };
    (lacking.map(hold).collect(), bundles().next().map(problem))
}

/// Takes over the CA in `secret`. If certshift cannot sign with it, or has a CA already, a rotation
/// replaces it while cert-manager goes on signing with it.
pub(super) fn adopt(
    inputs: Inputs<'_>,
    object: &ObjectRef,
    secret: &IssuerSecret,
    records: Option<&AuthorityRecords>,
) -> Result<(Change, IssuerRecord), Problem> {
    let now = inputs.clocks.wall();
    let line = format!("adopted the CA in {object}");
    let usable = secret.signer.as_ref().filter(|signer| can_sign_with(signer, now));
    let change = match (records, usable) {
        (None, Some(Issued { certificate, key })) => {
            let newest = StoredCa { certificate: certificate.clone(), key: Some(key.clone()) };
            let (phase, since) = (Phase::Steady, duration::whole_second(now));
            let store = CaStore { phase, since, newest, previous: Vec::new(), retired: Vec::new() };
            let announcement = Announcement::of_phase(phase, &line, ChangeKind::Routine);
            Change { store, announcement }
        }
        (None, None) => ca::begin(inputs, None, &secret.cas)?
            .routine(&format!("{line}, which a rotation now replaces")),
        (Some(records), _) => {
            let mut change = ca::rotate(inputs, &records.store)?;
            let adopted =
                secret.cas.iter().map(|ca| StoredCa { certificate: ca.clone(), key: None });
            change.store.previous.splice(..0, adopted);
            change.routine(&format!("{line}, which a rotation now replaces"))
        }
    };
    let mut record = record_for(object, records.and_then(|it| it.issuer.as_ref()), &change.store);
    record.keys.extend(secret.cas.first().map(Certificate::fingerprint));
    Ok((change, record))
}

/// `old` for the Secret `object`, without the CAs that `store` has forgotten.
fn record_for(object: &ObjectRef, old: Option<&IssuerRecord>, store: &CaStore) -> IssuerRecord {
    let keys = old.iter().flat_map(|old| &old.keys).filter(|id| store.find(**id).is_some());
    IssuerRecord { secret: object.to_string(), keys: keys.copied().collect() }
}

/// certshift's leaves come with no chain, so only a root will do.
fn can_sign_with(signer: &Issued, now: Timestamp) -> bool {
    let ca = &signer.certificate;
    let trial =
        LeafSpec { names: Vec::new(), usages: vec![Usage::Client], lifetime: duration::days(1) };
    ca.is_issued_by(ca)
        && issue::leaf(&trial, signer, now).is_ok_and(|leaf| leaf.certificate.is_issued_by(ca))
}
