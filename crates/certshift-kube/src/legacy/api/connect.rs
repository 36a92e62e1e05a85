//! Finds the API server as kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::{Code, Problem};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{Cluster, error};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const REQUEST_TIME: Duration = Duration::from_secs(30);
/// A page of the largest objects that etcd takes.
const LARGEST_ANSWER: usize = 256 << 20;
const HEADING: &str = "The cluster";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Access {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the Pod's own account]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub context: Option<String>,
}

impl Access {
    pub async fn connect(&self) -> Result<Cluster, Problem> {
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
            Ok(kubeconfig) => Cluster::of(&name, kubeconfig, self.context.clone()).await,
            Err(error) => match kube::Config::incluster() {
                Ok(config) if is_default && std::env::var_os("KUBECONFIG").is_none() => {
                    Cluster::with(&name, config)
                }
                _ => Err(unusable(&name, &describe(&error))),
            },
        }
    }
}

impl Cluster {
    pub async fn of(
        source: &str,
        kubeconfig: Kubeconfig,
        context: Option<String>,
    ) -> Result<Self, Problem> {
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        Self::with(source, config.map_err(|error| unusable(source, &describe(&error)))?)
    }

    fn with(source: &str, mut config: kube::Config) -> Result<Self, Problem> {
        // Fails only when a provider is installed already, which serves as well.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        config.connect_timeout = Some(CONNECT_TIME);
        // Callers look again before they repeat a write.
        config.default_retry = false;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = config.try_into().map_err(|e| unusable(source, &error::root_cause(&e)))?;
        Ok(Self { client, server, timeout: REQUEST_TIME, largest_answer: LARGEST_ANSWER })
    }
}

/// A parser's error quotes the lines around it, and those may hold a key.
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
