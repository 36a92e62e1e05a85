//! What `check` and `renew` say about running components that the files alone do not show.

use testkit::Process;

use crate::lab::{Lab, strings};

/// Holds an address while it runs, mounts admin.conf, and is set up as kube-vip is.
const KUBE_VIP: &str = "cat > /etc/kubernetes/manifests/.vip <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: kube-vip, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-vip
    image: lab/shell:1
    command: [sh, -c, 'trap \"ip address del $address/32 dev lo; exit\" TERM; sleep 5; ip address add $address/32 dev lo; while :; do sleep 1; done']
    env: [{name: address, value: 10.77.0.99}, {name: cp_enable, value: 'true'}]
    securityContext: {capabilities: {add: [NET_ADMIN]}}
    volumeMounts: [{name: config, mountPath: /etc/kubernetes/admin.conf}]
  volumes: [{name: config, hostPath: {path: /etc/kubernetes/admin.conf}}]
YAML
mv /etc/kubernetes/manifests/{.vip,kube-vip.yaml}";

const LEASE: &str = "-n kube-system lease certshift-node-renewal";

#[test]
fn a_live_node_is_called_verified_only_when_it_is() {
    let lab = Lab::up("verdicts", 1, "8760h");
    assert_a_kubeconfig_is_tried_with_its_own_server(&lab);
    assert_work_stops_when_the_lease_is_lost(&lab);
    assert_a_touched_file_waits_for_the_window(&lab);
    assert_the_address_of_kube_vip_is_waited_for(&lab);
    assert_the_schedulers_config_is_followed(&lab);
    assert_a_ca_that_is_only_on_disk_is_reported(&lab);
}

fn assert_a_kubeconfig_is_tried_with_its_own_server(lab: &Lab) {
    let scheduler = || lab.on("cp1", "pgrep -x kube-scheduler").stdout;
    let set_port = |from: u16, to: u16| {
        let edit = format!("sed -i '/server:/s/:{from}/:{to}/' /etc/kubernetes/scheduler.conf");
        lab.on("cp1", &edit).expect(0);
    };
    let before = scheduler();
    set_port(6443, 6444);
    let refused = lab.certshift("cp1", "renew --timeout 5s").expect(1);
    assert!(
        refused.stdout.contains(":6444") && refused.stdout.contains("is not restarted"),
        "{refused:?}"
    );
    assert_eq!(scheduler(), before);
    set_port(6444, 6443);
    assert_eq!(
        strings(&lab.certshift("cp1", "renew").expect(0).json()["restarted"]),
        ["kube-scheduler"]
    );
}

fn assert_work_stops_when_the_lease_is_lost(lab: &Lab) {
    let manager = || lab.on("cp1", "pgrep -x kube-controller").expect(0).stdout;
    let before = manager();
    let renew = "exec $CERTSHIFT node renew --all";
    let mut run = Process::start(&mut lab.command(&["on", "cp1", "sh", "-c", renew]));
    run.wait_for("restarting kube-scheduler");
    let take = r#"{"spec": {"holderIdentity": "other", "leaseDurationSeconds": 900}}"#;
    lab.beside(&format!("kubectl patch {LEASE} --type merge -p '{take}'")).expect(0);
    lab.wait_until("the run has stopped", || run.count("changes nothing more") > 0);
    assert_eq!((run.wait(), manager()), (1, before));

    let outcome = lab.certshift("cp1", "renew --take-lease").expect(0).json();
    assert_eq!(strings(&outcome["restarted"]), ["kube-controller-manager"]);

    // A silent holder is waited for until its Lease lapses, however short the timeout is.
    let take = take.replace("900", "15");
    lab.beside(&format!("kubectl patch {LEASE} --type merge -p '{take}'")).expect(0);
    let said = lab.certshift("cp1", "renew --timeout 10s").expect(0).stderr;
    assert!(said.contains("other has its turn") && said.contains("--take-lease"), "{said}");
}

