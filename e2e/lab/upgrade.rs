//! An upgrade from the chart and the binary of 0.1.0, in the middle of a CA rotation.

use crate::lab::{DIST, Lab, REPOSITORY};
use crate::webhook::{self, MANIFESTS};

#[test]
fn the_new_operator_finishes_the_rotation_that_the_old_one_began() {
    let lab = Lab::up("upgrade", 1, "8760h");
    lab.image("certshift:0.1.0", &format!("{DIST}/released/bin/certshift"));
    webhook::load_image(&lab);
    let set_soak = |soak: &str| {
        lab.beside(&format!(r#"kubectl patch svccert hook --type merge -p '{{"spec": {{"authority": {{"soak": "{soak}"}}}}}}'"#)).expect(0);
    };
    let cas = || {
        lab.beside("kubectl get svccert hook -o jsonpath={.status.authorities[*].sha256}")
            .expect(0)
            .stdout
    };
    let images = || {
        lab.beside("kubectl get pods -A -l app.kubernetes.io/name=certshift -o jsonpath={..spec.containers[0].image}").expect(0).stdout
    };
    lab.beside(&format!(
        "HOME=$PWD helm install certshift {REPOSITORY}/released/chart-0.1.0.tgz -n certshift --create-namespace --wait --timeout 5m \
            --set agent.enabled=true --set operator.logFormat=json
        kubectl apply -f {MANIFESTS}/webhook.yaml -f {MANIFESTS}/configuration.yaml -f {MANIFESTS}/certificate.yaml
        kubectl rollout status deployment hook --timeout 300s
        kubectl wait svccert hook --for condition=Verified --timeout 120s"
    ))
    .expect(0);
    webhook::wait_until_it_admits(&lab);
    let creates = webhook::start_creates(&lab);

    set_soak("30s");
    lab.beside(&format!("{DIST}/released/bin/certshift rotate hook --authority")).expect(0);
    webhook::wait_for_phase(&lab, "Switching");
    set_soak("1h");
    let both = cas();
    assert_eq!((both.split(' ').count(), images()), (2, ["certshift:0.1.0"; 3].join(" ")));

    let notes = lab.install("--reuse-values");
    let new = [concat!("certshift:", env!("CARGO_PKG_VERSION")); 3].join(" ");
    lab.wait_until("the old Pods are gone", || images() == new);
    webhook::wait_for_phase(&lab, "Switching");
    set_soak("5s");
    webhook::wait_for_phase(&lab, "Steady");
    assert_eq!(Some(cas().as_str()), both.split(' ').nth(1));

    let step = notes[notes.find("helm template").unwrap()..].replace("CHART", "deploy/chart");
    lab.as_a_reader(&step).expect(0);
    assert!(!lab.install("--reuse-values").contains("does not own"));
    lab.beside("$CERTSHIFT rotate hook --authority --wait --timeout 5m && $CERTSHIFT status")
        .expect(0);
    creates.assert_none_failed();
}
