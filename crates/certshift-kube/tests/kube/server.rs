//! An API server that answers each request as a test tells it to.

use std::io::{self, BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_kube::{ApiClient, KubeconfigFlags};
use serde_json::{Value, json};
use testkit::{Dir, net};

#[derive(Clone)]
pub(crate) enum Answer {
    /// A 429 with this `Retry-After`.
    Throttle(u32),
    Json(Value),
    /// A watch that stays open with no event.
    OpenWatch,
    Silence,
    /// An error with this HTTP status.
    Status(u16),
    /// A 200 with this body.
    Text(String),
    /// The connection is closed with no response.
    Close,
    /// A watch whose connection is closed in the middle of an event.
    CutWatch,
    /// Another answer, sent after this latency.
    After(Duration, Box<Self>),
}

/// The first line of each request so far.
pub(crate) type Requests = Arc<Mutex<Vec<String>>>;

/// `answer` gets the number of earlier requests.
pub(crate) async fn connect(
    answer: impl Fn(usize) -> Answer + Clone + Send + 'static,
) -> (ApiClient, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    let address = net::server(move |mut stream| {
        let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let Some(first) = lines.next() else { return };
        lines.find(String::is_empty);
        let mut seen = seen.lock().unwrap();
        let mut answer = answer(seen.len());
        seen.push(first);
        drop(seen);
        if let Answer::After(latency, later) = answer {
            std::thread::sleep(latency);
            answer = *later;
        }
        let whole = |head: &str, body: &str| {
            format!(
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let response = match answer {
            Answer::Throttle(seconds) => {
                whole(&format!("429 X\r\nretry-after: {seconds}"), "slow down")
            }
            Answer::Json(body) => whole("200 OK", &format!("{body}\n")),
            Answer::OpenWatch => "HTTP/1.1 200 OK\r\n\r\n".to_owned(),
            Answer::Silence | Answer::After(..) => String::new(),
            Answer::Status(status) => whole(&format!("{status} X"), "refused"),
            Answer::Text(body) => whole("200 OK", &format!("{body}\n")),
            Answer::Close => return,
            Answer::CutWatch => {
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{\"type\"");
                return;
            }
        };
        let _ = stream.write_all(response.as_bytes());
        let _ = io::copy(&mut stream, &mut io::sink());
    });
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
        "clusters": [{ "name": "c", "cluster": { "server": format!("http://{address}") } }],
    });
    let dir = Dir::new();
    let kubeconfig = Some(dir.write("config", kubeconfig.to_string()));
    (KubeconfigFlags { kubeconfig, context: None }.connect().await.unwrap(), requests)
}

pub(crate) fn secret(name: &str, version: &str) -> Value {
    let metadata = json!({ "namespace": "a", "name": name, "resourceVersion": version });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata })
}

pub(crate) fn page(name: &str, next: &str) -> Answer {
    let metadata = json!({ "resourceVersion": "5", "continue": next });
    Answer::Json(json!({ "metadata": metadata, "items": [secret(name, "1")] }))
}

pub(crate) fn count(requests: &Requests) -> usize {
    requests.lock().unwrap().len()
}
