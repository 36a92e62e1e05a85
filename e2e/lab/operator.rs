//! The operator from the chart, with real Pods. One cluster serves all of the scenes.

use std::time::Instant;

use testkit::Process;

use crate::lab::Lab;
use crate::webhook::{self, MANIFESTS};

#[test]
fn webhooks_and_consumers_come_through_rotations_and_doctor_sees_what_a_port_forward_hides() {
    let lab = Lab::up("operator", 1, "8760h");
    let stock = lab.beside("$CERTSHIFT check --cluster").expect(0).stdout;
    assert!(stock.contains("configmap/kube-system/extension-apiserver-authentication"), "{stock}");
    webhook::load_image(&lab);
    lab.image("lab/redis:1", "$(command -v redis-server redis-cli)");
    lab.image("lab/haproxy:1", "$(PATH=$PATH:/usr/sbin command -v haproxy)");

    // The worst order: `Fail` first, then Pods with no Secret to mount, and the certificate last.
    lab.beside(&format!("kubectl apply --server-side --field-manager flux -f {MANIFESTS}/configuration.yaml -f {MANIFESTS}/webhook.yaml")).expect(0);
    lab.install("");
    lab.beside(&format!(
        "kubectl apply -f {MANIFESTS}/certificate.yaml
        kubectl wait svccert hook --for condition=Ready --timeout 120s
        kubectl rollout status deployment hook --timeout 300s
        kubectl wait svccert hook --for condition=Verified --timeout 120s"
    ))
    .expect(0);
    webhook::wait_until_it_admits(&lab);
    let diagnosis = lab.beside("$CERTSHIFT doctor").expect(0).stdout;
    assert!(diagnosis.ends_with("2 webhooks, 0 problems, 0 hops not checked\n"), "{diagnosis}");

    rotate_under_load(&lab);
    pass_changes_on(&lab);
    renew_the_node(&lab);
    see_through_a_sidecar(&lab);
}

fn rotate_under_load(lab: &Lab) {
    let creates = webhook::start_creates(lab);
    let apply = format!(
        "kubectl apply --server-side --field-manager flux -f {MANIFESTS}/configuration.yaml"
    );
    let script = format!(
        "for _ in $(seq 2000); do test ! -e stop || exit 0; {apply} || echo CONFLICT; sleep 1; done"
    );
    let mut flux = Process::start(&mut lab.command(&["run", "bash", "-c", &script]));
    let bundle = || {
        lab.beside("kubectl get validatingwebhookconfiguration hook -o jsonpath='{.webhooks[*].clientConfig.caBundle}'").expect(0).stdout
    };
    let admitted = || {
        lab.beside("for pod in $(kubectl get pods -l app=hook -o name); do kubectl logs $pod | grep -c admitted; done").expect(0).stdout
    };
    let counts = || admitted().lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>();

    let with_kills = if cfg!(feature = "full") { 3 } else { 1 };
    for round in 0..3 + with_kills {
        let (old, before, start) = (bundle(), counts(), Instant::now());
        if round < 3 {
            lab.beside("$CERTSHIFT rotate hook --authority --wait --timeout 5m").expect(0);
        } else {
            rotate_while_leaders_are_killed(lab);
        }
        println!(
            "CA rotation with a soak of 5s and {} leaders killed: {:.1?}",
            if round < 3 { 0 } else { 3 },
            start.elapsed()
        );
        let ca = lab
            .beside(r"kubectl get secret hook-tls -o jsonpath='{.data.ca\.crt}'")
            .expect(0)
            .stdout;
        assert!(bundle() == format!("{ca} {ca}") && !old.contains(&ca));
        assert_eq!(testkit::kube::unbase64(&ca.into()).matches("BEGIN").count(), 1);
        assert_eq!(counts().iter().zip(before).filter(|(now, before)| *now > before).count(), 2);
    }
    creates.assert_none_failed();
    assert_eq!((flux.wait(), flux.count("CONFLICT")), (0, 0));
    println!("{} applies by another manager, 0 conflicts", flux.count("serverside-applied"));

    let without_the_second = format!(
        "sed '/name: second/,$d' {MANIFESTS}/configuration.yaml | kubectl apply --server-side --field-manager flux -f -"
    );
    lab.beside(&without_the_second).expect(0);
    assert!(!bundle().contains(' ') && !bundle().is_empty());
}

fn rotate_while_leaders_are_killed(lab: &Lab) {
    lab.beside(&format!(
        "kubectl apply -f {MANIFESTS}/hold-retiring.yaml && $CERTSHIFT rotate hook --authority"
    ))
    .expect(0);
    for phase in ["Trusting", "Switching", "Retiring"] {
        webhook::wait_for_phase(lab, phase);
        let pod = lab.kill_leader();
        webhook::wait_for_phase(lab, phase);
        lab.beside(&format!("kubectl -n certshift delete pod {pod} --wait=false")).expect(0);
    }
    lab.beside(&format!("kubectl delete -f {MANIFESTS}/hold-retiring.yaml")).expect(0);
    webhook::wait_for_phase(lab, "Steady");
}

