//! Writes to the API on fresh connections, by the three kinds of client that a rotation must serve.

use std::ops::Range;
use std::time::SystemTime;

use testkit::Process;

use crate::lab::{Lab, UNPACK};

/// It prints the second at which the write began, and its result. `$credentials` is set before it.
const WRITE: &str = r#"began=$(date +%s); result=$(curl -sS --fail --noproxy '*' --max-time 30 $credentials -o /dev/null -X PATCH \
    -H 'content-type: application/merge-patch+json' -d "{\"data\": {\"at\": \"$began-$RANDOM\"}}" \
    https://$server/api/v1/namespaces/default/configmaps/$name 2>&1) && echo $began written || echo $began FAILED $result; sleep 0.5"#;

pub(super) struct Load<'a> {
    lab: &'a Lab,
    current: Process,
    old: Process,
    /// The seconds in which a write may begin and fail.
    excused: Vec<Range<u64>>,
}

impl<'a> Load<'a> {
    /// Starts a client that reads the first node's kubeconfig for each write, one that has a copy of
    /// that kubeconfig from now, and a Pod on the worker that reads its CA once.
    pub(super) fn start(lab: &'a Lab) -> Self {
        lab.image("lab/curl:1", "/usr/bin/curl");
        let account = "/var/run/secrets/kubernetes.io/serviceaccount";
        lab.write("pod.sh", &format!(
            "cp {account}/ca.crt /tmp; name=pod server=$KUBERNETES_SERVICE_HOST
            while true; do credentials=\"--cacert /tmp/ca.crt --oauth2-bearer $(cat {account}/token)\"; {WRITE}; done"
        ));
        lab.beside(
            r#"for name in current old pod; do kubectl create configmap $name; done
            kubectl create rolebinding load --clusterrole cluster-admin --serviceaccount default:default
            kubectl run load --image lab/curl:1 --overrides '{"spec": {"nodeName": "w1"}}' --command -- sh -c "$(cat pod.sh)""#,
        )
        .expect(0);
        let source = lab.path("cp1", "kubernetes/admin.conf");
        let start = |name: &str, again: &str| {
            let script = format!(
                "name={name} server=10.77.0.1:6443; load() {{ cp {source} $name.conf; {UNPACK}; }}; load
                until test -e stop-$name; do {again} {WRITE}; done"
            );
            Process::start(&mut lab.command(&["run", "bash", "-c", &script]))
        };
        let mut load = Self {
            lab,
            current: start("current", "load;"),
            old: start("old", ""),
            excused: Vec::new(),
        };
        lab.wait_until("the Pod writes", || load.pod_log().contains("written"));
        // The Pod may have started before its role was known to every API server.
        load.excuse(0..now());
        load
    }

    pub(super) fn excuse(&mut self, seconds: Range<u64>) {
        self.excused.push(seconds);
    }

    /// An administrator replaces old kubeconfigs before `finish`.
    pub(super) fn stop_old_kubeconfig(&mut self) {
        self.lab.write("stop-old", "");
        assert_eq!(self.old.wait(), 0);
    }

    #[track_caller]
    pub(super) fn assert_none_failed(mut self) {
        let writes = self.pod_log().matches("written").count();
        self.lab.wait_until("the Pod writes again", || {
            self.pod_log().matches("written").count() > writes + 5
        });
        self.stop_old_kubeconfig();
        self.lab.write("stop-current", "");
        assert_eq!(self.current.wait(), 0);
        let logs = [
            ("current kubeconfig", self.current.log()),
            ("old kubeconfig", self.old.log()),
            ("Pod", self.pod_log()),
        ];
        let mut unexcused = Vec::new();
        for (client, log) in &logs {
            let failed: Vec<_> = log.lines().filter(|line| !line.ends_with(" written")).collect();
            println!(
                "{}: {client}: {} writes, {} failed",
                self.lab.name,
                log.lines().count(),
                failed.len()
            );
            assert!(log.contains("written"), "{client}");
            unexcused.extend(
                failed.into_iter().filter(|line| !self.is_excused(line)).map(|line| (client, line)),
            );
        }
        assert!(unexcused.is_empty(), "{unexcused:#?}, and only {:?} are excused", self.excused);
    }

    fn is_excused(&self, line: &str) -> bool {
        let began = line.split(' ').next().and_then(|it| it.parse().ok());
        began.is_some_and(|began| self.excused.iter().any(|seconds| seconds.contains(&began)))
    }

    /// Reads the node's file, which needs neither the API nor the kubelet. It has one for each start.
    fn pod_log(&self) -> String {
        self.lab.on("w1", "cut -d' ' -f4- /var/log/pods/default_load_*/load/0.log").stdout
    }
}

pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}
