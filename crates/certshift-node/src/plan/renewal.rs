//! Decides which certificates are due, and issues their successors.

use std::time::Duration;

use certshift_core::{Code, Problem, Severity, duration, issue};
use jiff::Timestamp;

use super::expiry::{Deadline, default_renew_before};
use super::file_write::{FileWrite, check_key_can_change};
use super::lifetime::{extension_warning, is_issued_by_kubeadm, new_lifetime};
use super::policy::{KeyPolicy, RenewalPolicy, RenewalScope};
use super::restarts::{self, FileChanges};
use super::signer::signer_for;
use super::steps::Plan;
use crate::names::{CertificateName, ChangeCommand};
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::observation::Observation;
use crate::problems::{REPLACE_THE_CA, renew_command};

const KUBELET_KEEPS_KEY: &str = "the kubelet's key stays until the kubelet next rotates its certificate. To replace it now, bootstrap the kubelet again: see \"Recover an expired cluster\" in the manual";

/// Plans to renew what `policy` selects, and to make every restart that is owed.
pub fn plan_renewal(observation: &Observation, policy: RenewalPolicy) -> Plan {
    let Observation { inventory, now, .. } = observation;
    let mut writes = Vec::new();
    // A problem with one CA is reported once, with the names of all the certificates that it blocks.
    let mut blocked: Vec<(Problem, Vec<&str>)> = Vec::new();
    let (mut not_due, mut keys_kept) = (Vec::new(), Vec::new());
    for stored in &inventory.certificates {
        let mut renewal = Renewal { inventory, stored, policy, now: *now };
        let Some(reason) = renewal.reason() else {
            not_due.push(stored.name());
            continue;
        };
        if policy.keys == KeyPolicy::Replace
            && let Err(problem) = check_key_can_change(inventory, stored)
        {
            keys_kept.push(problem);
            renewal.policy.keys = KeyPolicy::Keep;
        }
        match renewal.successor(reason) {
            Ok(write) => writes.extend(write),
            Err(problem) => match blocked.iter_mut().find(|(known, _)| *known == problem) {
                Some((_, names)) => names.push(stored.name().as_str()),
                None => blocked.push((problem, vec![stored.name().as_str()])),
            },
        }
    }
    let blocked = blocked.into_iter().map(|(problem, names)| {
        let message = format!("{}, so {} cannot be renewed", problem.message, names.join(", "));
        Problem { message, severity: Severity::Error, ..problem }
    });
    let warnings = [
        extension_warning(inventory, &writes, policy),
        kept_keys(&not_due, policy),
        unfinished_key_change(observation, policy),
    ];
    let changes = FileChanges {
        command: ChangeCommand::Renew,
        problems: blocked.chain(keys_kept).chain(warnings.into_iter().flatten()).collect(),
        writes,
        being_restored: None,
        scope: policy.scope,
    };
    let mut plan = restarts::complete(observation, changes);
    let kubelet_keeps_key = inventory
        .kubelet_client()
        .is_some_and(|it| it.name().is_managed_by_kubelet() && not_due.contains(&it.name()));
    if policy.keys == KeyPolicy::Replace && kubelet_keeps_key {
        plan.notes.push(KUBELET_KEEPS_KEY.to_owned());
    }
    plan
}

/// Returns the shortest time for which one of the node's certificates is due before it expires.
pub fn shortest_lead_time(observation: &Observation, policy: RenewalPolicy) -> Option<Duration> {
    let Observation { inventory, now, .. } = observation;
    let renewable =
        inventory.certificates.iter().filter(|it| it.name() != CertificateName::KubeletServer);
    renewable.map(|stored| Renewal { inventory, stored, policy, now: *now }.lead_time()).min()
}

/// The renewal of one certificate.
struct Renewal<'a> {
    inventory: &'a Inventory,
    stored: &'a StoredCertificate,
    policy: RenewalPolicy,
    now: Timestamp,
}

