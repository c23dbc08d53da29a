//! Applying a changed configuration without dropping anything.
//!
//! A new configuration is read and built on a blocking thread, and replaces the old one only when
//! all of it has worked. Files must hold still for a while first, since the first half of a file
//! is often valid YAML.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::ports::listen_addresses;
use super::sources::Stamps;
use crate::config::{Attribute, Config, Loaded};
use crate::listen::{Registry, Settings};
use crate::replica::Replica;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const HOLD_STILL_FOR: Duration = Duration::from_secs(1);
/// What mends a failure may be a file that only the new configuration names, and nobody watches.
const RETRY_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Reloader {
    pub replica: Arc<Replica>,
    pub registry: Arc<Registry>,
    /// What `redis.ca_file` held at the start, which is what the limiter goes on trusting.
    pub redis_authorities: Option<Vec<u8>>,
}

/// The allocator would keep what the old configuration took, until something else needs as much.
async fn return_freed_memory() {
    // By then the workers have let go of it.
    tokio::time::sleep(Duration::from_secs(1)).await;
    spawn_blocking(|| mimalloc::collect(true));
}

pub fn redis_authorities(config: &Config) -> Option<Vec<u8>> {
    std::fs::read(config.redis.as_ref()?.ca_file.as_ref()?).ok()
}

pub fn start_upstreams(replica: &Replica) {
    for upstream in replica.snapshot().upstreams.iter() {
        upstream.start();
    }
}

enum Attempt {
    /// With the files that the new configuration came from.
    Applied(Stamps),
    Failed(String),
    /// A file changed while it was being read.
    Overtaken,
}

impl Reloader {
    /// `seen` is the state of the files that the running configuration came from.
    pub async fn run(self, file: Option<PathBuf>, mut seen: Stamps, mut hangups: Signal) {
        let Some(file) = file else {
            while hangups.recv().await.is_some() {
                tracing::warn!("SIGHUP ignored: there is no configuration file to reload");
            }
            return;
        };
        let (mut due, mut last_failure) = (None, None);
        loop {
            let hung_up = tokio::select! {
                _ = hangups.recv() => true,
                () = sleep(LOOK_EVERY) => false,
            };
            // A few `stat` calls. A thread kept for them would slow every system call of a lone worker.
            let now = seen.retake();
            if hung_up || now != seen {
                let wait = if hung_up { Duration::ZERO } else { HOLD_STILL_FOR };
                (seen, due, last_failure) = (now, Some(Instant::now() + wait), None);
            }
            if due.take_if(|due| *due <= Instant::now()).is_none() {
                continue;
            }
            let (reloader, file, expected) = (self.clone(), file.clone(), seen.clone());
            let attempt = spawn_blocking(move || reloader.attempt(&file, &expected)).await;
            match attempt.unwrap_or_else(|panic| Attempt::Failed(panic.to_string())) {
                Attempt::Applied(stamps) => {
                    seen = stamps;
                    start_upstreams(&self.replica);
                    tracing::info!("configuration reloaded");
                    self.replica.metrics.reloaded(Ok(()));
                    tokio::spawn(return_freed_memory());
                }
                Attempt::Failed(cause) => {
                    due = Some(Instant::now() + RETRY_EVERY);
                    if last_failure.as_ref() != Some(&cause) {
                        last_failure = Some(cause.clone());
                        tracing::error!("reload failed, so the old configuration stays: {cause}");
                        self.replica.metrics.reloaded(Err(cause));
                    }
                }
                Attempt::Overtaken => {}
            }
        }
    }

    fn attempt(&self, file: &Path, expected: &Stamps) -> Attempt {
        let loaded = Config::load(file).map(|it| (Stamps::take(&it.config.sources), it));
        if expected.retake() != *expected {
            return Attempt::Overtaken;
        }
        match loaded.map_err(Into::into).and_then(|(stamps, loaded)| self.apply(loaded).map(|()| stamps)) {
            Ok(stamps) => Attempt::Applied(stamps),
            Err(cause) => Attempt::Failed(format!("{cause:#}")),
        }
    }

    fn apply(&self, Loaded { mut config, warnings }: Loaded) -> anyhow::Result<()> {
        // Held to the end, so that this thread rather than a worker is likely to free it.
        let running = self.replica.snapshot();
        let mut deferred = keep_what_needs_a_restart(&mut config, running.config());
        if redis_authorities(&config) != self.redis_authorities {
            deferred.push("redis.ca_file");
        }
        let settings = Settings::new(&config)?;
        self.replica.reload(config)?;
        self.registry.set_settings(settings);
        self.forget_outdated_clients(running.config());
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        for key in &deferred {
            tracing::warn!("the change to `{key}` needs a restart; the rest is applied");
        }
        self.replica.metrics.set_needs_restart(deferred);
        Ok(())
    }

    /// A client keeps its description for as long as it is refused. It would go on showing a key
    /// that is now hidden, or a shadow limit that now refuses.
    fn forget_outdated_clients(&self, old: &Config) {
        let snapshot = self.replica.snapshot();
        let (before, now) = (how_clients_show(old), how_clients_show(snapshot.config()));
        self.replica.most_refused.forget(|limit| before.get(limit) != now.get(limit));
    }
}

/// By limit: its key, whether that is revealed, and whether it is in shadow.
fn how_clients_show(config: &Config) -> HashMap<&str, (&[Attribute], bool, bool)> {
    let limits = config.limits.iter();
    limits.map(|it| (it.name.as_str(), (&it.key[..], it.reveal_keys, it.policy.shadow))).collect()
}

/// Puts the running values back into `new`, so that it describes what is in force, and names them.
fn keep_what_needs_a_restart(new: &mut Config, running: &Config) -> Vec<&'static str> {
    let mut deferred = Vec::new();
    if listen_addresses(new) != listen_addresses(running) {
        let updated = running.listen.iter().map(|old| {
            let same_address = new.listen.iter().find(|it| it.address == old.address);
            same_address.unwrap_or(old).clone()
        });
        new.listen = updated.collect();
        deferred.push("listen");
    }
    // The token stays too: it may have been dropped only because the new address is private.
    if new.admin.as_ref().map(|it| it.address) != running.admin.as_ref().map(|it| it.address) {
        new.admin.clone_from(&running.admin);
        deferred.push("admin");
    }
    deferred.extend(keep("redis", &mut new.redis, &running.redis));
    deferred.extend(keep("log_format", &mut new.log_format, &running.log_format));
    deferred.extend(keep("workers", &mut new.workers, &running.workers));
    deferred.extend(keep("max_local_keys", &mut new.max_local_keys, &running.max_local_keys));
    deferred
}

fn keep<T: Clone + PartialEq>(key: &'static str, new: &mut T, running: &T) -> Option<&'static str> {
    (std::mem::replace(new, running.clone()) != *running).then_some(key)
}
