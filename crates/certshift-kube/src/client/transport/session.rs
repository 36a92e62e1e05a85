//! The credentials in use and the connections made with them, kept current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_runtime::explain::tls_error;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use tokio::sync::Mutex;
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use super::connector::{Connector, Stream};
use super::credentials::{Credentials, read_verification};
use super::exec_plugin::{self, PluginCredentials};
use super::proxy::Proxy;
use super::tls::{TlsSettings, Verification};
use crate::client::TransportError;
use crate::client::kubeconfig::Context;

/// How often the files that a context names are read again. The kubelet replaces a Pod's token.
const REREAD_INTERVAL: Duration = Duration::from_secs(60);
/// A plugin's credentials are replaced this long before they expire, so that none expire in flight.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(10);

type Pool = Client<BoxCloneSyncService<Uri, TokioIo<Box<dyn Stream>>, TransportError>, Body>;

pub(super) struct Session {
    context: Context,
    proxy: Option<Proxy>,
    state: Arc<Mutex<State>>,
}

struct State {
    verification: Verification,
    /// What the kubeconfig embeds or names.
    credentials: Credentials,
    from_plugin: Option<PluginCredentials>,
    read_at: Instant,
    /// Whether the API server has answered 401 to these credentials.
    is_rejected: bool,
    /// The open connections, and the settings that they were made with.
    pool: Option<(TlsSettings, Pool)>,
}

/// What must be fetched again before the next request.
#[derive(Debug, PartialEq, Eq)]
struct DueReloads {
    files: bool,
    plugin: bool,
}

impl Session {
    /// Reads the files and runs the plugin, so that a fault in either shows before any request.
    pub(super) async fn start(
        context: Context,
        proxy: Option<Proxy>,
    ) -> Result<Arc<Self>, Problem> {
        let state = State {
            verification: read_verification(&context)?,
            credentials: Credentials::read(&context)?,
            from_plugin: None,
            read_at: Instant::now(),
            is_rejected: false,
            pool: None,
        };
        let session = Self { context, proxy, state: Arc::new(Mutex::new(state)) };
        session.refresh(&mut *session.state.lock().await).await?;
        Ok(Arc::new(session))
    }

    pub(super) async fn send(
        self: Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
        let (session, mut state) = (self.clone(), self.state.clone().lock_owned().await);
        // A task of its own lets a slow plugin finish after this request has timed out.
        let refreshed = tokio::spawn(async move { session.refresh(&mut state).await }).await?;
        let (pool, authorization) = refreshed
            .map_err(|problem| TransportError::explained(problem.summary(), problem.fix))?;
        if let Some(value) = &authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| value.clone());
        }
        let response = pool.request(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let mut state = self.state.lock().await;
            // Another request may have replaced the credentials meanwhile.
            state.is_rejected |= state.in_use().authorization == authorization;
        }
        Ok(response)
    }

    /// Returns the connections and the `Authorization` header for the next request.
    async fn refresh(&self, state: &mut State) -> Result<(Pool, Option<HeaderValue>), Problem> {
        let context = &self.context;
        let expires = state.from_plugin.as_ref().and_then(|given| given.expires);
        let due =
            DueReloads::at(Timestamp::now(), state.read_at.elapsed(), expires, state.is_rejected);
        if due.files {
            // A file that cannot be read now leaves its last good content in use.
            if let Ok(verification) = read_verification(context) {
                state.verification = verification;
            }
            if let Ok(credentials) = Credentials::read(context) {
                state.credentials = credentials;
            }
            state.read_at = Instant::now();
        }
        // As with kubectl, other credentials make the plugin unnecessary.
        if let Some(exec) = &context.user.exec
            && state.credentials.is_empty()
            && (due.plugin || state.from_plugin.is_none())
        {
            state.from_plugin = Some(exec_plugin::run(exec, context, &state.verification).await?);
        }
        state.is_rejected = false;

        let Credentials { authorization, certificate } = state.in_use().clone();
        let settings = TlsSettings { verification: state.verification.clone(), certificate };
        let pool = match &state.pool {
            Some((used, pool)) if *used == settings => pool.clone(),
            _ => self.new_pool(&settings)?,
        };
        state.pool = Some((settings, pool.clone()));
        Ok((pool, authorization))
    }

    fn new_pool(&self, settings: &TlsSettings) -> Result<Pool, Problem> {
        let tls = settings.client_config().map_err(|error| {
            let message = format!("cannot be used: {}", tls_error(&error));
            Problem::new(
                Code::InvalidConfig,
                &self.context.cluster_source,
                message,
                "check its TLS settings",
            )
        })?;
        let connector = Arc::new(Connector {
            server: self.context.server.clone(),
            proxy: self.proxy.clone(),
            tls: Arc::new(tls),
            tls_server_name: self.context.cluster.tls_server_name.clone(),
        });
        let connect = tower::service_fn(move |_: Uri| -> BoxFuture<'static, _> {
            let connector = connector.clone();
            async move { connector.connect().await }.boxed()
        });
        let mut builder = Client::builder(TokioExecutor::new());
        Ok(builder.pool_timer(TokioTimer::new()).build(BoxCloneSyncService::new(connect)))
    }
}

impl State {
    fn in_use(&self) -> &Credentials {
        self.from_plugin.as_ref().map_or(&self.credentials, |given| &given.credentials)
    }
}

impl DueReloads {
    fn at(
        now: Timestamp,
        since_read: Duration,
        expires: Option<Timestamp>,
        is_rejected: bool,
    ) -> Self {
        let is_expiring = expires.is_some_and(|time| time.duration_since(now) < EXPIRY_MARGIN);
        Self {
            files: is_rejected || since_read >= REREAD_INTERVAL,
            plugin: is_rejected || is_expiring,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_fetched_again_when_old_expiring_or_rejected() {
        let time = |second| Timestamp::from_second(second).unwrap();
        for (since_read, expires, is_rejected, files, plugin) in [
            (59, None, false, false, false),
            (60, None, false, true, false),
            (60, Some(10), false, true, false),
            (0, Some(9), false, false, true),
            (0, Some(-1), false, false, true),
            (0, Some(3600), true, true, true),
        ] {
            let due = DueReloads::at(
                time(0),
                Duration::from_secs(since_read),
                expires.map(time),
                is_rejected,
            );
            assert_eq!(
                due,
                DueReloads { files, plugin },
                "{since_read}, {expires:?}, {is_rejected}"
            );
        }
    }
}
