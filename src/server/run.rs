//! Starting each part in order, and stopping them in reverse.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::ports::{Bound, Ports};
use super::reload::{self, Reloader, start_upstreams};
use super::restart::{self, PassedSocket};
use super::sources;
use super::workers::{self, Workers};
use crate::capacity::files;
use crate::clock::Clock;
use crate::config::Config;
use crate::limit::Limiter;
use crate::listen::{Listener, Registry, Settings};
use crate::replica::Replica;
use crate::{admin, telemetry};

const DRAIN_POLL: Duration = Duration::from_millis(10);
/// After a restart, an idle connection has this long to send one more request and be told to close.
/// Closing it at once could cross a request on its way.
const IDLE_GRACE: Duration = Duration::from_secs(3);

/// Serves until SIGTERM or SIGINT, or until SIGUSR2 has started a successor. With a `file`, reloads from it.
pub fn run(config: Config, file: Option<PathBuf>, on_ready: impl FnOnce(&Bound)) -> anyhow::Result<()> {
    telemetry::init_logs(config.log_format);
    let inherited = restart::inherited_sockets()?;
    if let Err(cause) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%cause, "cannot raise the limit on open files");
    }
    let runtime = workers::runtime()?;
    let served = runtime.block_on(serve(config, file, inherited, on_ready));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    served
}

async fn serve(
    config: Config,
    file: Option<PathBuf>,
    inherited: Vec<PassedSocket>,
    on_ready: impl FnOnce(&Bound),
) -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    let hangups = signal(SignalKind::hangup())?;
    let mut restarts = signal(SignalKind::user_defined2())?;
    // logrotate's usual signal would otherwise be fatal. The access log notices a rename unaided.
    let _rotations = signal(SignalKind::user_defined1())?;
    let sources = sources::Stamps::take(&config.sources);

    let worker_count =
        config.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let registry = Registry::new(Settings::new(&config)?, worker_count);
    let Ports { listeners, admin, bound, to_pass } = Ports::open(&config, inherited)?;

    let redis_authorities = reload::redis_authorities(&config);
    let limiter = match &config.redis {
        Some(redis) => Limiter::with_redis(redis, config.max_local_keys, Clock::system())?,
        None => Limiter::in_memory(config.max_local_keys, Clock::system()),
    };
    limiter.gather_during(crate::batched_socket::activity);
    let replica = Replica::new(config, limiter)?;
    start_upstreams(&replica);
    let ready = Arc::new(AtomicBool::new(false));
    let admin = admin::serve(admin.map(Listener::into_inner), replica.clone(), ready.clone());
    // The admin port and reloading, which end here once a successor serves. A successor in turn
    // answers on the admin port only when it is ready, as the old process does until then.
    let mut duties = JoinSet::new();
    let deferred_admin = match restart::is_successor() {
        true => Some(admin),
        false => {
            duties.spawn_local(admin);
            None
        }
    };
    // Trouble with Redis is no outage, and the limiter has logged its cause.
    let _ = replica.limiter.ready().await;

    let workers = Rc::new(Workers::start(worker_count, &replica, &ready)?);
    files::count_those_open();
    let mut accepting = JoinSet::new();
    for (index, mut listener) in listeners.into_iter().enumerate() {
        let (registry, workers) = (registry.clone(), workers.clone());
        accepting.spawn_local(async move {
            loop {
                workers.assign(listener.accept(&registry, index, workers.on_refusal()).await);
            }
        });
    }
    let reloader = Reloader { replica: replica.clone(), registry: registry.clone(), redis_authorities };
    duties.spawn_local(reloader.run(file, sources, hangups));
    if let Some(admin) = deferred_admin {
        duties.spawn_local(admin);
    }
    ready.store(true, Relaxed);
    announce(&bound, worker_count);
    on_ready(&bound);
    restart::report_ready();

    let successor = tokio::select! {
        () = stop.requested() => None,
        successor = await_successor(&mut restarts, to_pass) => Some(successor),
    };
    let plan = replica.snapshot().config().shutdown;
    let (delay, idle_grace) = if let Some(successor) = successor {
        restart::notify(&[NotifyState::MainPid(successor)]);
        duties.abort_all();
        tracing::info!(successor, timeout = ?plan.timeout, "restarted; the old process drains");
        (Duration::ZERO, IDLE_GRACE)
    } else {
        restart::notify(&[NotifyState::Stopping]);
        ready.store(false, Relaxed);
        tracing::info!(delay = ?plan.delay, timeout = ?plan.timeout, "shutting down");
        (plan.delay, Duration::ZERO)
    };
    let drain = async {
        sleep(delay).await;
        accepting.shutdown().await;
        workers.drain(idle_grace);
        let started = Instant::now();
        while registry.connections() > 0 && started.elapsed() < plan.timeout {
            sleep(DRAIN_POLL).await;
        }
    };
    let second_signal = async {
        if successor.is_some() {
            stop.requested().await;
        }
        stop.requested().await;
    };
    tokio::select! {
        () = drain => {}
        () = second_signal => {}
    }
    if let connections @ 1.. = registry.connections() {
        tracing::warn!(connections, "closing connections that are still open");
    }
    // Workers first: the requests that they drop give back their slots and write their log lines.
    workers.stop().await;
    replica.limiter.shutdown().await;
    replica.access_log.finish();
    Ok(())
}

/// Tries a restart at each signal, until one works.
async fn await_successor(signals: &mut Signal, sockets: Vec<PassedSocket>) -> u32 {
    loop {
        signals.recv().await;
        match restart::start_successor(&sockets).await {
            Ok(successor) => return successor,
            Err(cause) => tracing::error!("restart failed, so this process serves on: {cause:#}"),
        }
    }
}

fn announce(bound: &Bound, workers: usize) {
    for address in &bound.listen {
        tracing::info!(%address, "listening");
    }
    if let Some(address) = bound.admin {
        tracing::info!(%address, "admin port open");
    }
    tracing::info!(workers, version = env!("CARGO_PKG_VERSION"), "ready");
}

/// The signals that end the process: gracefully the first time, at once the second.
struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Stop {
    fn listen() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