impl Renewal<'_> {
    /// Returns why the certificate is due, or `None` if it is not.
    fn reason(&self) -> Option<String> {
        if self.stored.name() == CertificateName::KubeletServer {
            return None;
        }
        let (validity, now) = (self.stored.leaf().validity(), self.now);
        if validity.is_expired(now) {
            return Some(format!("it expired {}", duration::relative(validity.not_after, now)));
        }
        // Other scopes only report a certificate that is not valid yet, since this clock is most
        // likely wrong.
        let is_forced = self.scope() == RenewalScope::All;
        if is_forced && !validity.contains(now) {
            return Some("it was not valid yet".to_owned());
        }
        let left = duration::between(now, validity.not_after);
        let whole_seconds = Duration::from_secs(left.as_secs());
        (is_forced || left < self.renew_before())
            .then(|| format!("it had {} left", duration::format(whole_seconds)))
    }

    fn scope(&self) -> RenewalScope {
        if self.stored.name().is_managed_by_kubelet() {
            RenewalScope::Default
        } else {
            self.policy.scope
        }
    }

    fn new_lifetime(&self) -> Duration {
        new_lifetime(self.inventory, self.stored, self.policy)
    }

    fn renew_before(&self) -> Duration {
        match self.scope() {
            RenewalScope::ExpiringWithin(time) => time,
            RenewalScope::FilesExpiringWithin(time) if time < self.new_lifetime() => time,
            _ => default_renew_before(self.stored),
        }
    }

    /// The time from the first moment that a renewal is planned until the expiry. None is planned
    /// while it would shorten the certificate.
    fn lead_time(&self) -> Duration {
        let lead_time = self.renew_before().min(self.stored.leaf().validity().lifetime());
        match self.scope() {
            RenewalScope::Default => lead_time.min(self.new_lifetime() / 3),
            _ => lead_time.min(self.new_lifetime()),
        }
    }

    /// Issues the successor. Returns `None` if a renewal would gain nothing.
    fn successor(&self, mut reason: String) -> Result<Option<FileWrite>, Problem> {
        let Self { inventory, stored, now, .. } = *self;
        let (signer, old) = (signer_for(inventory, stored, now)?, stored.leaf().validity());
        let start = duration::whole_second(now);
        let wanted = duration::after(start, self.new_lifetime());
        let capped = inventory.issuers_expiry(stored).filter(|expiry| *expiry < wanted);
        let mut expiry = capped.unwrap_or(wanted);

        let gains_nothing = old.contains(now) && expiry <= old.not_after;
        let may_shorten =
            self.scope() == RenewalScope::All && is_issued_by_kubeadm(inventory, stored);
        if gains_nothing && !may_shorten {
            match (self.policy.keys, capped, inventory.issuer_of(stored.leaf())) {
                (KeyPolicy::Replace, ..) => {
                    expiry = old.not_after.min(inventory.issuers_expiry(stored).unwrap_or(expiry));
                }
                (KeyPolicy::Keep, Some(expiry), Some(issuer)) => {
                    return Err(ca_expires_first(&issuer.authority.source, expiry, now));
                }
                (KeyPolicy::Keep, ..) => return Ok(None),
            }
        }

        let key = match self.policy.keys {
            KeyPolicy::Keep => None,
            KeyPolicy::Replace => Some(issue::key_like(stored.credential.identity.key())?),
        };
        let lifetime = duration::between(start, expiry);
        let leaf = issue::renew(stored.leaf(), key.as_ref(), &signer, lifetime, now)?;
        if capped.is_some() {
            reason += ", and now ends with its CA";
        }
        let deadline = Some(Deadline { expires: old.not_after, lead_time: self.lead_time() });
        let write = FileWrite::replacing(inventory, stored, &leaf, key.as_ref(), reason)?;
        Ok(Some(FileWrite { deadline, ..write }))
    }
}

/// Whoever asks for new keys after a leak must learn that some have stayed.
fn kept_keys(not_due: &[CertificateName], policy: RenewalPolicy) -> Option<Problem> {
    let names = not_due.iter().filter(|name| !name.is_managed_by_kubelet());
    let names: Vec<_> = names.map(|name| name.as_str()).collect();
    (policy.keys == KeyPolicy::Replace && !names.is_empty()).then(|| {
        let message = format!("leaves the keys of what is not due: {}", names.join(", "));
        Problem::new(Code::KeysKept, "--new-keys", message, "add --all to replace those too")
            .warning()
    })
}

/// A run that only separates the files of a killed run must not pass for the end of that run's work.
fn unfinished_key_change(observation: &Observation, policy: RenewalPolicy) -> Option<Problem> {
    let mut certificates = observation.inventory.certificates.iter();
    let stored =
        certificates.find(|it| it.credential.is_changing_key && policy.keys == KeyPolicy::Keep)?;
    let message =
        "was being replaced by a run that was killed, so it and other keys may be the old ones";
    let fix = format!("{} --all --new-keys", renew_command(&observation.root));
    Some(Problem::new(Code::KeysKept, &stored.credential.key.source, message, fix).warning())
}

fn ca_expires_first(source: &str, expiry: Timestamp, now: Timestamp) -> Problem {
    let message =
        format!("ends {} at {expiry}, which no leaf may outlive", duration::relative(expiry, now));
    Problem::new(Code::Expiring, source, message, REPLACE_THE_CA)
}
