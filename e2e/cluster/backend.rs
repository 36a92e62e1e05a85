//! A stand-in for a Pod: its object, its endpoint, and a server at its address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use testkit::kube::{Client, pod_address, unbase64};
use testkit::net;

use crate::space::{Space, items};

pub(crate) const PORT: u16 = 9443;
pub(crate) const SECRET: &str = "hook-tls";

impl Space<'_> {
    /// A ready Pod behind the Service `service`, with the Secret mounted. Returns its path.
    pub(crate) fn pod(&self, name: &str, service: &str, address: &str, metadata: Value) -> String {
        let container = json!({
            "name": "app",
            "image": "none",
            "ports": [{ "name": "tls", "containerPort": PORT }],
            "volumeMounts": [{ "name": "tls", "mountPath": "/tls" }],
        });
        let spec = json!({ "containers": [container], "volumes": [{ "name": "tls", "secret": { "secretName": SECRET } }] });
        let mut fields = json!({ "metadata": metadata, "spec": spec });
        fields["metadata"]["labels"]["app"] = json!(service);
        let path = self.apply("v1 Pod", name, fields);
        self.mark_running(&path, address, "2020-01-01T00:00:00Z");
        self.endpoint(name, service, address, "https");
        path
    }

    pub(crate) fn endpoint(&self, name: &str, service: &str, address: &str, port_name: &str) {
        let slice = json!({
            "metadata": { "labels": { "kubernetes.io/service-name": service } },
            "addressType": "IPv4",
            "ports": [{ "name": port_name, "port": PORT }],
            "endpoints": [{ "addresses": [address], "conditions": { "ready": true }, "targetRef": { "kind": "Pod", "name": name, "namespace": self.name } }],
        });
        self.apply("discovery.k8s.io/v1 EndpointSlice", name, slice);

        let address = json!({ "ip": address, "targetRef": { "kind": "Pod", "name": name } });
        let subset =
            json!({ "addresses": [address], "ports": [{ "name": port_name, "port": PORT }] });
        self.update_endpoints(service, |subsets| {
            subsets.retain(|it| it["addresses"][0]["targetRef"]["name"] != name);
            subsets.push(subset);
        });
    }

    /// The API server of Kubernetes 1.30 finds a webhook's Pods in the Endpoints, and not in the slices.
    fn update_endpoints(&self, service: &str, change: impl FnOnce(&mut Vec<Value>)) {
        let mut subsets =
            items(&self.api.get(&self.path("v1 Endpoints", service))["subsets"]).to_vec();
        change(&mut subsets);
        self.apply("v1 Endpoints", service, json!({ "subsets": subsets }));
    }

    /// Starts the Pod's container again.
    pub(crate) fn restart_container(&self, pod: &str) {
        let mut containers = self.api.get(pod)["status"]["containerStatuses"].take();
        containers[0]["restartCount"] = json!(containers[0]["restartCount"].as_u64().unwrap() + 1);
        let status = json!({ "status": { "containerStatuses": containers } });
        self.api.patch(&format!("{pod}/status"), &status);
    }

    pub(crate) fn mark_running(&self, pod: &str, address: &str, since: &str) {
        let container = json!({ "name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": { "running": { "startedAt": since } } });
        let status = json!({
            "phase": "Running",
            "podIP": address,
            "podIPs": [{ "ip": address }],
            "conditions": [{ "type": "Ready", "status": "True" }],
            "containerStatuses": [container],
        });
        self.api.patch(&format!("{pod}/status"), &json!({ "status": status }));
    }

    pub(crate) fn service(&self, name: &str) -> String {
        let spec = json!({ "selector": { "app": name }, "ports": [{ "name": "https", "port": 443, "targetPort": "tls" }] });
        self.update_endpoints(name, |_| ());
        self.apply("v1 Service", name, json!({ "spec": spec }))
    }
}

/// Hands each connection to a new Pod address to `serve`, on a thread of its own.
pub(crate) fn listen(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let address = pod_address();
    let listener = TcpListener::bind((address.as_str(), PORT)).unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            stream.set_nodelay(true).unwrap();
            std::thread::spawn(move || serve(stream));
        }
    });
    address
}

/// Answers one request over TLS and closes, so that every call is a fresh handshake.
pub(crate) fn answer_tls(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    answer: impl Fn(&str, Value) -> (u16, Value),
) {
    let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), stream);
    if answer_plain(&mut stream, answer).is_some() {
        stream.conn.send_close_notify();
        let _ = stream.flush();
    }
}

/// Answers requests over TLS until the client closes the connection.
pub(crate) fn keep_answering_tls(stream: TcpStream, config: Arc<ServerConfig>) {
    let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), stream);
    while answer_request(&mut stream, well_behaved, "keep-alive").is_some() {}
}

pub(crate) fn answer_plain(
    stream: &mut (impl Read + Write),
    answer: impl Fn(&str, Value) -> (u16, Value),
) -> Option<()> {
    answer_request(stream, answer, "close")
}

