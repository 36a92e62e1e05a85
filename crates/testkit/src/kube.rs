//! A real etcd and kube-apiserver, on the loopback of a network namespace that the tests make.
//!
//! All of 10.0.0.0/8 is local there, since the API server calls no webhook at a loopback address.
//! There is no kubelet and no controller, so tests write the status of their Pods themselves.

mod client;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use nix::sched::{CloneFlags, setns, unshare};
use serde_json::{Value, json};

pub use self::client::{Client, base64, path_of, unbase64};
use crate::{Ca, Dir, Output, net, output, wait};

const TOKEN: &str = "test-administrator";
/// The token of a second administrator, whose requests the API server logs.
const AUDITED_TOKEN: &str = "test-audited";

/// Moves this thread, and all that it starts from now on, into the tests' network.
pub fn enter_network() {
    static NETWORK: OnceLock<File> = OnceLock::new();
    let network = NETWORK.get_or_init(|| {
        unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root");
        let script = "ip link set lo up && ip route add local 10.0.0.0/8 dev lo";
        output(Command::new("sh").args(["-c", script])).expect(0);
        File::open("/proc/thread-self/ns/net").unwrap()
    });
    setns(network, CloneFlags::CLONE_NEWNET).unwrap();
}

/// One that no other test has.
pub fn pod_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("10.1.{}.{}", number / 250, number % 250 + 1)
}

/// A program from `KUBEBUILDER_ASSETS`, or else one that `e2e/kubelab install` fetched.
///
/// `KUBELAB_VERSION` selects the version of Kubernetes' own programs. All versions share the others,
/// such as etcd and Helm.
pub fn tool(name: &str) -> PathBuf {
    let home = std::env::var("KUBELAB_HOME").unwrap_or("/var/tmp/kubelab".to_owned());
    let tools = match std::env::var("KUBELAB_VERSION") {
        Ok(version) if !version.is_empty() && name.starts_with("kube") => {
            format!("tools-{version}")
        }
        _ => "tools".to_owned(),
    };
    let given =
        std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| PathBuf::from(folder).join(name));
    given
        .filter(|path| path.exists())
        .unwrap_or_else(|| PathBuf::from(home).join(tools).join("bin").join(name))
}

pub struct ApiServer {
    pub client: Client,
    pub ca: Ca,
    folder: PathBuf,
    server: Mutex<Option<Tethered>>,
    etcd: (String, Tethered),
    dir: Dir,
}

