//! The cluster, user and namespace that a kubeconfig's context selects.

use certshift_core::{Code, Problem};

use super::schema::{Cluster, Kubeconfig, User};
use super::server::Server;

pub(in crate::client) struct Context {
    pub(in crate::client) server: Server,
    pub(in crate::client) cluster: Cluster,
    pub(in crate::client) user: User,
    pub(in crate::client) namespace: String,
    /// Names the cluster's entry in problems.
    pub(in crate::client) cluster_source: String,
    /// Names the user's entry in problems.
    pub(in crate::client) user_source: String,
}

impl Context {
    /// Selects the context `name`, or else the current one.
    pub(in crate::client) fn select(
        source: &str,
        kubeconfig: Kubeconfig,
        name: Option<&str>,
    ) -> Result<Self, Problem> {
        let lacks = |what: String| {
            let fix =
                "choose a complete context with --context; kubectl config get-contexts lists them";
            Problem::new(Code::InvalidConfig, source, format!("has no {what}"), fix)
        };
        let Kubeconfig { contexts, clusters, users, current_context } = kubeconfig;
        let name =
            name.or(current_context.as_deref()).ok_or_else(|| lacks("current-context".into()))?;
        let context = contexts.into_iter().find(|entry| entry.name == name);
        let context = context.ok_or_else(|| lacks(format!("context named {name}")))?;
        let context = context.context.unwrap_or_default();

        let cluster = clusters.into_iter().find(|entry| entry.name == context.cluster);
        let missing =
            || lacks(format!("cluster \"{}\", which context {name} names", context.cluster));
        let cluster = *cluster.ok_or_else(missing)?.cluster.unwrap_or_default();
        let cluster_source = format!("cluster {} in {source}", context.cluster);
        let server = server_of(&cluster, &cluster_source)?;

        let user_name = context.user;
        let user = match users.into_iter().find(|entry| entry.name == user_name) {
            Some(entry) => *entry.user.unwrap_or_default(),
            None if user_name.is_empty() || !server.is_https => User::default(),
            None => return Err(lacks(format!("user \"{user_name}\", which context {name} names"))),
        };
        Ok(Self {
            user: if server.is_https { user } else { without_credentials(user) },
            server,
            cluster,
            namespace: context.namespace.unwrap_or_else(|| "default".to_owned()),
            cluster_source,
            user_source: format!("user {user_name} in {source}"),
        })
    }

    /// The service account of the Pod that this process runs in, if there is one.
    pub(in crate::client) fn in_cluster() -> Option<Self> {
        const SOURCE: &str = "the Pod's service account";
        let config = kube::Config::incluster().ok()?;
        let cluster = Cluster {
            server: Some(config.cluster_url.to_string()),
            certificate_authority: Some(config.root_cert_file?.to_string_lossy().into_owned()),
            ..Cluster::default()
        };
        Some(Self {
            server: server_of(&cluster, SOURCE).ok()?,
            cluster,
            user: User { token_file: config.auth_info.token_file, ..User::default() },
            namespace: config.default_namespace,
            cluster_source: SOURCE.to_owned(),
            user_source: SOURCE.to_owned(),
        })
    }
}

fn server_of(cluster: &Cluster, source: &str) -> Result<Server, Problem> {
    let has_tls_settings = cluster.has_authority() || cluster.insecure_skip_tls_verify;
    let text = cluster.server.as_deref().ok_or("is missing");
    text.and_then(|text| Server::parse(text, has_tls_settings)).map_err(|fault| {
        let fix = "write it as server: https://HOST:PORT";
        Problem::new(Code::InvalidConfig, format!("the server of {source}"), fault, fix)
    })
}

/// kubectl sends no credentials over plain HTTP, but it still impersonates.
fn without_credentials(user: User) -> User {
    let User { as_user, as_uid, as_groups, as_user_extra, .. } = user;
    User { as_user, as_uid, as_groups, as_user_extra, ..User::default() }
}