fn pass_changes_on(lab: &Lab) {
    lab.beside(&format!(
        r"kubectl apply -f {MANIFESTS}/consumers.yaml
        for name in worker reader; do
            kubectl rollout status deployment $name --timeout 300s
            kubectl wait deployment $name --for 'jsonpath={{.metadata.annotations.certshift\.dev/fingerprint}}' --timeout 120s
        done"
    ))
    .expect(0);
    let events = |reason: &str| {
        lab.beside(&format!("kubectl get events --field-selector reason={reason} -o name"))
            .expect(0)
            .stdout
            .lines()
            .count()
    };
    let reader =
        Process::start(&mut lab.command(&["run", "kubectl", "logs", "-f", "deployment/reader"]));
    reader.wait_for("value-0");
    for round in 1..=3 {
        let start = Instant::now();
        lab.beside(&format!(
            r#"kubectl patch secret token -p '{{"stringData": {{"token": "value-{round}"}}}}'"#
        ))
        .expect(0);
        reader.wait_for(&format!("value-{round}"));
        println!(
            "from kubectl patch secret until a reload Pod has read it: {:.2?}",
            start.elapsed()
        );
        lab.wait_until("the refresh is reported", || events("Refreshed") == round);
    }

    let redis = |password: &str, command: &str| {
        lab.beside(&format!(
            "kubectl exec redis -- redis-cli --no-auth-warning -a {password} {command}"
        ))
        .expect(0)
        .stdout
    };
    assert_eq!(redis("first", "acl setuser default '>second'"), "OK\n");
    lab.beside(r#"kubectl patch secret redis -p '{"stringData": {"password": "second"}}'"#)
        .expect(0);
    lab.wait_until("the rollout is reported", || events("RolledOut") == 1);
    assert_eq!(redis("second", "acl log"), "\n");
    lab.wait_until("the old Pod is gone", || {
        lab.beside("kubectl get pods -l app=worker -o name").stdout.lines().count() == 1
    });
    assert_eq!(redis("second", "acl setuser default '<first'"), "OK\n");
    let jobs = || redis("second", "get jobs").trim().parse::<u32>().unwrap();
    let before = jobs();
    lab.wait_until("it works on", || jobs() > before + 3);
    assert_eq!((redis("second", "acl log"), events("Restarted")), ("\n".to_owned(), 1));
    let tree = lab.beside("$CERTSHIFT status secret/redis").expect(0).stdout;
    assert!(tree.contains("deployment/default/worker (restart)  current"), "{tree}");
}

/// Installs the agent with settings that make the node due, and waits for the renewal.
pub(crate) fn have_the_agent_renew(lab: &Lab) {
    lab.install(
        "--set agent.enabled=true --set 'agent.extraArgs={--renew-before=400d,--lifetime=2y}'",
    );
    let node = || lab.beside("$CERTSHIFT status -o json").json()["nodes"][0].clone();
    lab.wait_until("the agent has renewed", || node()["last_renewal"].is_string());
}

fn renew_the_node(lab: &Lab) {
    have_the_agent_renew(lab);
    lab.certshift("cp1", "check --warn 400d").json()["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|listed| listed["renewed_by"] == "certshift")
        .for_each(|listed| assert_eq!(listed["status"], "ok", "{listed}"));
    lab.certshift("cp1", "check").expect(0);
    // The first call to a kubelet after a renewal fails.
    let read_log = || {
        Some(lab.beside("kubectl -n kube-system logs daemonset/certshift-agent"))
            .filter(|it| it.status == 0)
    };
    let log = testkit::wait::for_value("its log is served", read_log).stdout;
    assert!(log.contains("verified: kube-scheduler") && !log.contains("grant "), "{log}");
}

fn see_through_a_sidecar(lab: &Lab) {
    lab.beside(&format!("kubectl patch deployment hook --patch-file {MANIFESTS}/intercepted.yaml && kubectl rollout status deployment hook --timeout 300s")).expect(0);
    lab.wait_until("creates end in EOF", || {
        webhook::create(lab).stderr.trim_end().ends_with("EOF")
    });
    let report = lab.beside("$CERTSHIFT doctor hook -o json").expect(1);
    assert_eq!(report.codes(), ["connection-closed"], "{}", report.stdout);
    let report = report.json();
    let state = |name: &str| {
        report["webhooks"][0]["hops"]
            .as_array()
            .unwrap()
            .iter()
            .find(|hop| hop["hop"] == name)
            .unwrap()["state"]
            .clone()
    };
    assert_eq!(
        ["connection", "tls", "reply", "real-call"].map(state),
        ["failed", "passed", "passed", "failed"],
        "{report}"
    );
    assert!(
        report["problems"][0]["message"]
            .as_str()
            .unwrap()
            .contains("answers on a port-forward, but closes")
    );
    println!("{}", lab.beside("$CERTSHIFT doctor hook").stdout);
}