fn assert_a_touched_file_waits_for_the_window(lab: &Lab) {
    // With the default lead time of 90 days, 20 days would be urgent.
    lab.certshift("cp1", "renew --all --lifetime 20d").expect(0);
    lab.on("cp1", "touch /etc/kubernetes/scheduler.conf").expect(0);
    let agent = "exec $CERTSHIFT node agent --renew-before 10d --window $(LC_ALL=C date -ud '3 days' +%a)@02:00-04:00";
    let mut agent = Process::start(&mut lab.command(&["on", "cp1", "sh", "-c", agent]));
    agent.wait_for("the maintenance window is closed");
    lab.beside("kubectl wait node cp1 --for condition=CertificatesExpiring=False --timeout 60s")
        .expect(0);
    lab.on("cp1", "pkill -x certshift").expect(0);
    agent.wait();
    assert_eq!(agent.count("restarting"), 0);

    // A Pod that was down before is named, and does not fail the renewal.
    let broken = "/etc/kubernetes/manifests/broken.yaml";
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: broken}, spec: {volumes: [{name: a, hostPath: {path: /etc/kubernetes/admin.conf}}], \
        containers: [{name: broken, image: lab/none, imagePullPolicy: Never, volumeMounts: [{name: a, mountPath: /config}]}]}}";
    lab.on("cp1", &format!("echo '{pod}' > {broken}")).expect(0);
    assert_eq!(
        lab.certshift("cp1", "renew --all --lifetime 1y").expect(0).codes(),
        ["not-running"]
    );
    lab.on("cp1", &format!("rm {broken}")).expect(0);
}

fn assert_the_address_of_kube_vip_is_waited_for(lab: &Lab) {
    let has_address = || lab.on("cp1", "ip address show dev lo").stdout.contains("10.77.0.99");
    lab.on("cp1", KUBE_VIP).expect(0);
    lab.wait_until("the address is up", has_address);
    lab.on("cp1", "kubeadm certs renew admin.conf").expect(0);

    let dry_run = lab.certshift("cp1", "renew --dry-run").expect(0);
    assert!(
        dry_run.stderr.contains("If it holds 10.77.0.99:6443, that address is down"),
        "{dry_run:?}"
    );
    let outcome = lab.certshift("cp1", "renew").expect(0).json();
    assert!(has_address());
    assert_eq!(strings(&outcome["restarted"]), ["kube-vip"]);
    assert!(strings(&outcome["verified"]).last().unwrap().ends_with("10.77.0.99:6443 answers"));
}

fn assert_the_schedulers_config_is_followed(lab: &Lab) {
    let configure = r"cd /etc/kubernetes
        printf '%s\n' 'apiVersion: kubescheduler.config.k8s.io/v1' 'kind: KubeSchedulerConfiguration' \
            'leaderElection: {leaderElect: false}' 'clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}' > scheduler.yaml
        sed -e 's#--leader-elect=true#--config=/config#' \
            -e 's#^    volumeMounts:#&\n    - {name: config, mountPath: /config}#' \
            -e 's#^  volumes:#&\n  - {name: config, hostPath: {path: /etc/kubernetes/scheduler.yaml}}#' \
            manifests/kube-scheduler.yaml > new; mv new manifests/kube-scheduler.yaml";
    lab.on("cp1", configure).expect(0);
    lab.wait_until("it runs on that file", || {
        lab.on("cp1", "pgrep -f '^kube-scheduler.*--config' && curl -skf --noproxy '*' https://127.0.0.1:10259/healthz").status == 0
    });
    lab.on("cp1", "kubeadm certs renew scheduler.conf").expect(0);
    let outcome = lab.certshift("cp1", "renew").expect(0).json();
    let verified = strings(&outcome["verified"]);
    let of_scheduler = verified.iter().find(|line| line.starts_with("kube-scheduler")).unwrap();
    assert!(
        strings(&outcome["restarted"]) == ["kube-scheduler"] && !of_scheduler.contains("Lease")
    );
}

fn assert_a_ca_that_is_only_on_disk_is_reported(lab: &Lab) {
    lab.certshift("cp1", "check").expect(0);
    let add_ca = "openssl req -x509 -newkey rsa:2048 -nodes -keyout /dev/null -subj /CN=next -days 3650 >> /etc/kubernetes/pki/etcd/ca.crt";
    lab.on("cp1", add_ca).expect(0);
    let report = lab.certshift("cp1", "check").expect(1).json();
    let problems = report["problems"].as_array().unwrap();
    let sources: Vec<_> =
        problems.iter().map(|problem| problem["source"].as_str().unwrap()).collect();
    assert_eq!(sources, ["etcd", "kube-apiserver"], "{problems:?}");
    assert!(problems.iter().all(|it| it["message"].to_string().contains("the old CA in memory")));
}
