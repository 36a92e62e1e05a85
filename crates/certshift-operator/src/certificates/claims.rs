//! The oldest claim on a Secret or a Service wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use certshift_core::{Code, Problem};
use jiff::Timestamp;
use serde_json::Value;

use super::resource::{ROTATE, Resource};
use certshift_kube::legacy::api::{Kind, ObjectRef, decode};

#[derive(PartialEq)]
pub(super) struct Claim {
    /// Creation times are whole seconds, so within one, whoever has begun its work comes first.
    rank: (Timestamp, bool),
    objects: Vec<ObjectRef>,
    /// Wakes the worker when the user changes something.
    edition: (String, i64, Option<String>),
}

impl Claim {
    pub(super) fn of(object: Value) -> Option<Self> {
        let Resource { metadata, spec, status } = decode(object)?;
        let services = spec.services.iter().map(|each| (Kind::Service, &each.name));
        let objects = [(Kind::Secret, &spec.secret_name)].into_iter().chain(services);
        let request = metadata.annotation(ROTATE).map(str::to_owned);
        Some(Self {
            rank: (metadata.creation_timestamp, status.phase.is_none()),
            objects: objects.map(|(kind, name)| kind.named(&metadata.namespace, name)).collect(),
            edition: (metadata.uid, metadata.generation, request),
        })
    }
}

/// One that has lost holds nothing, and so stands in nobody's way.
pub(super) fn check(own: &ObjectRef, mut all: Vec<(ObjectRef, Arc<Claim>)>) -> Result<(), Problem> {
    all.sort_by(|(a, first), (b, second)| (first.rank, a).cmp(&(second.rank, b)));
    let mut holders = BTreeMap::new();
    for (claimant, claim) in &all {
        match claim.objects.iter().find_map(|object| holders.get_key_value(object)) {
            None => holders.extend(claim.objects.iter().map(|object| (object, claimant))),
            Some((object, holder)) if claimant == own => {
                let message = format!("claims {object}, which the older {holder} has");
                let fix = "delete one of the two, or take the name out of one";
                return Err(Problem::new(Code::ClaimConflict, own, message, fix));
            }
            Some(_) => {}
        }
    }
    Ok(())
}
