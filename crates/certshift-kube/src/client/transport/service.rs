//! Puts a session under a `kube::Client`, with kube's layers for the URL, impersonation and OIDC.

use certshift_core::{Code, Problem};
use kube::client::middleware::AuthLayer;
use kube::client::{AuthError, ConfigExt, oidc_errors};
use kube::config::{AuthInfo, AuthProviderConfig};
use tower::{BoxError, ServiceBuilder};

use super::proxy::Proxy;
use super::session::Session;
use crate::client::TransportError;
use crate::client::kubeconfig::{Context, User};

pub(in crate::client) async fn client_for(
    context: Context,
    proxy: Option<Proxy>,
) -> Result<kube::Client, Problem> {
    let mut config = kube::Config::new(context.server.url.clone());
    config.auth_info = auth_info(&context.user);
    let impersonation = config.extra_headers_layer().map_err(|_| {
        let message = "impersonates a name with a line break or a control character";
        Problem::new(Code::InvalidConfig, &context.user_source, message, "correct its as fields")
    })?;
    let oidc = oidc_layer(&config, &context.user_source)?;
    let namespace = context.namespace.clone();
    let session = Session::start(context, proxy).await?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(impersonation)
        .map_err(explain_oidc)
        .option_layer(oidc)
        .service_fn(move |request| session.clone().send(request));
    Ok(kube::Client::new(service, namespace))
}

/// The part of `user` that kube's layers handle.
fn auth_info(user: &User) -> AuthInfo {
    let auth_provider = user.auth_provider.as_ref().map(|provider| {
        let config = provider.config.clone().into_iter();
        AuthProviderConfig {
            name: provider.name.clone(),
            config: config.filter_map(|(name, value)| Some((name, value?))).collect(),
            other: Default::default(),
        }
    });
    AuthInfo {
        impersonate: user.as_user.clone(),
        impersonate_uid: user.as_uid.clone(),
        impersonate_groups: user.as_groups.clone(),
        impersonate_user_extra: user.as_user_extra.clone(),
        auth_provider,
        ..AuthInfo::default()
    }
}

/// kubectl has no other auth provider since 1.26.
fn oidc_layer(config: &kube::Config, source: &str) -> Result<Option<AuthLayer>, Problem> {
    let problem =
        |message: &str, fix: &str| Problem::new(Code::InvalidConfig, source, message, fix);
    let Some(provider) = &config.auth_info.auth_provider else { return Ok(None) };
    if provider.name != "oidc" {
        let message = format!("has the auth-provider {}, which is not supported", provider.name);
        let fix = "use an exec plugin, such as gke-gcloud-auth-plugin or kubelogin";
        return Err(problem(&message, fix));
    }
    // kube refreshes the token with the default provider. One that is installed already serves too.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let fix = "run any kubectl command, which stores one";
    config.auth_layer().map_err(|_| problem("has an OIDC auth-provider with no id-token", fix))
}

/// kube's own messages may quote the token's claims or the issuer's response.
fn explain_oidc(error: BoxError) -> BoxError {
    let cause = match error.downcast_ref() {
        Some(AuthError::Oidc(oidc_errors::Error::RefreshInit(cause))) => {
            format!("the OIDC id-token has expired, and cannot be refreshed: {cause}")
        }
        Some(AuthError::Oidc(oidc_errors::Error::Refresh(_))) => {
            "the OIDC id-token has expired, and its issuer did not refresh it".to_owned()
        }
        Some(_) => "the OIDC id-token is not a valid JWT".to_owned(),
        None => return error,
    };
    TransportError::explained(cause, "log in again, or run any kubectl command to refresh it")
        .into()
}
