//! `node check`: what the node holds, what ends when, and what runs on something older.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem, duration};
use certshift_runtime::listing::ListedCertificate;
use certshift_runtime::listing::Origin;
use jiff::Timestamp;
use serde::Serialize;

use super::live;
use crate::observe::credential::Credential;
use crate::observe::inventory::{
    Inventory, Item, NEW_KUBELET_CLIENT, NEW_KUBELET_SERVING, REPLACE_THE_CA,
};
use crate::observe::layout::{Form, Keeper, Slot};
use crate::{Node, Root};

/// Replacing a CA takes planning, so its end is announced this far ahead.
const CA_WARNING: Duration = duration::days(365);

#[derive(Debug, Serialize)]
pub struct Report {
    /// Soonest to expire first.
    pub certificates: Vec<Listed>,
    pub problems: Vec<Problem>,
    /// Whether processes and sockets were looked at too.
    pub live: bool,
    #[serde(skip)]
    pub now: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: &'static str,
    /// `certshift`, `kubelet`, `restart` or `external`.
    pub renewed_by: &'static str,
    #[serde(flatten)]
    pub entry: ListedCertificate,
}

pub async fn check(node: &Node, warn: Option<Duration>) -> Result<Report, Problem> {
    let inventory = Inventory::read(node)?;
    let mut report = of_files(node, &inventory, warn);
    if node.is_live {
        live::inspect(&node.root, &inventory, warn, &mut report).await;
    }
    report.certificates.sort_by_key(|listed| (listed.entry.expires, listed.name));
    report.problems.sort_by_key(|problem| (problem.severity, problem.code));
    Ok(report)
}

pub(crate) fn of_files(node: &Node, inventory: &Inventory, warn: Option<Duration>) -> Report {
    let now = Timestamp::now();
    let mut report = Report {
        certificates: Vec::new(),
        problems: inventory.problems.clone(),
        live: node.is_live,
        now,
    };
    for authority in &inventory.authorities {
        for ca in &authority.certificates {
            let window = ca_window(ca, warn);
            let has_successor = authority.certificates.iter().any(|other| {
                other.subject() == ca.subject()
                    && other.validity().not_after > ca.validity().not_after
            });
            let problem = ending(&authority.source, ca, window, REPLACE_THE_CA, now)
                .filter(|_| !has_successor);
            report.list(
                authority.name,
                "external",
                Origin::File(authority.source.clone().into()),
                ca,
                None,
                problem,
            );
        }
    }
    for item in &inventory.items {
        let signer = inventory.signer_for(item, now);
        let (renewed_by, fix) = match (item.slot.keeper, &signer) {
            (Keeper::KubeletServing, _) => ("kubelet", NEW_KUBELET_SERVING.to_owned()),
            (Keeper::Kubelet, Err(_)) => ("kubelet", NEW_KUBELET_CLIENT.to_owned()),
            (Keeper::Kubelet, Ok(_)) => ("kubelet", renew_command(&node.root)),
            (Keeper::Administrator, Ok(_)) => ("certshift", renew_command(&node.root)),
            (Keeper::Administrator, Err(problem)) => ("external", problem.fix.clone()),
        };
        let problem = ending(
            &item.source,
            item.credential.leaf(),
            warn.unwrap_or_else(|| item.window()),
            &fix,
            now,
        );
        // By default nothing verifies the kubelet's serving certificate.
        let problem = problem.map(|problem| {
            if item.slot.keeper == Keeper::KubeletServing { problem.warning() } else { problem }
        });
        report.list(
            item.slot.name,
            renewed_by,
            Origin::File(item.source.clone().into()),
            item.credential.leaf(),
            inventory.issuers_end(item),
            problem,
        );
    }
    report.problems.extend(
        inventory
            .items
            .iter()
            .filter_map(|item| outdated_ca(&node.root, inventory, item, warn, now)),
    );
    report.problems.extend(outdated_copies(&node.root, inventory));
    report
}

