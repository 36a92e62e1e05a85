//! Whether each certificate has the addresses and names that the node's settings call for.

use std::net::IpAddr;

use certshift_core::{Code, Problem};
use certshift_runtime::Endpoint;
use ipnet::IpNet;

use crate::names::{CertificateName, Component};
use crate::observe::container::Container;
use crate::observe::inventory::{Inventory, NODE_USER_PREFIX, StoredCertificate};
use crate::observe::observation::Observation;
use crate::plan::repair_hint::reissue_hint;

const SERVICE_NAME: &str = "kubernetes.default.svc";

/// A host by which someone calls a server.
struct Host {
    name: String,
    /// Where the name comes from, for messages.
    origin: String,
    /// This is false if the name may belong to another node.
    is_own: bool,
}

pub(super) fn name_problem(
    observation: &Observation,
    stored: &StoredCertificate,
    purpose: CertificateName,
) -> Option<Problem> {
    let (inventory, leaf) = (&observation.inventory, stored.leaf());
    let problem = |message: String| {
        Problem::new(Code::NameMismatch, &stored.source, message, reissue_hint(observation, stored))
    };
    if let Some((allowed, origin)) = allowed_common_names(inventory, stored, purpose) {
        let is_allowed =
            leaf.subject().values("CN").any(|name| allowed.iter().any(|it| it == name));
        let message = format!(
            "has a certificate ({leaf}) that is not for {} ({origin})",
            allowed.join(" or ")
        );
        return (!is_allowed).then(|| problem(message));
    }

    let mut missing = hosts(inventory, purpose);
    missing.retain(|host| !leaf.is_for_host(&host.name));
    let mut names = std::collections::BTreeSet::new();
    missing.retain(|host| names.insert(host.name.clone()));
    let list: Vec<_> =
        missing.iter().map(|host| format!("{} ({})", host.name, host.origin)).collect();
    let problem =
        problem(format!("has a certificate ({leaf}) that is not for {}", list.join(", ")));
    match missing.iter().map(|host| host.is_own).max()? {
        true => Some(problem),
        false => {
            let fix = format!(
                "if that server is another node, name this one or the load balancer there; otherwise {}",
                problem.fix
            );
            Some(problem.with_fix(fix).warning())
        }
    }
}

/// Returns the common names of which a client certificate must have one, and the setting that says so.
fn allowed_common_names(
    inventory: &Inventory,
    stored: &StoredCertificate,
    purpose: CertificateName,
) -> Option<(Vec<String>, &'static str)> {
    let layout = &inventory.layout;
    if purpose == CertificateName::FrontProxyClient {
        let names =
            layout.container(&Component::ApiServer)?.arguments.list("requestheader-allowed-names");
        let names: Vec<_> = names.map(str::to_owned).collect();
        return (!names.is_empty()).then_some((names, "--requestheader-allowed-names"));
    }
    // A cluster may give a component an identity of its own, but never that of another component.
    let is_component =
        |name: &str| name.starts_with(NODE_USER_PREFIX) || name.starts_with("system:kube-");
    let component = match purpose {
        CertificateName::SchedulerConf => Some(Component::Scheduler),
        CertificateName::ControllerManagerConf => Some(Component::ControllerManager),
        _ => None,
    };
    if let Some(component) =
        component.filter(|_| stored.leaf().subject().values("CN").any(is_component))
    {
        return Some((vec![format!("system:{component}")], "the user that has its rights"));
    }
    let is_in_use = inventory.kubelet_client().is_some_and(|client| client.name() == purpose);
    // A kubelet may have been given an identity that is not a Node's.
    let is_node = stored.leaf().subject().values("CN").any(|it| it.starts_with(NODE_USER_PREFIX));
    let node = layout.kubelet.flag("hostname-override").filter(|_| is_in_use && is_node)?;
    Some((
        vec![format!("{NODE_USER_PREFIX}{}", node.to_lowercase())],
        "this Node, by --hostname-override or the host name",
    ))
}

fn hosts(inventory: &Inventory, purpose: CertificateName) -> Vec<Host> {
    let container = |component| inventory.layout.container(&component);
    let (api_server, etcd) = (container(Component::ApiServer), container(Component::Etcd));
    match purpose {
        CertificateName::ApiServer => {
            api_server.map(|container| api_server_hosts(inventory, container)).unwrap_or_default()
        }
        CertificateName::EtcdServer => {
            let called =
                hosts_in_urls(api_server, "etcd-servers").filter(|it| is_loopback(&it.name));
            hosts_in_urls(etcd, "advertise-client-urls").chain(called).collect()
        }
        CertificateName::EtcdPeer => hosts_in_urls(etcd, "initial-advertise-peer-urls").collect(),
        CertificateName::KubeletServer => kubelet_hosts(inventory),
        _ => Vec::new(),
    }
}

/// By default the API server does not verify a kubelet.
fn kubelet_hosts(inventory: &Inventory) -> Vec<Host> {
    let verifies_address = inventory.layout.container(&Component::ApiServer).is_some_and(|it| {
        it.flag("kubelet-certificate-authority").is_some()
            && it.arguments.list("kubelet-preferred-address-types").next() == Some("InternalIP")
    });
    let address = inventory.layout.kubelet.list("node-ip").next();
    let address = address.filter(|it| verifies_address && is_specific_address(it));
    let host =
        |name: &str| Host { name: name.to_owned(), origin: "--node-ip".to_owned(), is_own: true };
    address.map(host).into_iter().collect()
}

fn api_server_hosts(inventory: &Inventory, container: &Container) -> Vec<Host> {
    let own = |name: &str, origin: &str| Host {
        name: name.to_owned(),
        origin: origin.to_owned(),
        is_own: true,
    };
    let address = container.flag("advertise-address");
    let mut hosts: Vec<_> = address
        .filter(|it| is_specific_address(it))
        .map(|it| own(it, "--advertise-address"))
        .into_iter()
        .collect();
    if let Some(ip) = service_ip(container) {
        hosts.push(own(&ip.to_string(), "the first address of --service-cluster-ip-range"));
        hosts.push(own(SERVICE_NAME, "its Service"));
    }
    let called =
        inventory.servers.iter().filter(|it| address.is_some() && !it.trusted_cas().is_empty());
    hosts.extend(called.filter_map(|server| {
        let name = server.server_name()?;
        let is_own = is_loopback(name) || name.parse::<IpAddr>().is_err();
        Some(Host { is_own, ..own(name, &format!("the server in {}", server.source)) })
    }));
    // Another certificate may be served for a name, but a client sends no SNI for an address.
    if inventory.has_sni_certificates() {
        hosts.retain(|host| host.name.parse::<IpAddr>().is_ok());
    }
    hosts
}

/// Returns the address of the `kubernetes` Service.
fn service_ip(api_server: &Container) -> Option<IpAddr> {
    let range: IpNet =
        api_server.arguments.list("service-cluster-ip-range").next()?.parse().ok()?;
    range.hosts().find(|address| *address != range.network())
}

fn hosts_in_urls<'a>(
    container: Option<&'a Container>,
    flag: &'a str,
) -> impl Iterator<Item = Host> {
    let urls = container.into_iter().flat_map(move |container| container.arguments.list(flag));
    urls.filter(|url| !url.contains('$')).filter_map(Endpoint::of_url).map(move |endpoint| Host {
        name: endpoint.host,
        origin: format!("--{flag}"),
        is_own: true,
    })
}

/// A flag may also hold a variable, or ask the component to find an address.
fn is_specific_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok_and(|address| !address.is_unspecified())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