/// `connection` is the value of the response's `Connection` header.
fn answer_request(
    stream: &mut (impl Read + Write),
    answer: impl Fn(&str, Value) -> (u16, Value),
    connection: &str,
) -> Option<()> {
    let mut reader = BufReader::new(&mut *stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first()?.split([' ', '?']).nth(1)?;
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let (status, body) = answer(path, serde_json::from_slice(&body).unwrap_or_default());
    let body = body.to_string();
    let head = format!(
        "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nConnection: {connection}\r\nContent-Length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()
}

/// As an admission webhook that allows all, a conversion webhook, or an aggregated API.
pub(crate) fn well_behaved(path: &str, review: Value) -> (u16, Value) {
    let request = &review["request"];
    let response = match path {
        "/admit" => json!({ "uid": request["uid"], "allowed": true }),
        "/convert" => {
            let mut objects = request["objects"].clone();
            for object in objects.as_array_mut().into_iter().flatten() {
                object["apiVersion"] = request["desiredAPIVersion"].clone();
            }
            json!({ "uid": request["uid"], "result": { "status": "Success" }, "convertedObjects": objects })
        }
        _ => {
            let Some(version) = path.strip_prefix("/apis/") else {
                return (404, json!("not here"));
            };
            return (
                200,
                json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": [] }),
            );
        }
    };
    (
        200,
        json!({ "apiVersion": review["apiVersion"], "kind": review["kind"], "response": response }),
    )
}

/// Serves the Secret, which it reads again only when its Pod's annotations change, as if a kubelet
/// stood in between.
pub(crate) struct Backend {
    pub(crate) pod: String,
    pub(crate) state: Arc<State>,
}

/// Whether a backend asks for a client certificate, and what a reload does to the CAs that it names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClientCas {
    None,
    Reloaded,
    OnlyAdded,
    ReadOnce,
}

pub(crate) struct State {
    pub(crate) reloads: AtomicBool,
    pub(crate) admitted: AtomicUsize,
    client_cas: Mutex<ClientCas>,
    /// The content of `ca.crt` that it names when it asks for a client certificate.
    named_cas: Mutex<String>,
    api: Client,
    paths: [String; 2],
    loaded: Mutex<Option<(Value, Arc<ServerConfig>)>>,
}

impl Backend {
    pub(crate) fn start(space: &Space<'_>, name: &str, metadata: Value) -> Self {
        let state = Arc::new(State {
            reloads: AtomicBool::new(true),
            admitted: AtomicUsize::new(0),
            client_cas: Mutex::new(ClientCas::None),
            named_cas: Mutex::default(),
            api: space.api.clone(),
            paths: [space.path("v1 Pod", name), space.path("v1 Secret", SECRET)],
            loaded: Mutex::default(),
        });
        let own = state.clone();
        let address = listen(move |stream| {
            let Some(config) = own.config() else { return };
            answer_tls(stream, config, |path, review| {
                own.admitted.fetch_add(usize::from(path == "/admit"), Ordering::Relaxed);
                well_behaved(path, review)
            });
        });
        Self { pod: space.pod(name, "hook", &address, metadata), state }
    }
}

impl State {
    /// Forgets what it has loaded, as a new process would.
    pub(crate) fn restart(&self, client_cas: ClientCas) {
        let mut loaded = self.loaded.lock().unwrap();
        (*loaded, *self.client_cas.lock().unwrap()) = (None, client_cas);
        self.named_cas.lock().unwrap().clear();
    }

    /// Keeps the Secret as it is now. Left to the next connection, a first read could come later.
    pub(crate) fn stop_reloading(&self) {
        self.config();
        self.reloads.store(false, Ordering::Relaxed);
    }

    fn config(&self) -> Option<Arc<ServerConfig>> {
        let mut loaded = self.loaded.lock().unwrap();
        let annotations = self.api.get(&self.paths[0])["metadata"]["annotations"].clone();
        if loaded
            .as_ref()
            .is_none_or(|(seen, _)| *seen != annotations && self.reloads.load(Ordering::Relaxed))
        {
            let data = self.api.get(&self.paths[1])["data"].clone();
            if data["tls.key"].is_string() {
                let [chain, key, cas] =
                    ["tls.crt", "tls.key", "ca.crt"].map(|it| unbase64(&data[it]));
                let mut named = self.named_cas.lock().unwrap();
                match *self.client_cas.lock().unwrap() {
                    ClientCas::None => {}
                    ClientCas::ReadOnce if !named.is_empty() => {}
                    ClientCas::OnlyAdded => *named += &cas,
                    ClientCas::Reloaded | ClientCas::ReadOnce => *named = cas,
                }
                let config = net::server_config_naming(&chain, &key, &named);
                *loaded = Some((annotations, Arc::new(config)));
            }
        }
        loaded.as_ref().map(|(_, config)| config.clone())
    }
}
