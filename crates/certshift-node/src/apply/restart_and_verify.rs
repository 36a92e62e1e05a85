//! Bringing the running node in step with its files, one process at a time, and proving it.

use std::time::{Duration, SystemTime};

use certshift_core::{Code, Problem, Severity, duration};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use crate::Root;
use crate::change::{Conduct, Outcome};
use crate::check::live::{ALLOW_API_RESTART, kubelet_down, loopback_ending, not_running};
use crate::observe::components::{Listener, Wire};
use crate::observe::inventory::{Inventory, Item};
use crate::observe::layout::{API_SERVER, CONTROLLER_MANAGER, ETCD, Form, SCHEDULER};
use crate::observe::manifest::Container;
use crate::observe::process::Process;
use crate::plan::preflight::{usable, would_start};
use crate::plan::restarts::{self as owed, Holder, holders, outdated_in_kubelet};

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// systemd starts a failing kubelet again every 10 s.
const KUBELET_TIME: Duration = Duration::from_secs(45);
/// The API server and etcd reload within a second.
const RELOAD_TIME: Duration = Duration::from_secs(5);
/// As long as the kubelet gives a pod before it kills it.
const GRACE: Duration = Duration::from_secs(30);
/// A program that refuses its files has ended by then.
const STAYS_UP: Duration = Duration::from_secs(2);

pub(crate) async fn settle(
    root: &Root,
    inventory: &Inventory,
    window: Option<Duration>,
    conduct: Conduct<'_>,
    outcome: &mut Outcome,
) {
    let mut run =
        Settling { root, inventory, wire: Wire(inventory), conduct, outcome, has_kubelet: true };
    let kubelet = run.kubelet().await;
    run.has_kubelet = run.note(kubelet);

    // Each needs the one before it, so past a failure nothing more is waited for.
    let etcd = run.etcd().await;
    let awaits_peers = etcd.as_ref().is_err_and(|problem| problem.code == Code::WaitingForPeers);
    let api_is_up = run.note(etcd) && {
        let api = run.api_server(window).await;
        run.note(api)
    };
    // A restart that cannot be verified is made only where no second run is to be asked for.
    let mut may_restart = run.has_kubelet && (api_is_up || awaits_peers);
    for holder in holders(root, inventory) {
        let restarts = run.outcome.restarted.len();
        let result = run.holder(&holder, may_restart, api_is_up).await;
        // Whatever kept this one from coming back would most likely keep the next one too.
        may_restart &= run.note(result) || run.outcome.restarted.len() == restarts;
    }
}

struct Settling<'a> {
    root: &'a Root,
    inventory: &'a Inventory,
    wire: Wire<'a>,
    conduct: Conduct<'a>,
    outcome: &'a mut Outcome,
    has_kubelet: bool,
}

