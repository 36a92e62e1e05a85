//! Chooses the signers that a rotation changes, from what was asked and what the nodes report.

use std::collections::BTreeSet;

use certshift_core::{Code, Problem};
use certshift_node::{Component, Purpose, Signer, SignerFacts};

use super::refusal::{about, on_node};
use crate::rotation::policy::member::Member;

pub(super) struct Selector<'a> {
    pub(super) purpose: Purpose,
    pub(super) allows_api_restart: bool,
    /// The nodes that are not skipped.
    pub(super) members: Vec<&'a Member>,
}

#[derive(Default)]
pub(super) struct Selection {
    pub(super) signers: BTreeSet<Signer>,
    /// Each signer that is left out, with the reason.
    pub(super) left_out: Vec<String>,
    pub(super) problems: Vec<Problem>,
}

impl Selector<'_> {
    /// An empty `asked` means all signers.
    pub(super) fn select(&self, asked: &BTreeSet<Signer>) -> Selection {
        let candidates = match self.purpose {
            Purpose::Extend => Signer::CAS.into(),
            Purpose::Rotate if asked.is_empty() => Signer::ALL.into(),
            Purpose::Rotate => asked.clone(),
        };
        let mut selection = Selection::default();
        let Selection { signers, left_out, problems } = &mut selection;
        for signer in candidates {
            let obstacle = self.obstacle_to(signer);
            let is_external_etcd = signer == Signer::Etcd && self.has_external_etcd();
            let lacks_permission = self.purpose == Purpose::Rotate
                && self.needs_api_restart(signer)
                && !self.allows_api_restart;
            match obstacle {
                _ if lacks_permission && asked.is_empty() => {
                    left_out.push(format!("the {signer}, which needs --allow-api-restart"));
                }
                Some(problem) if is_external_etcd && self.purpose == Purpose::Extend => {
                    left_out.push(format!("the {signer}, because {}", problem.summary()));
                }
                Some(problem) if is_external_etcd => problems.push(problem.with_fix(
                    "leave it out with --ca cluster --ca front-proxy --service-account-key",
                )),
                Some(problem) => problems.push(problem),
                None if lacks_permission => problems.push(Problem::new(
                    Code::InvalidConfig,
                    format!("the {signer}"),
                    "can be replaced only by restarting each API server",
                    "add --allow-api-restart",
                )),
                None => drop(signers.insert(signer)),
            }
        }
        selection
    }

    pub(super) fn needs_api_restart(&self, signer: Signer) -> bool {
        self.control_plane_facts(signer).any(|facts| facts.needs_api_restart)
    }

    /// The other obstacles, such as a missing key, name a file or the CA as their source.
    fn has_external_etcd(&self) -> bool {
        let is_external =
            |it: &Problem| it.code == Code::ExternalCa && it.source == Component::Etcd.to_string();
        self.control_plane_facts(Signer::Etcd)
            .all(|it| it.obstacle.as_ref().is_some_and(is_external))
    }

    fn obstacle_to(&self, signer: Signer) -> Option<Problem> {
        let mut all = self.facts(signer);
        let own = all.clone().find_map(|(member, facts)| {
            let to_rotation =
                facts.obstacle_to_rotation.as_ref().filter(|_| self.purpose == Purpose::Rotate);
            Some(on_node(member, facts.obstacle.as_ref().or(to_rotation)?))
        });
        let (first, known) = all.next()?;
        let other = all.find(|(_, facts)| facts.key_id != known.key_id).map(|(member, _)| {
            let message = format!("has another {signer} than {}", first.name);
            let fix = "give every node the same one; see certshift node check there";
            about(member, Code::CaMismatch, &message, fix)
        });
        own.or(other)
    }

    /// A worker's report is not signed. It can have a request refused, but cannot change what it does.
    fn control_plane_facts(&self, signer: Signer) -> impl Iterator<Item = &SignerFacts> {
        self.facts(signer).filter(|(member, _)| member.is_control_plane()).map(|(_, facts)| facts)
    }

    /// The control-plane nodes come first, so that a worker is compared with one of them.
    fn facts(&self, signer: Signer) -> impl Iterator<Item = (&Member, &SignerFacts)> + Clone {
        let all = self.members.iter().copied();
        let workers = all.clone().filter(|it| !it.is_control_plane());
        let members = all.filter(|it| it.is_control_plane()).chain(workers);
        members.filter_map(move |it| Some((it, it.report.as_ref()?.facts.signers.get(&signer)?)))
    }
}
