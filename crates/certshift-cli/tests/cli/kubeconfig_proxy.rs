//! Reaching the API server through a proxy.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;

use serde_json::json;
use testkit::{Ca, forms, net};

use crate::cluster::{Cluster, NAME, SECRET, assert_fails, read_head};
use crate::support::Daemon;

/// The password as it is written in a URL. Its `%40` is an `@`.
const LOGIN: &str = "me:hunter2%40";

/// Leads to `upstream` if it is asked for `NAME`, with the login.
fn http_proxy(upstream: &str) -> String {
    let upstream = upstream.to_owned();
    net::server(move |mut stream| {
        let head = read_head(&stream);
        let login =
            format!("Proxy-Authorization: Basic {}", forms::base64(format!("me:{SECRET}@")));
        let status = match head.first() {
            _ if !head.contains(&login) => 407,
            Some(line) if *line == format!("CONNECT {NAME}:443 HTTP/1.1") => 200,
            _ => 403,
        };
        let _ = stream.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes());
        if status == 200 {
            relay(stream, &upstream);
        }
    })
}

/// The same as `http_proxy`, in SOCKS 5.
fn socks_proxy(upstream: &str) -> String {
    let upstream = upstream.to_owned();
    let counted = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let dialogue = [
        (vec![5, 1, 2], vec![5, 2]),
        ([vec![1], counted("me"), counted(&format!("{SECRET}@"))].concat(), vec![1, 0]),
        (
            [vec![5, 1, 0, 3], counted(NAME), vec![1, 187]].concat(),
            vec![5, 0, 0, 1, 0, 0, 0, 0, 0, 0],
        ),
    ];
    net::server(move |mut stream| {
        for (expected, reply) in &dialogue {
            let mut request = vec![0; expected.len()];
            if stream.read_exact(&mut request).is_err() || request != *expected {
                return drop(stream.write_all(&[5, 0xff]));
            }
            stream.write_all(reply).unwrap();
        }
        relay(stream, &upstream);
    })
}

fn relay(client: TcpStream, upstream: &str) {
    let server = net::connect(upstream).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &client, &mut &server));
        let _ = io::copy(&mut &server, &mut &client);
    });
}

#[test]
fn each_kind_of_proxy_leads_to_the_server() {
    let cluster = Cluster::start();
    let (http, socks) = (http_proxy(&cluster.address), socks_proxy(&cluster.address));
    let https = net::free_address();
    cluster.dir.mount("proxy", &cluster.ca.leaf("proxy"), &[&cluster.ca]);
    let arguments = format!(
        "proxy --listen {https} --upstream {http} --cert proxy/tls.crt --key proxy/tls.key"
    );
    let _terminator = Daemon::start(&cluster.dir, &arguments);

    let server = format!("https://{NAME}");
    for url in [
        format!("{LOGIN}@{http}"),
        format!("https://{LOGIN}@{https}"),
        format!("socks5://{LOGIN}@{socks}"),
    ] {
        cluster.configure(json!({ "server": server }), json!({ "token": "t" }));
        cluster.status(&[("HTTPS_PROXY", &url), ("NO_PROXY", "other.test,")]).expect(0);
        cluster.configure(json!({ "server": server, "proxy-url": url }), json!({ "token": "t" }));
        cluster.status(&[("HTTPS_PROXY", &net::free_address())]).expect(0);
        assert_eq!(cluster.authorizations(), ["Bearer t"]);
    }
}

#[test]
fn a_server_on_loopback_is_reached_without_the_proxy() {
    let cluster = Cluster::start();
    cluster
        .configure(json!({}), json!({}))
        .status(&[("HTTPS_PROXY", &net::free_address())])
        .expect(0);
}

#[test]
fn a_failure_names_the_proxy_and_not_its_password() {
    let cluster = Cluster::start();
    let (http, socks) = (http_proxy(&cluster.address), socks_proxy(&cluster.address));
    let (closed, inspecting) =
        (net::free_address(), http_proxy(&net::tls_server(&Ca::new("proxy").leaf(NAME))));
    for (host, url, message) in [
        (
            NAME,
            format!("{LOGIN}@{closed}"),
            format!(
                "the proxy http://{closed} from HTTPS_PROXY failed: the connection was refused"
            ),
        ),
        (
            NAME,
            format!("socks5://{LOGIN}@{closed}"),
            format!("socks5://{closed} from HTTPS_PROXY failed: the connection was refused"),
        ),
        (NAME, http.clone(), "failed: it answered 407 Proxy Authentication Required".to_owned()),
        (
            "b.test",
            format!("{LOGIN}@{http}"),
            "403 Forbidden\n  fix: check the proxy and HTTPS_PROXY, or add b.test to NO_PROXY"
                .to_owned(),
        ),
        (
            NAME,
            format!("socks5://{socks}"),
            format!("the proxy socks5://{socks} from HTTPS_PROXY failed"),
        ),
        (
            NAME,
            format!("{LOGIN}@{inspecting}"),
            format!("(through the proxy http://{inspecting} from HTTPS_PROXY)"),
        ),
    ] {
        cluster.configure(json!({ "server": format!("https://{host}") }), json!({}));
        assert_fails(cluster.status(&[("HTTPS_PROXY", &url)]), 1, &message);
    }
}
