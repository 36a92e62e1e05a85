use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;
use testkit::{Dir, Output, Process, output, wait};

use crate::capacity::Reservation;

pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// The static binary, the image and the packages, as a release builds them.
pub(crate) const DIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/dist");

/// Long enough for a certificate to expire, or for the kubelet's longest back-off.
const LIMIT: Duration = Duration::from_secs(900);

/// Unpacks `$name.conf`, and sets `$credentials` from it.
pub(crate) const UNPACK: &str = r#"for part in certificate-authority client-certificate client-key; do
        awk "/$part-data/ {print \$2}" $name.conf | base64 -d > $name.$part; done
    credentials="--cacert $name.certificate-authority --cert $name.client-certificate --key $name.client-key""#;

pub(crate) struct Lab {
    pub(crate) name: String,
    /// The control-plane nodes. Workers are named `w1`, `w2` and so on.
    pub(crate) nodes: Vec<String>,
    workers: usize,
    dir: Dir,
    _reservation: Reservation,
}

impl Lab {
    pub(crate) fn up(name: &str, nodes: usize, validity: &str) -> Self {
        Self::up_with(name, Size { nodes, workers: 0 }, &[("KUBELAB_CERT_VALIDITY", validity)])
    }

    /// `options` are the variables for `kubelab up`, such as `KUBELAB_INIT`.
    pub(crate) fn up_with(name: &str, size: Size, options: &[(&str, &str)]) -> Self {
        assert!(
            std::fs::exists(format!("{DIST}/image.tar")).unwrap(),
            "run scripts/build-image first"
        );
        // Starting takes every core, and a short-lived cluster must be whole before it expires.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let lab = Self {
            name: format!("certshift-{name}"),
            nodes: (1..=size.nodes).map(|n| format!("cp{n}")).collect(),
            workers: size.workers,
            dir: Dir::new(),
            _reservation: Reservation::wait_for(size.nodes + size.workers),
        };
        // One may be left from a test run that was killed.
        output(&mut lab.command(&["down"])).expect(0);
        let mut up = lab.command(&["up", &size.nodes.to_string(), &size.workers.to_string()]);
        output(up.envs(options.iter().copied())).expect(0);
        output(&mut lab.command(&["image", "lab/shell:1", "/bin/true"])).expect(0);
        lab
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kubelab"));
        command
            .args(arguments)
            .current_dir(self.dir.path())
            .env("KUBELAB_NAME", &self.name)
            .env("CERTSHIFT", format!("{DIST}/certshift"));
        command
    }

    /// `programs` is for the shell to expand.
    pub(crate) fn image(&self, name: &str, programs: &str) {
        let lab = self.command(&[]).get_program().display().to_string();
        self.beside(&format!("{lab} image {name} {programs}")).expect(0);
    }

    pub(crate) fn load_certshift(&self) {
        output(&mut self.command(&["load", &format!("{DIST}/image.tar")])).expect(0);
    }

    /// Installs the chart, or upgrades it, and returns its notes.
    pub(crate) fn install(&self, settings: &str) -> String {
        self.load_certshift();
        self.beside(&format!(
            "HOME=$PWD helm upgrade --install certshift {REPOSITORY}/deploy/chart --namespace certshift --create-namespace \
             --wait --timeout 5m {settings}"
        ))
        .expect(0)
        .stdout
    }

    /// Runs commands of the manual, which are written for the repository's root.
    pub(crate) fn as_a_reader(&self, commands: &str) -> Output {
        self.beside(&format!(
            "export HOME=$PWD TMPDIR=$PWD PATH={DIST}:$PATH; cd {REPOSITORY}; exec 2>&1\n{commands}"
        ))
    }

    /// Kills the process of the operator's leading replica, and returns the name of its Pod.
    pub(crate) fn kill_leader(&self) -> String {
        let holder = self.beside("kubectl -n certshift get lease certshift-operator -o jsonpath={.spec.holderIdentity}").expect(0).stdout;
        let pod = holder.split('_').next().unwrap();
        let kill = format!(
            "for pid in $(pgrep -x certshift); do if [[ $(nsenter -t $pid -u uname -n) == {pod} ]]; then kill -KILL $pid; echo killed; fi; done"
        );
        assert_eq!(self.on("cp1", &kill).expect(0).stdout, "killed\n");
        pod.to_owned()
    }

    /// A script beside the cluster, with kubectl set up.
    pub(crate) fn beside(&self, script: &str) -> Output {
        output(&mut self.command(&["run", "bash", "-euo", "pipefail", "-c", script]))
    }

    pub(crate) fn on(&self, node: &str, script: &str) -> Output {
        output(&mut self.command(&["on", node, "bash", "-euo", "pipefail", "-c", script]))
    }

    /// Returns once the kubelet has exited. It stays stopped, whichever init the node has.
    #[cfg(feature = "full")]
    #[track_caller]
    pub(crate) fn stop_kubelet(&self, node: &str) {
        output(&mut self.command(&["kubelet", "stop", node])).expect(0);
    }

    /// Returns once the kubelet's process exists, which is before it is healthy.
    #[cfg(feature = "full")]
    #[track_caller]
    pub(crate) fn start_kubelet(&self, node: &str) {
        output(&mut self.command(&["kubelet", "start", node])).expect(0);
    }

    /// The control-plane nodes, and then the workers.
    pub(crate) fn all_nodes(&self) -> Vec<String> {
        self.nodes.iter().cloned().chain((1..=self.workers).map(|n| format!("w{n}"))).collect()
    }

    /// Gives `beside` and kube-proxy credentials from the CA that signs now.
    #[track_caller]
    pub(crate) fn renew_credentials(&self) {
        output(&mut self.command(&["credentials"])).expect(0);
    }

    /// A file in a node's `/etc`, at less cost than a process.
    pub(crate) fn read(&self, node: &str, path: &str) -> String {
        std::fs::read_to_string(self.path(node, path)).unwrap()
    }

    /// Where the host finds a file of a node's `/etc`.
    pub(crate) fn path(&self, node: &str, path: &str) -> String {
        let home = std::env::var("KUBELAB_HOME").unwrap_or("/var/tmp/kubelab".to_owned());
        format!("{home}/labs/{}/nodes/{node}/etc/{path}", self.name)
    }

    /// Writes to the directory in which every script runs.
    pub(crate) fn write(&self, name: &str, text: &str) {
        self.dir.write(name, text);
    }

    pub(crate) fn certshift(&self, node: &str, arguments: &str) -> Output {
        self.on(node, &format!("exec $CERTSHIFT node {arguments} -o json"))
    }

    #[track_caller]
    pub(crate) fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        assert!(
            wait::within(LIMIT, || holds().then_some(())).is_some(),
            "timed out waiting until {what}"
        );
    }

    /// A new Deployment needs the controller-manager, the scheduler, etcd and a kubelet; its log
    /// needs the API server's way to that kubelet.
    #[track_caller]
    pub(crate) fn assert_it_runs_pods(&self, name: &str) {
        let create = format!(
            "kubectl create deployment {name} --image lab/shell:1 -- sh -c 'echo hello; exec sleep 9999'"
        );
        self.wait_until("a write is accepted", || self.beside(&create).status == 0);
        self.beside(&format!("kubectl rollout status deployment {name} --timeout 300s")).expect(0);
        self.wait_until("its log is served", || {
            self.beside(&format!("kubectl logs deployment/{name}")).stdout == "hello\n"
        });
    }

    /// An API server that finds a new client certificate closes its connections to the kubelets,
    /// and that includes the one which it is making.
    #[track_caller]
    pub(crate) fn assert_it_serves_exec(&self, pod: &str) {
        let exec = format!("kubectl exec {pod} -- true");
        self.wait_until("exec is served", || self.beside(&exec).status == 0);
    }

    /// Starts a loop of writes, each on a fresh connection, to the load balancer and each node in turn.
    pub(crate) fn start_writes(&self) -> Writes<'_> {
        self.beside("kubectl get configmap counter || kubectl create configmap counter").expect(0);
        self.start_requests(
            r#"-X PATCH -H 'content-type: application/merge-patch+json' -d "{\"data\": {\"count\": \"$count-$address\"}}" \
            https://$address:6443/api/v1/namespaces/default/configmaps/counter"#, 0.2,
        )
    }

    /// The same for any request, given as curl's arguments, with `pause` seconds between two.
    pub(crate) fn start_requests(&self, request: &str, pause: f32) -> Writes<'_> {
        let addresses: String = (1..=self.nodes.len()).map(|n| format!(" 10.77.0.1{n}")).collect();
        let script = format!(
            r#"name=requests; cp $KUBECONFIG $name.conf; {UNPACK}
            for count in $(seq 20000); do for address in 10.77.0.1 {addresses}; do
                test ! -e stop || exit 0
                curl -sS --fail-with-body --noproxy '*' --max-time 30 $credentials -o /dev/null \
                    {request} && echo written || echo FAILED
                sleep {pause}
            done; done"#
        );
        self.beside("rm -f stop").expect(0);
        let process = Process::start(&mut self.command(&["run", "bash", "-eu", "-c", &script]));
        process.wait_for_nth("written", 5);
        Writes { lab: self, process }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let down = output(&mut self.command(&["down"]));
        assert!(down.status == 0 || std::thread::panicking(), "{down:?}");
    }
}

/// The numbers of control-plane nodes and of workers.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) nodes: usize,
    pub(crate) workers: usize,
}

pub(crate) struct Writes<'a> {
    lab: &'a Lab,
    process: Process,
}

impl Writes<'_> {
    #[track_caller]
    pub(crate) fn assert_none_failed(mut self) {
        self.process.wait_for_nth("written", self.process.count("written") + 5);
        self.lab.dir.write("stop", "");
        assert_eq!((self.process.wait(), self.process.count("FAILED")), (0, 0));
        println!("{}: {} writes, 0 failed", self.lab.name, self.process.count("written"));
    }
}

pub(crate) fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}