impl ApiServer {
    /// The one that most tests share, each in a namespace of its own. `prepare` runs once.
    pub fn shared(prepare: impl FnOnce(&Self)) -> &'static Self {
        static SHARED: OnceLock<ApiServer> = OnceLock::new();
        enter_network();
        SHARED.get_or_init(|| {
            let server = Self::start();
            prepare(&server);
            server
        })
    }

    pub fn start() -> Self {
        Self::serving(Ca::new("API server CA"), Path::new("."))
    }

    /// With the `tls.crt` and `tls.key` in `folder`, which are from `ca`.
    pub fn serving(ca: Ca, folder: &Path) -> Self {
        enter_network();
        let dir = Dir::new();
        let leaf = ca.leaf("kubernetes");
        dir.write("tls.crt", &leaf.chain);
        dir.write("tls.key", &leaf.key);
        dir.write("client-ca.crt", ca.pem());
        dir.write("tokens.csv", format!("{TOKEN},admin,admin,system:masters\n{AUDITED_TOKEN},audited,audited,system:masters\n"));
        let rule = json!({ "level": "Metadata", "users": ["audited"], "omitStages": ["ResponseStarted", "ResponseComplete"] });
        dir.write(
            "audit.json",
            json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule] })
                .to_string(),
        );
        let (address, peers) = (net::free_address(), net::free_address());
        let arguments = format!(
            "--data-dir etcd --listen-client-urls http://{address} --advertise-client-urls http://{address} \
             --listen-peer-urls http://{peers} --unsafe-no-fsync"
        );
        let etcd = (address, Tethered::start(&dir, "etcd", &arguments, true));
        let client = Client::new(net::free_address(), &ca, TOKEN);
        let server =
            Self { client, ca, folder: folder.to_owned(), server: Mutex::default(), etcd, dir };
        server.dir.write("admin.conf", server.kubeconfig("default", None));
        server.resume();
        server
    }

    /// Ends the API server, as a crash would. etcd keeps its content.
    pub fn halt(&self) {
        self.server.lock().unwrap().take();
    }

    pub fn resume(&self) {
        let folder = self.folder.display();
        let arguments = format!(
            "--etcd-servers http://{} --bind-address 127.0.0.1 --secure-port {} --advertise-address 10.0.0.1 \
             --tls-cert-file {folder}/tls.crt --tls-private-key-file {folder}/tls.key --token-auth-file tokens.csv \
             --client-ca-file client-ca.crt --authorization-mode RBAC --service-account-issuer https://kubernetes \
             --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
             --service-cluster-ip-range 10.96.0.0/16 --enable-aggregator-routing \
             --disable-admission-plugins ServiceAccount --enable-priority-and-fairness=false \
             --audit-policy-file audit.json --audit-log-path audit.log",
            self.etcd.0,
            self.client.address.rsplit(':').next().unwrap(),
        );
        *self.server.lock().unwrap() =
            Some(Tethered::start(&self.dir, "kube-apiserver", &arguments, false));
        let is_ready =
            || self.client.try_call("GET", "/readyz", None).is_ok_and(|(status, _)| status == 200);
        let started = wait::within(wait::LIMIT * 2, || is_ready().then_some(()));
        assert!(started.is_some(), "{}", self.dir.read("kube-apiserver.log"));
    }

    /// As the administrator, or as `user`.
    pub fn kubeconfig(&self, namespace: &str, user: Option<&str>) -> String {
        let cluster = json!({
            "server": format!("https://{}", self.client.address),
            "certificate-authority-data": base64(self.ca.pem()),
        });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": TOKEN, "as": user } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": namespace } }],
        });
        config.to_string()
    }

    /// As an administrator whose requests [`Self::audited_requests`] returns.
    pub fn audited_kubeconfig(&self, namespace: &str) -> String {
        self.kubeconfig(namespace, None).replace(TOKEN, AUDITED_TOKEN)
    }

    /// Each as its verb and its resource, such as `get secrets`, oldest first.
    pub fn audited_requests(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.dir.join("audit.log")).unwrap_or_default();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let describe = |it: Value| {
            Some(format!("{} {}", it["verb"].as_str()?, it["objectRef"]["resource"].as_str()?))
        };
        events.filter_map(describe).collect()
    }

    /// A script with kubectl and helm set up for this server.
    pub fn shell(&self, script: &str) -> Output {
        let folders =
            ["kubectl", "helm"].map(|name| tool(name).parent().unwrap().display().to_string());
        let path = format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", script]).current_dir(self.dir.path());
        output(
            command
                .env("PATH", path)
                .env("HOME", self.dir.path())
                .env("KUBECONFIG", self.dir.join("admin.conf")),
        )
    }
}

/// A program that ends when this is dropped or the tests' process ends, however that comes about.
struct Tethered(Child);

impl Tethered {
    fn start(dir: &Dir, name: &str, arguments: &str, clears_up: bool) -> Self {
        let program = tool(name);
        assert!(
            program.exists(),
            "{} is missing: run scripts/test, or set KUBEBUILDER_ASSETS",
            program.display()
        );
        let end = if clears_up { r#"rm -rf "$PWD""# } else { "" };
        let script =
            format!(r#""$0" "$@" >>{name}.log 2>&1 & read -r _; kill -KILL $!; wait; {end}"#);
        let mut command = Command::new("sh");
        command
            .args(["-c", &script])
            .arg(program)
            .args(arguments.split_whitespace())
            .current_dir(dir.path());
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // This closes its standard input first.
        self.0.wait().unwrap();
    }
}
