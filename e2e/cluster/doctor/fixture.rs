//! A webhook that a test can break, and the checks that `doctor` finds the fault.

use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::ServerConfig;
use serde_json::{Value, json};
use testkit::kube::base64;
use testkit::{Ca, Leaf, Output, Spec, net, wait};

use crate::backend::{answer_plain, answer_tls, listen, well_behaved};
use crate::space::{Space, items};

/// Takes a request's path and review, and returns the status and body of the response.
pub(super) type Handler = fn(&str, Value) -> (u16, Value);

/// A namespace with the Service `hook`, and the CA that its webhook's caBundle holds.
pub(super) struct WebhookFixture<'a> {
    pub(super) space: Space<'a>,
    pub(super) ca: Ca,
}

impl WebhookFixture<'static> {
    pub(super) fn new(name: &str) -> Self {
        Self::within(Space::new(name))
    }
}

impl<'a> WebhookFixture<'a> {
    pub(super) fn within(space: Space<'a>) -> Self {
        space.service("hook");
        Self { space, ca: Ca::new("Webhook CA") }
    }

    pub(super) fn leaf_spec(&self) -> Spec {
        Spec::new("hook").names(&[&format!("hook.{}.svc", self.space.name)])
    }

    pub(super) fn leaf(&self) -> Leaf {
        self.ca.issue(&self.leaf_spec())
    }

    pub(super) fn serve(&self, pod: &str, leaf: &Leaf, handler: Handler) -> &Self {
        self.serve_with(pod, net::server_config(leaf), handler)
    }

    pub(super) fn serve_with(&self, pod: &str, config: ServerConfig, handler: Handler) -> &Self {
        let config = Arc::new(config);
        self.serve_raw(pod, move |stream| answer_tls(stream, config.clone(), handler))
    }

    pub(super) fn serve_raw(
        &self,
        pod: &str,
        serve: impl Fn(TcpStream) + Clone + Send + 'static,
    ) -> &Self {
        self.space.pod(pod, "hook", &listen(serve), json!({}));
        self
    }

    pub(super) fn serve_healthy(&self) -> &Self {
        self.serve("hook-1", &self.leaf(), well_behaved)
    }

    pub(super) fn webhook(&self) -> Value {
        let mut webhook = self.space.webhook("hook");
        webhook["clientConfig"]["caBundle"] = json!(base64(self.ca.pem()));
        webhook["timeoutSeconds"] = json!(3);
        webhook
    }

    /// Applies the webhook's configuration, after `change` has edited the webhook.
    pub(super) fn configure(&self, change: impl FnOnce(&mut Value)) -> &Self {
        let mut webhook = self.webhook();
        change(&mut webhook);
        self.space.api.apply(&self.space.configuration("Validating", &[webhook]));
        self
    }

    pub(super) fn doctor(&self, flags: &str) -> Output {
        self.space.run(&format!("doctor -n {} --direct -o json {flags}", self.space.name))
    }

    /// Waits until the API server's own call fails with `error`, and checks that both `--explain` and
    /// a full run name `code`. Returns the run's first problem.
    #[track_caller]
    pub(super) fn expect_failure(&self, code: &str, error: &str) -> Value {
        let mut last = Ok(Value::Null);
        let failure = wait::within(wait::LIMIT, || {
            last = self.space.admit();
            last.as_ref()
                .err()
                .filter(|output| {
                    output.contains("failed calling webhook") && output.contains(error)
                })
                .cloned()
        });
        let output = failure.unwrap_or_else(|| panic!("no {error:?}, but {last:?}"));
        let explained =
            testkit::output(self.space.command("doctor -o json --explain").arg(&output))
                .expect(0)
                .json();
        assert!(
            items(&explained["causes"]).iter().any(|cause| cause["code"] == code),
            "{output}: {explained}"
        );
        self.first_problem(code)
    }

    #[track_caller]
    pub(super) fn first_problem(&self, code: &str) -> Value {
        let report = self.doctor("").expect(1);
        assert_eq!(report.codes()[0], code, "{}", report.stdout);
        // A fault is one problem. Only a deadlock comes with a second, the lack of endpoints.
        let problems = report.json()["problems"].take();
        let errors = items(&problems).iter().filter(|it| it["severity"] == "error").count();
        assert!(errors <= 1 || code == "self-deadlock", "{problems}");
        assert!(!report.stdout.to_lowercase().contains("insecure"));
        let problem = report.json()["problems"][0].take();
        assert!(problem["api_server_error"].is_string() && problem["fix"].is_string());
        problem
    }

    /// Runs the command in a problem's fix, and waits for calls to pass.
    #[track_caller]
    pub(super) fn run_fix(&self, problem: &Value) {
        let fix = problem["fix"].as_str().unwrap();
        self.space.server.shell(&fix[fix.find("CA=").or(fix.find("kubectl")).unwrap()..]).expect(0);
        wait::until("calls pass", || self.space.admit().is_ok());
    }

    /// Runs `doctor` until it sees the API server call the webhook.
    #[track_caller]
    pub(super) fn report_after_a_real_call(&self, flags: &str) -> Output {
        wait::for_value("a real call is made", || {
            Some(self.doctor(flags))
                .filter(|report| hop_state(&report.json(), "real-call") != "not-checked")
        })
    }
}

pub(super) fn hop_state(report: &Value, hop: &str) -> Value {
    items(&report["webhooks"][0]["hops"]).iter().find(|each| each["hop"] == hop).unwrap()["state"]
        .clone()
}

pub(super) fn hang(mut stream: TcpStream) {
    let _ = stream.read_to_end(&mut Vec::new());
}

pub(super) fn close(mut stream: TcpStream) {
    let _ = stream.read(&mut [0; 8192]);
}

pub(super) fn plain(mut stream: TcpStream) {
    let _ = std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 Bad Request\r\n\r\n");
    answer_plain(&mut stream, well_behaved);
}
