//! Finds the API server as kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::{Code, Problem};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{ApiClient, TransportError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const HEADING: &str = "The cluster";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct KubeconfigFlags {
    /// Path of the kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub kubeconfig: Option<PathBuf>,

    /// Context of the kubeconfig to use
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub context: Option<String>,
}

impl KubeconfigFlags {
    pub async fn connect(&self) -> Result<ApiClient, Problem> {
        let name = self
            .kubeconfig
            .as_ref()
            .map_or("the kubeconfig".to_owned(), |path| path.display().to_string());
        let found = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let is_default = self.kubeconfig.is_none() && self.context.is_none();
        match found {
            Ok(kubeconfig) => {
                ApiClient::from_kubeconfig(&name, kubeconfig, self.context.clone()).await
            }
            Err(error) => match kube::Config::incluster() {
                Ok(config) if is_default && std::env::var_os("KUBECONFIG").is_none() => {
                    ApiClient::from_config(&name, config)
                }
                _ => Err(unusable(&name, &describe(&error))),
            },
        }
    }
}

impl ApiClient {
    /// `source` names the kubeconfig in errors.
    pub async fn from_kubeconfig(
        source: &str,
        kubeconfig: Kubeconfig,
        context: Option<String>,
    ) -> Result<Self, Problem> {
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        Self::from_config(source, config.map_err(|error| unusable(source, &describe(&error)))?)
    }

    pub(super) fn from_config(source: &str, mut config: kube::Config) -> Result<Self, Problem> {
        // This fails only if a provider is installed already, which serves as well.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // kube must not retry, because callers read an object again before they repeat a write.
        config.default_retry = false;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let raw_client: kube::Client =
            config.try_into().map_err(|e| unusable(source, &TransportError::of(&e).to_string()))?;
        Ok(Self::new(raw_client, server, REQUEST_TIMEOUT))
    }
}

/// Keeps only the first line, because a parser's error quotes lines that may hold a key.
fn describe(error: &kube::config::KubeconfigError) -> String {
    use kube::config::KubeconfigError::{LoadContext, ReadConfig};
    match error {
        ReadConfig(cause, path) => format!("{}: {cause}", path.display()),
        LoadContext(name) => format!("it has no context named {name}"),
        other => other.to_string().lines().next().unwrap_or_default().to_owned(),
    }
}

fn unusable(source: &str, cause: &str) -> Problem {
    let fix = "name a working one with --kubeconfig or KUBECONFIG, and check --context";
    Problem::new(Code::InvalidConfig, source, format!("cannot be used: {cause}"), fix)
}