impl Settling<'_> {
    async fn kubelet(&mut self) -> Result<(), Problem> {
        if let Some(kubelet) = Process::kubelet()
            && let Some(item) = outdated_in_kubelet(self.root, self.inventory, &kubelet)
        {
            // Its service manager starts it again, and its containers run on meanwhile.
            usable(item)?;
            self.stop("kubelet", &kubelet).await?;
        }
        let is_up = async || {
            Process::kubelet()
                .map(drop)
                .ok_or("it is not running".to_owned())
                .and(self.wire.kubelet_is_healthy().await)
        };
        self.wait("the kubelet", KUBELET_TIME, is_up).await.map_err(|why| kubelet_down(&why))
    }

    async fn etcd(&mut self) -> Result<(), Problem> {
        let listeners = self.wire.etcd();
        if listeners.is_empty() {
            return Ok(());
        }
        // Without a quorum, a starting etcd answers on its peer port alone.
        let quorum = self.wait("etcd's quorum", self.patience(), async || {
            match self.wire.absent_peers().await {
                Some(absent) if self.wire.etcd_has_quorum().await.is_err() => Ok(Some(absent)),
                _ => self.wire.etcd_has_quorum().await.map(|()| None),
            }
        });
        let absent = quorum.await.map_err(|why| {
            Problem::new(
                Code::Unreachable,
                ETCD,
                format!("is not healthy: {why}"),
                not_running(ETCD).fix,
            )
        })?;
        if let Some(absent) = absent {
            let message = format!(
                "has no quorum yet. This node has done its part, and waits for {}",
                absent.join(", ")
            );
            return Err(Problem::new(
                Code::WaitingForPeers,
                ETCD,
                message,
                "run certshift node renew on those nodes",
            ));
        }
        for listener in &listeners {
            let fix = "stop etcd's process while the other members are healthy; the kubelet starts it again";
            let proof = self.prove(listener).await.map_err(|problem| {
                if problem.code == Code::Stale { problem.with_fix(fix) } else { problem }
            });
            self.note(proof);
        }
        Ok(())
    }

    async fn api_server(&mut self, window: Option<Duration>) -> Result<(), Problem> {
        let (Some(api), Some(container)) =
            (self.wire.api(), self.inventory.layout.container(API_SERVER))
        else {
            return Ok(());
        };
        let is_listening = async || {
            api.prove()
                .await
                .or_else(|problem| if problem.code == Code::Stale { Ok(()) } else { Err(problem) })
        };
        self.wait("the API server", self.patience(), is_listening).await?;
        let mut reason = self.prove(&api).await.err();
        if reason.is_some() && touch_key(self.root, api.item) {
            reason = self.prove(&api).await.err();
        }
        let loopback = self
            .wire
            .loopback_certificate()
            .await
            .and_then(|(endpoint, leaf)| loopback_ending(&endpoint, &leaf, window));

        match (reason.or(loopback), Process::of(self.root, container)) {
            (Some(reason), Some(process)) if self.conduct.allow_api_restart && self.has_kubelet => {
                (self.conduct.say)(&reason.summary());
                self.restart(container, &process).await?;
                self.wait("the API server", self.conduct.timeout, async || api.prove().await)
                    .await?;
                self.verified(format!(
                    "{API_SERVER} at {} serves {} after its restart",
                    api.endpoint, api.item.source
                ));
            }
            (Some(reason), _) => self
                .outcome
                .problems
                .push(Problem { severity: Severity::Error, ..reason }.with_fix(ALLOW_API_RESTART)),
            (None, _) => {}
        }
        let ready = self
            .wait("the API server to be ready", self.patience(), async || {
                self.wire.api_is_ready().await
            })
            .await;
        ready.map_err(|why| {
            Problem::new(
                Code::Unreachable,
                API_SERVER,
                format!("is not ready: {why}"),
                not_running(API_SERVER).fix,
            )
        })
    }

    async fn holder(
        &mut self,
        holder: &Holder<'_>,
        may_restart: bool,
        api_is_up: bool,
    ) -> Result<(), Problem> {
        let (root, container, name) = (self.root, holder.container, holder.container.name.as_str());
        let is_running = async || Process::of(root, container).ok_or_else(|| not_running(name));
        let mut process = match self
            .wait(name, if api_is_up { self.patience() } else { Duration::ZERO }, is_running)
            .await
        {
            // With no API it keeps failing, and it starts on the new file when there is one.
            Err(_) if !api_is_up => return Ok(()),
            process => process?,
        };
        let is_owed = holder.outdated(root, &process);
        if let Some(item) = is_owed {
            holder.kubeconfigs.iter().try_for_each(|item| usable(item))?;
            if !may_restart {
                return Err(owed::stale(root, name, &process, item));
            }
            process = self.restart(container, &process).await?;
        }
        let (true, Some(kubeconfig)) = (api_is_up, holder.kubeconfigs.first()) else {
            return Ok(());
        };
        usable(kubeconfig)?;

        // Its `/healthz` says ok even with expired credentials, so that is not asked.
        let elects = [SCHEDULER, CONTROLLER_MANAGER].contains(&name)
            && container.flag("leader-elect") != Some("false");
        let (mut since, mut first_renewal) = (Instant::now(), None);
        let works = async || {
            if !Process::of(root, container).is_some_and(|now| {
                holder.outdated(root, &now).is_none() && now.is_same_as(&process)
            }) {
                (since, first_renewal) = (Instant::now(), None);
                process = Process::of(root, container).ok_or("it has ended")?;
                return Err("it keeps ending, or does not have the new file".to_owned());
            }
            if is_owed.is_some() && since.elapsed() < STAYS_UP {
                return Err("it has only just started".to_owned());
            }
            if !elects {
                return self.wire.ask_api(kubeconfig, "/api").await.map(drop);
            }
            let renewed = self.wire.lease_renewed(container, kubeconfig).await?;
            (*first_renewal.get_or_insert_with(|| renewed.clone()) != renewed)
                .then_some(())
                .ok_or_else(|| "nobody renews its Lease".to_owned())
        };
        let failed = |why| {
            Problem::new(
                Code::ActionFailed,
                name,
                format!("does not work: {why}"),
                not_running(name).fix,
            )
        };
        self.wait(&format!("{name} to work"), self.conduct.timeout, works).await.map_err(failed)?;
        let leads = if elects { ", and its Lease is being renewed" } else { "" };
        self.verified(format!(
            "{name} runs on {}, which the API accepts{leads}",
            kubeconfig.source
        ));
        Ok(())
    }

    async fn restart(
        &mut self,
        container: &Container,
        process: &Process,
    ) -> Result<Process, Problem> {
        let name = &container.name;
        would_start(self.root, self.inventory, container)?;
        // Asked again each time, since nothing else would bring it back.
        self.wire.kubelet_is_healthy().await.map_err(|why| kubelet_down(&why))?;
        self.stop(name, process).await?;
        let successor = async || Process::of(self.root, container).ok_or_else(|| not_running(name));
        self.wait(&format!("the kubelet to start {name}"), self.conduct.timeout, successor).await
    }

    async fn stop(&mut self, name: &str, process: &Process) -> Result<(), Problem> {
        (self.conduct.say)(&format!("restarting {name} (process {})", process.pid));
        let failed = |why: String| {
            Problem::new(
                Code::ActionFailed,
                name,
                format!("could not be stopped: {why}"),
                "run this as root, on the node itself",
            )
        };
        for signal in [Signal::TERM, Signal::KILL] {
            process.signal(signal).map_err(|error| failed(error.to_string()))?;
            if until(GRACE, async || if process.is_running() { Err(()) } else { Ok(()) })
                .await
                .is_ok()
            {
                self.outcome.restarted.push(name.to_owned());
                return Ok(());
            }
        }
        Err(failed(format!("it outlived SIGKILL by {}", duration::format(GRACE))))
    }

    async fn prove(&mut self, listener: &Listener<'_>) -> Result<(), Problem> {
        until(RELOAD_TIME, async || listener.prove().await).await?;
        self.verified(format!(
            "{} at {} serves {}",
            listener.component, listener.endpoint, listener.item.source
        ));
        Ok(())
    }

    /// Says what it is waiting for, if that takes more than a moment.
    async fn wait<T, E>(
        &self,
        what: &str,
        limit: Duration,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        const MOMENT: Duration = Duration::from_secs(3);
        let limit = limit.min(self.conduct.timeout);
        match until(limit.min(MOMENT), &mut attempt).await {
            Err(_) if limit > MOMENT => {
                (self.conduct.say)(&format!("waiting for {what}"));
                until(limit - MOMENT, attempt).await
            }
            result => result,
        }
    }

    /// Without the kubelet, what is down stays down.
    fn patience(&self) -> Duration {
        if self.has_kubelet { self.conduct.timeout } else { RELOAD_TIME }
    }

    fn verified(&mut self, what: String) {
        (self.conduct.say)(&format!("verified: {what}"));
        self.outcome.verified.push(what);
    }

    fn note(&mut self, result: Result<(), Problem>) -> bool {
        result.map_err(|problem| self.outcome.problems.push(problem)).is_ok()
    }
}

async fn until<T, E>(
    limit: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, E> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < limit => sleep(BETWEEN_LOOKS).await,
            result => return result,
        }
    }
}

/// A hard link to the old certificate blinds the API server's watch, but it still watches the key.
fn touch_key(root: &Root, item: &Item) -> bool {
    let Form::Pair { key } = &item.slot.form else { return false };
    std::fs::File::open(root.real(key))
        .and_then(|file| file.set_modified(SystemTime::now()))
        .is_ok()
}
