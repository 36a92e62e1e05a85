//! Presents credentials from before a rotation to every listener, with curl.

use crate::lab::{Lab, UNPACK};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Credential {
    Admin,
    FrontProxy,
    Etcd,
    Token,
}

use Credential::{Admin, Etcd, FrontProxy, Token};

pub(super) const ALL: [Credential; 4] = [Admin, FrontProxy, Etcd, Token];

/// The API server, the controller-manager, the scheduler, etcd's two ports and the kubelet.
const LISTENERS: [(&str, &[Credential]); 6] = [
    ("6443/api", &[Admin, FrontProxy, Token]),
    ("10257/metrics", &[Admin, FrontProxy, Token]),
    ("10259/metrics", &[Admin, FrontProxy, Token]),
    ("2379/version", &[Etcd]),
    ("2380/version", &[Etcd]),
    ("10250/healthz", &[Admin, Token]),
];

#[track_caller]
pub(super) fn save(lab: &Lab) {
    lab.on(
        "cp1",
        &format!(
            "name=saved; cp /etc/kubernetes/admin.conf saved.conf; {UNPACK}
        cp /etc/kubernetes/pki/{{front-proxy-client,apiserver-etcd-client}}.{{crt,key}} ."
        ),
    )
    .expect(0);
    lab.beside(
        "kubectl create serviceaccount leaked; kubectl create token leaked --duration 24h > saved.token
        kubectl create clusterrolebinding leaked --clusterrole cluster-admin --serviceaccount default:leaked",
    )
    .expect(0);
}

#[track_caller]
pub(super) fn assert_accepted(lab: &Lab) {
    assert_refused(lab, &[]);
}

/// The other credentials must still be accepted.
#[track_caller]
pub(super) fn assert_refused(lab: &Lab, refused: &[Credential]) {
    assert_eq!(wrong_answers(lab, refused), [""; 0]);
}

fn wrong_answers(lab: &Lab, refused: &[Credential]) -> Vec<String> {
    let mut wrong = Vec::new();
    for node in lab.all_nodes() {
        let has_port =
            |(url, _): &&(&str, _)| lab.nodes.contains(&node) || url.starts_with("10250");
        for (url, credentials) in LISTENERS.iter().filter(has_port) {
            for credential in *credentials {
                let answer = ask(lab, &node, url, *credential);
                let is_right = match (refused.contains(credential), credential) {
                    // A scheduler that starts before its API server never trusts any front proxy.
                    (false, FrontProxy) if url.starts_with("10259") => continue,
                    (false, _) => answer == "200",
                    (true, Etcd) => answer.contains("alert"),
                    (true, _) => answer == "401",
                };
                wrong.extend((!is_right).then(|| format!("{node}:{url} {credential:?}: {answer}")));
            }
        }
    }
    wrong
}

/// Returns the HTTP status, or curl's error. With TLS 1.2 a refusal always ends the handshake.
fn ask(lab: &Lab, node: &str, url: &str, credential: Credential) -> String {
    let flags = match credential {
        Admin => "--cert saved.client-certificate --key saved.client-key",
        FrontProxy => {
            "--cert front-proxy-client.crt --key front-proxy-client.key -H 'X-Remote-User: a' -H 'X-Remote-Group: system:masters'"
        }
        Etcd => "--cert apiserver-etcd-client.crt --key apiserver-etcd-client.key",
        Token => "--oauth2-bearer $(cat saved.token)",
    };
    let host = if url.starts_with("2380") {
        format!("10.77.0.1{}", &node[2..])
    } else {
        "127.0.0.1".to_owned()
    };
    let output = lab.on(node, &format!(
        "curl -sSk --noproxy '*' --http1.1 --tls-max 1.2 --max-time 30 -o /dev/null -w '%{{http_code}}' {flags} https://{host}:{url}"
    ));
    output.stdout + &output.stderr
}
