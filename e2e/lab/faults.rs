//! One node, with things going wrong.

use testkit::Process;

use crate::lab::{Lab, strings};

/// A static pod that mounts admin.conf, as kube-vip does.
const VIP: &str = "cat > /etc/kubernetes/manifests/.vip <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: vip, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: vip
    image: lab/shell:1
    command: [sh, -c, 'trap exit TERM; while :; do sleep 1; done # the-vip']
    volumeMounts: [{name: config, mountPath: /.kube/config}]
  volumes: [{name: config, hostPath: {path: /etc/kubernetes/admin.conf}}]
YAML
mv /etc/kubernetes/manifests/{.vip,vip.yaml}";

/// The manual's steps for an expired worker, applied here to a control-plane node.
const BOOTSTRAP_AGAIN: &str = "cd /run
kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' > cluster.yaml
kubeadm kubeconfig user --config cluster.yaml --validity-period 1h --org system:nodes --client-name system:node:cp1 > /etc/kubernetes/bootstrap-kubelet.conf
mv /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client-current.pem .
pkill -x kubelet";

#[test]
fn a_stopped_kubelet_and_a_killed_run_leave_restarts_that_the_next_run_makes() {
    let lab = Lab::up("interrupted", 1, "8760h");
    lab.on("cp1", VIP).expect(0);
    lab.wait_until("the pod runs", || lab.on("cp1", "pgrep -f 'the-vi[p]'").status == 0);
    let holders = || lab.on("cp1", "pgrep -f '^kube-(scheduler|controller)'").stdout;
    let before = holders();

    lab.stop_kubelet("cp1");
    assert_eq!(
        lab.certshift("cp1", "renew --all --timeout 10s").expect(1).codes(),
        ["kubelet-down", "stale", "stale", "stale"]
    );
    assert_eq!(holders(), before);
    lab.start_kubelet("cp1");

    let mut killed =
        Process::start(&mut lab.command(&["on", "cp1", "sh", "-c", "exec $CERTSHIFT node renew"]));
    killed.wait_for("restarting kube-scheduler");
    lab.on("cp1", "pkill -KILL -x certshift").expect(0);
    killed.wait();
    let outcome = lab.certshift("cp1", "renew").expect(0).json();
    assert!(
        strings(&outcome["restarted"]).ends_with(&["kube-controller-manager", "vip"]),
        "{outcome}"
    );
    lab.certshift("cp1", "check").expect(0);

    // The controller-manager runs on with a second CA in its signer's file, but would not start.
    lab.on(
        "cp1",
        "cd /etc/kubernetes/pki; cp ca.crt /run/ca.crt; cat front-proxy-ca.crt >> ca.crt",
    )
    .expect(0);
    let rollback = lab.certshift("cp1", "rollback").expect(1);
    assert!(
        rollback.codes() == ["nonconforming"]
            && rollback.json()["changed"].as_array().unwrap().len() == 11
    );
    assert_eq!(strings(&rollback.json()["restarted"]), ["kube-scheduler", "vip"]);
    lab.on("cp1", "cp /run/ca.crt /etc/kubernetes/pki/ca.crt").expect(0);
    assert_eq!(
        strings(&lab.certshift("cp1", "rollback").expect(0).json()["restarted"]),
        ["kube-controller-manager"]
    );
    lab.certshift("cp1", "check").expect(0);

    lab.assert_it_runs_pods("after-rollback");
}

#[test]
fn the_api_server_is_restarted_only_when_it_must_be_and_may_be() {
    let lab = Lab::up("restart", 1, "8760h");
    let api_server = || lab.on("cp1", "pgrep -x kube-apiserver").stdout;
    let first = api_server();
    // Only this certificate is due, so nothing else is restarted.
    let make_due = |serial: u32| {
        let script = format!(
            "cd /etc/kubernetes/pki; openssl req -x509 -key apiserver.key -CA ca.crt -CAkey ca.key -days 1 -set_serial {serial} \
            -subj /CN=kube-apiserver -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:kubernetes,DNS:kubernetes.default.svc,IP:10.96.0.1,IP:10.77.0.1,IP:10.77.0.11 \
            -out .new; mv .new apiserver.crt"
        );
        lab.on("cp1", &script).expect(0);
    };
    let renew = |flags: &str| {
        lab.certshift("cp1", &format!("renew --renew-before 2d --lifetime 1y {flags}"))
    };

    // Someone's hard-linked backup blinds its watch, which is cured without a restart.
    lab.on("cp1", "ln /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/apiserver.crt.link")
        .expect(0);
    make_due(1);
    lab.wait_until("that one is served", || lab.certshift("cp1", "check").status == 0);
    renew("--allow-api-restart").expect(0);
    assert_eq!(api_server(), first);

    // Its mount stays on a folder that was replaced, so it cannot reload at all.
    lab.on(
        "cp1",
        "cd /etc/kubernetes; mkdir new; cp -a pki/*.* new; mv pki/etcd new; mv pki old; mv new pki",
    )
    .expect(0);
    make_due(2);
    let refused = renew("").expect(1);
    assert!(
        refused.codes() == ["stale"]
            && refused.stdout.contains("--allow-api-restart")
            && api_server() == first,
        "{refused:?}"
    );
    assert_eq!(
        strings(&renew("--allow-api-restart").expect(0).json()["restarted"]),
        ["kube-apiserver"]
    );

    // Its loopback certificate lasts three years, so this makes it due.
    let loopback = lab.certshift("cp1", "renew --renew-before 4y --dry-run").expect(1);
    assert!(
        loopback.codes() == ["expiring"] && loopback.stdout.contains("in its memory"),
        "{}",
        loopback.stdout
    );
    let second = api_server();
    lab.certshift("cp1", "renew --renew-before 4y --allow-api-restart").expect(0);
    assert_ne!(api_server(), second);
    lab.on("cp1", BOOTSTRAP_AGAIN).expect(0);
    lab.wait_until("the kubelet has new credentials", || {
        lab.on("cp1", "grep -q current.pem /etc/kubernetes/kubelet.conf").status == 0
    });
    lab.assert_it_runs_pods("after-restart");
}
