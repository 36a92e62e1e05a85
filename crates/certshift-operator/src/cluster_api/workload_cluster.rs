//! Reads the control-plane Nodes of a workload cluster, through the kubeconfig that Cluster API keeps.

use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::node_status::CONTROL_PLANE_LABEL;
use certshift_kube::objects::SecretOrConfigMap;
use certshift_kube::{ApiClient, Kind, ListFilter, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::config::Kubeconfig;

const TIMEOUT: Duration = Duration::from_secs(10);

/// `management` is the client of the management cluster, and `cluster` is a Cluster object there.
pub(super) async fn control_plane_nodes(
    management: &ApiClient,
    cluster: &ObjectRef,
) -> Result<Vec<ObjectMeta>, Problem> {
    let object = Kind::Secret.named(&cluster.namespace, &format!("{}-kubeconfig", cluster.name));
    let refuse = |code, why: &str| {
        let fix =
            "let Cluster API write it, with the server's address and embedded credentials only";
        Problem::new(code, &object, format!("{why}, so renewals in {cluster} go unnoticed"), fix)
    };
    let secret: Option<SecretOrConfigMap> = management.get(&object).await?;
    let bytes = secret
        .and_then(|secret| secret.bytes("value"))
        .ok_or_else(|| refuse(Code::NotFound, "is missing"))?;
    let parsed = str::from_utf8(&bytes).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
    let kubeconfig = parsed.ok_or_else(|| refuse(Code::Unreadable, "is no kubeconfig"))?;
    if let Some(field) = unsafe_field(&kubeconfig) {
        return Err(refuse(Code::InvalidConfig, &format!("is refused for its {field}")));
    }
    let workload = ApiClient::from_kubeconfig(&object.to_string(), kubeconfig, None)
        .await?
        .with_timeout(TIMEOUT);
    Ok(workload
        .list_metadata_untrusted(Kind::Node, &ListFilter::default().labels(CONTROL_PLANE_LABEL))
        .await?)
}

/// A field that would make the operator run a program, read a file of its own, or use a proxy.
fn unsafe_field(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users =
        kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()).flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        });
    let clusters =
        kubeconfig.clusters.iter().filter_map(|each| each.cluster.as_ref()).flat_map(|cluster| {
            [
                ("proxy-url", cluster.proxy_url.is_some()),
                ("certificate-authority", cluster.certificate_authority.is_some()),
                (
                    "server, which is not https",
                    !cluster.server.as_ref().is_some_and(|it| it.starts_with("https://")),
                ),
            ]
        });
    users.chain(clusters).find(|(_, is_there)| *is_there).map(|(field, _)| field)
}