impl Report {
    pub(crate) fn list(
        &mut self,
        name: &'static str,
        renewed_by: &'static str,
        origin: Origin,
        certificate: &Certificate,
        issuers_end: Option<Timestamp>,
        problem: Option<Problem>,
    ) {
        let expires = issuers_end.unwrap_or(Timestamp::MAX).min(certificate.validity().not_after);
        let status = problem
            .as_ref()
            .map(|problem| problem.code)
            .or((expires <= self.now).then_some(Code::Expired));
        self.certificates.push(Listed {
            name,
            renewed_by,
            entry: ListedCertificate {
                origin: Arc::new(origin),
                certificate: certificate.clone(),
                expires,
                status,
            },
        });
        self.problems.extend(problem);
    }
}

/// The problem of a certificate that is out of date, or within `window` of its end.
pub(crate) fn ending(
    source: &str,
    certificate: &Certificate,
    window: Duration,
    fix: &str,
    now: Timestamp,
) -> Option<Problem> {
    let problem = certificate.expiry_problem(source, window, now)?;
    Some(if problem.code == Code::NotYetValid { problem } else { problem.with_fix(fix) })
}

pub(crate) fn renew_command(root: &Root) -> String {
    format!("certshift node renew{}", root.flag("--root"))
}

fn ca_window(ca: &Certificate, warn: Option<Duration>) -> Duration {
    warn.unwrap_or(CA_WARNING.min(ca.validity().lifetime() / 3))
}

/// A kubeconfig keeps the edition of the CA that it was made with, also after that CA is extended.
fn outdated_ca(
    root: &Root,
    inventory: &Inventory,
    item: &Item,
    warn: Option<Duration>,
    now: Timestamp,
) -> Option<Problem> {
    let (authority, current) = inventory.issuer_of(item.credential.leaf())?;
    let editions = item.credential.trusted.iter().filter(|ca| ca.subject() == current.subject());
    let own = editions
        .max_by_key(|ca| ca.validity().not_after)
        .filter(|own| own.validity().not_after < current.validity().not_after)?;
    let fix = format!(
        "set its certificate-authority-data to the output of: base64 -w0 {}",
        shell_word(&authority.source)
    );
    ending(
        &format!("the CA inside {}", root.show(&item.slot.path)),
        own,
        ca_window(own, warn),
        &fix,
        now,
    )
}

/// People copy admin.conf to their homes, and no renewal reaches those copies.
fn outdated_copies(root: &Root, inventory: &Inventory) -> Vec<Problem> {
    let own_home = std::env::var_os("HOME").map(PathBuf::from).filter(|_| root.is_this_machines());
    let mut homes: Vec<_> =
        root.list(Path::new("/home")).into_iter().chain(["/root".into()]).chain(own_home).collect();
    homes.sort();
    homes.dedup();
    let outdated = |home: PathBuf| {
        let slot = Slot {
            name: "copy",
            path: home.join(".kube/config"),
            form: Form::Kubeconfig,
            keeper: Keeper::Administrator,
        };
        let copy = Credential::read(root, &slot).ok()?;
        let is_its_original = |original: &&Item| {
            let (old, new) = (copy.leaf(), original.credential.leaf());
            let has_same_ca = inventory.issuer_of(old).map(|(_, ca)| ca)
                == inventory.issuer_of(new).map(|(_, ca)| ca);
            old.subject() == new.subject()
                && has_same_ca
                && old != new
                && old.validity().not_before <= new.validity().not_before
        };
        let original = ["admin.conf", "super-admin.conf"]
            .into_iter()
            .filter_map(|name| inventory.item(name))
            .find(is_its_original)?;
        let (path, end) = (root.show(&slot.path), copy.leaf().validity().not_after);
        let message =
            format!("is an outdated copy of {}, good only until {end}", original.slot.name);
        let fix = format!(
            "if it has no other cluster in it: cp {} {}",
            shell_word(&original.source),
            shell_word(&path)
        );
        Some(Problem::new(Code::Stale, path, message, fix).warning())
    };
    homes.into_iter().filter_map(outdated).collect()
}
