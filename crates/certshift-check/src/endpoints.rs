//! What endpoints serve, and whether that is what the files hold.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::{Findings, Found, Key, Origin, Request};
use certshift_runtime::probe::{ServedChain, probe, probe_for, stale};

const AT_ONCE: usize = 32;

pub(super) async fn probe_all(request: &Request, stored: &[Found]) -> Findings {
    let leaves = || {
        stored.iter().flat_map(|found| {
            found.certificates.iter().map(move |certificate| (found, certificate))
        })
    };
    let likeliest =
        leaves().min_by_key(|(found, certificate)| (certificate.is_ca(), found.key == Key::Absent));
    let hint = likeliest.map(|(_, leaf)| leaf.clone()).filter(|_| request.server_name.is_none());

    let mut waiting = request
        .served
        .iter()
        .chain(request.endpoints.iter().filter(|each| !request.served.contains(each)));
    let mut probes = JoinSet::new();
    let mut findings = Findings::default();
    loop {
        for endpoint in waiting.by_ref().take(AT_ONCE - probes.len()).cloned() {
            let hint = hint.clone().filter(|_| request.served.contains(&endpoint));
            let (name, timeout) = (request.server_name.clone(), request.timeout);
            probes.spawn(async move {
                let served = match &hint {
                    Some(expected) => probe_for(&endpoint, expected, timeout).await,
                    None => probe(&endpoint, name.as_deref(), timeout).await,
                };
                (endpoint, served)
            });
        }
        let Some(finished) = probes.join_next().await else { return findings };
        match finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            (_, Err(problem)) => findings.problems.push(problem),
            (endpoint, Ok(ServedChain { leaf, others, .. })) => {
                if request.served.contains(&endpoint) && leaves().all(|(_, stored)| *stored != leaf)
                {
                    let successor = leaves()
                        .find(|(_, stored)| stored.subject() == leaf.subject())
                        .or(likeliest);
                    findings.problems.extend(
                        successor
                            .map(|(found, stored)| stale(&endpoint, &leaf, &found.origin, stored)),
                    );
                }
                let certificates = [leaf].into_iter().chain(others).collect();
                findings.found.push(Found {
                    origin: Arc::new(Origin::Endpoint(endpoint)),
                    certificates,
                    key: Key::Fits,
                });
            }
        }
    }
}
