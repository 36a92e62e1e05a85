//! An existing `ServiceCertificate` moves onto a shared CA, and off it again.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use testkit::wait;

use super::{AUTHORITY, ROTATE, count_cas, start_operator, start_server};
use crate::backend::SECRET;
use crate::space::Space;

#[test]
fn a_webhook_moves_onto_a_shared_ca_and_off_it_with_no_failed_admission() {
    let server = start_server();
    let (shop, web) = (Space::on(&server, "shop"), Space::on(&server, "web"));
    let _operator = start_operator(&shop);
    shop.authority(json!({}));
    shop.set_selected(true);
    web.member();
    // The webhook judges this namespace's ConfigMaps, so the bundle comes first.
    let shared = shop.wait_for_bundle();
    let own_ca = json!({ "authorityRef": null, "authority": { "soak": "1s" } });
    let path = shop.certificate("hook", json!({ "authority": { "soak": "1s" } }));
    let backends = [shop.replica("hook-1"), shop.replica("hook-2")];
    let configuration = shop.api.apply(&shop.configuration("Validating", &[shop.webhook("hook")]));
    shop.wait_for_condition(&path, "Verified", "Current");
    let traffic = shop.admissions(|| backends.iter().any(|it| it.state.admitted.load(Relaxed) > 0));
    let first = shop.bundle(&configuration);
    let settle = |is_wanted: &dyn Fn(&str) -> bool| {
        wait::until("one CA is left", || {
            let bundle = shop.bundle(&configuration);
            count_cas(&bundle) == 1
                && is_wanted(&bundle)
                && shop.secret_key(SECRET, "ca.crt") == bundle
        });
        shop.wait_for_phase(&path, "Steady");
        shop.wait_for_condition(&path, "Verified", "Current");
    };
    let join = || {
        shop.api.patch(
            &path,
            &json!({ "spec": { "authority": null, "authorityRef": { "name": "internal" } } }),
        )
    };

    // A Pod that lags keeps its own CA trusted, in its own bundles only.
    backends[1].state.stop_reloading();
    join();
    shop.api.wait_for(&path, "is held in Switching", |it| {
        it["status"]["phase"] == "Switching" && it["status"]["heldBy"] == json!(["pod/shop/hook-2"])
    });
    assert_eq!(shop.bundle(&configuration), format!("{first}{shared}"));
    assert_eq!(
        [shop.wait_for_bundle(), web.secret_key(SECRET, "ca.crt")],
        [shared.clone(), shared.clone()]
    );
    backends[1].state.reloads.store(true, Relaxed);
    settle(&|bundle| bundle == shared);

    shop.api.patch(&path, &json!({ "spec": own_ca }));
    settle(&|bundle| bundle != shared && bundle != first);

    // It joins again while the shared CA rotates.
    shop.run(ROTATE).expect(0);
    join();
    shop.api.wait_for(AUTHORITY, "has a new CA alone", |it| {
        it["status"]["phase"] == "Steady" && it["status"]["bundle"] != shared
    });
    let second = shop.wait_for_bundle();
    settle(&|bundle| bundle == second);
    traffic.assert_none_failed("onto a shared CA, off it, and onto it in a rotation");

    // The CA that it is moving from can be declared compromised, and the shared one cannot.
    shop.run("rotate hook --compromised --yes").expect(1);
    shop.api.patch(&path, &json!({ "spec": own_ca }));
    settle(&|bundle| bundle != second);
    backends[1].state.stop_reloading();
    join();
    shop.wait_for_phase(&path, "Switching");
    shop.run("rotate hook --compromised --yes").expect(0);
    wait::until("only the shared CA is left", || shop.bundle(&configuration) == second);
    assert_eq!(shop.wait_for_bundle(), second);
}
