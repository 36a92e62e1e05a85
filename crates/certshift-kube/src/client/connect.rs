//! Finds the API server as kubectl does.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use certshift_core::{Code, Problem};

use super::ApiClient;
use super::kubeconfig::{Context, Location, parse_untrusted};
use super::transport::{OwnCredentials, Proxy, client_for};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const HEADING: &str = "The cluster";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct KubeconfigFlags {
    /// Path of the kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub kubeconfig: Option<PathBuf>,

    /// Context of the kubeconfig to use [default: its current context]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub context: Option<String>,
}

impl KubeconfigFlags {
    pub async fn connect(&self) -> Result<ApiClient, Problem> {
        let location = self.location();
        let found = location.read().map_err(as_invalid_config)?;
        let has_context = found.as_ref().is_some_and(|(_, file)| file.current_context.is_some());
        if !has_context
            && self.is_default()
            && let Some(context) = Context::in_cluster()
        {
            // A proxy in a Pod's environment is for what lies outside the cluster.
            return ApiClient::connect(context, None).await;
        }
        let (source, kubeconfig) = found.ok_or_else(|| location.not_found())?;
        ApiClient::connect_by_environment(Context::select(&source, kubeconfig, self.context())?)
            .await
    }

    pub fn own_credentials(&self) -> Result<OwnCredentials, Problem> {
        match self.location().read()? {
            Some((source, file)) => {
                OwnCredentials::read(&Context::select(&source, file, self.context())?)
            }
            None => Ok(OwnCredentials::default()),
        }
    }

    /// Whether neither a flag nor `KUBECONFIG` chooses the cluster. Only then may another be tried.
    pub fn is_default(&self) -> bool {
        matches!(self.location(), Location::Home(_)) && self.context().is_none()
    }

    fn location(&self) -> Location {
        Location::choose(self.kubeconfig.clone(), env::var_os("KUBECONFIG"), env::home_dir())
    }

    fn context(&self) -> Option<&str> {
        self.context.as_deref().filter(|name| !name.is_empty())
    }
}

impl ApiClient {
    /// Refuses a kubeconfig that would run a program, read a local file, or choose a proxy.
    /// `source` names it in problems.
    pub async fn from_untrusted_kubeconfig(source: &str, bytes: &[u8]) -> Result<Self, Problem> {
        Self::connect_by_environment(Context::select(
            source,
            parse_untrusted(source, bytes)?,
            None,
        )?)
        .await
    }

    async fn connect_by_environment(context: Context) -> Result<Self, Problem> {
        let proxy = Proxy::choose(&context, |name| env::var(name).ok())?;
        Self::connect(context, proxy).await
    }

    async fn connect(context: Context, proxy: Option<Proxy>) -> Result<Self, Problem> {
        let server = context.server.name();
        let client = client_for(context, proxy).await.map_err(as_invalid_config)?;
        Ok(Self::new(client, server, REQUEST_TIMEOUT))
    }
}

/// A kubeconfig that cannot be used is a wrong call, whichever reader found the fault.
fn as_invalid_config(problem: Problem) -> Problem {
    Problem { code: Code::InvalidConfig, ..problem }
}
