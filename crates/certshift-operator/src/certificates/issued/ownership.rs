//! Whether a Secret is certshift's to write.

use certshift_core::gate::Phase;
use certshift_core::record;
use certshift_core::rotation::CaStore;
use certshift_core::rotation::StoredCa;
use certshift_core::{AltName, Certificate, Code, Problem};
use jiff::Timestamp;

use crate::certificates::Certificates;
use crate::certificates::resource::Wanted;
use crate::certificates::scene::Scene;
use crate::certificates::written::{WRITTEN, Written, root_of};

pub(super) fn marker(scene: &Scene) -> Option<Written> {
    let text = scene.secret.as_ref()?.metadata.annotation(WRITTEN)?;
    record::decode_line(text)
}

/// Returns whether this is the first step of an adoption.
pub(super) fn check(
    shared: &Certificates,
    wanted: &Wanted,
    scene: &Scene,
    store: Option<&CaStore>,
    marker: Option<&Written>,
) -> Result<bool, Problem> {
    let Some(secret) = &scene.secret else { return Ok(false) };
    let leaf = scene.chain.first();
    let signers = store.into_iter().flat_map(CaStore::all).filter(|ca| ca.key.is_some());
    if root_of(&scene.chain, signers.map(|ca| &ca.certificate)).is_some() {
        return Ok(false);
    }
    let writer = secret.metadata.other_manager("tls.crt").unwrap_or("someone else");
    match marker {
        Some(marker) if leaf.is_some_and(|leaf| Some(leaf.fingerprint()) != marker.leaf) => {
            let message =
                format!("was given another certificate by {writer}, so certshift has stopped");
            let fix = format!(
                "stop that writer, set spec.adopt: true, then run: kubectl -n {} annotate secret {} {WRITTEN}-",
                wanted.secret.namespace, wanted.secret.name
            );
            Err(Problem::new(Code::FieldConflict, &wanted.secret, message, fix))
        }
        Some(_) => Ok(false),
        None if secret.entries().all(|(key, _)| secret.bytes(key).is_none()) => Ok(false),
        None if wanted.adopts => keeps_called_names(shared, wanted, scene).map(|()| true),
        None => {
            let message = format!("was written by {writer}, so it is left alone");
            let fix = format!(
                "set spec.adopt: true in {} to take it over, or external: {{}} to follow it",
                wanted.object
            );
            Err(Problem::new(Code::NotOurs, &wanted.secret, message, fix))
        }
    }
}

/// Whether the leaf is from a CA that came into use after certshift last had this Secret.
pub(super) fn has_moved_on(scene: &Scene, store: Option<&CaStore>) -> bool {
    let mut published = scene.published();
    published.retain(|ca| !ca.validity().is_expired(Timestamp::now()));
    let known = store.into_iter().flat_map(CaStore::all).map(|ca| &ca.certificate);
    root_of(&scene.chain, &published).is_some() && root_of(&scene.chain, known).is_none()
}

/// Trusts `adopted` beside the present CAs, until a rotation has seen every Pod on the newest.
pub(super) fn take_in(store: &mut CaStore, adopted: Vec<Certificate>) {
    if matches!(store.phase, Phase::Steady | Phase::Retiring) {
        (store.phase, store.since, store.previous) =
            (Phase::Switching, certshift_kube::legacy::whole_second(), Vec::new());
    }
    store
        .previous
        .extend(adopted.into_iter().map(|certificate| StoredCa { certificate, key: None }));
}

fn keeps_called_names(
    shared: &Certificates,
    wanted: &Wanted,
    scene: &Scene,
) -> Result<(), Problem> {
    let Some(leaf) = scene.chain.first() else { return Ok(()) };
    for (_, sites) in shared.sites.iter().flat_map(|cache| cache.all()) {
        for site in sites.iter().filter(|site| !site.skips_verification) {
            let name = site.server_name();
            let is_served = rustls::pki_types::ServerName::try_from(name.as_str())
                .is_ok_and(|name| certshift_core::Trust::verify_name(leaf.der(), &name).is_ok());
            let is_kept =
                site.service().is_some() && wanted.leaf.names.contains(&AltName::Dns(name.clone()));
            if is_served && !is_kept && root_of(&scene.chain, &site.authorities()).is_some() {
                let message = format!("would drop the name {name}, which {site} calls");
                let fix = match site.service() {
                    Some((service, _)) if service.namespace == wanted.secret.namespace => {
                        format!("add {{name: {}}} to spec.services", service.name)
                    }
                    _ => "have it call a Service of this namespace, or give it a certificate of its own".to_owned(),
                };
                return Err(Problem::new(Code::NameDropped, &wanted.object, message, fix));
            }
        }
    }
    Ok(())
}
