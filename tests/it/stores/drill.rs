//! One fault, met by two replicas under load, and what must hold through any of them.
//!
//! Each watched client has used 8 of its 20 when the fault starts, and then asks both replicas for
//! more than is left. One more client is exhausted beforehand. Each drill prints a row for the table
//! in docs/redis.md.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::{admits, await_store, fallbacks, patient, replica};
use crate::support::{Call, Proxy, eventually};

const LIMIT: usize = 20;
const CLIENTS: usize = 6;

pub struct Drill {
    replicas: [Proxy; 2],
    admitted: [usize; CLIENTS],
    stop: Arc<AtomicBool>,
    /// Each gives its failed requests and its slowest.
    load: JoinSet<(usize, Duration)>,
}

impl Drill {
    pub async fn start(url: &str) -> Self {
        // The table is measured with the default timeout, on a quiet machine.
        let redis = if std::env::var_os("MEASURE").is_some() { format!("'{url}'") } else { patient(url) };
        let limit = format!("rate: {LIMIT}/hour");
        let replicas = [replica(&redis, &limit).await, replica(&redis, &limit).await];
        let mut drill = Self { replicas, admitted: [0; CLIENTS], stop: Arc::default(), load: JoinSet::new() };
        for (index, replica) in drill.replicas.iter().enumerate() {
            await_store(replica, true).await;
            assert_eq!(admits(replica, LIMIT + 1, "spent").await, [LIMIT, 0][index]);
            drill.load.spawn(load(replica.address, drill.stop.clone()));
        }
        drill.ask(4).await;
        drill
    }

    async fn ask(&mut self, each: usize) {
        for (client, admitted) in self.admitted.iter_mut().enumerate() {
            for replica in &self.replicas {
                *admitted += admits(replica, each, &format!("watched {client}")).await;
            }
        }
    }

    /// Call while the fault is on.
    pub async fn endure(&mut self) {
        self.ask(LIMIT).await;
        for replica in &self.replicas {
            assert_eq!(admits(replica, 3, "spent").await, 0);
        }
    }

    /// Call once Redis is ready again. Returns the most that any client got over its limit.
    pub async fn recover(mut self, fault: &str) -> usize {
        let ready = Instant::now();
        for replica in &self.replicas {
            eventually("limits are shared again", async || {
                let before = fallbacks(replica).await;
                admits(replica, 4, &fastrand::u64(..).to_string()).await;
                replica.metric("tidegate_store_up", &[]).await == 1.0 && fallbacks(replica).await == before
            })
            .await;
        }
        let recovery = ready.elapsed();
        let [first, second] = &self.replicas;
        assert_eq!(admits(first, 15, "after").await + admits(second, 15, "after").await, LIMIT);
        self.ask(LIMIT).await;

        self.stop.store(true, Relaxed);
        let loads = self.load.join_all().await;
        let failed: usize = loads.iter().map(|(failed, _)| failed).sum();
        let slowest = loads.iter().map(|(_, slowest)| slowest.as_millis()).max().unwrap();
        assert_eq!(failed, 0);
        for replica in &self.replicas {
            assert!(replica.log().lines().count() < 25, "{}", replica.log());
        }
        assert!(self.admitted.iter().all(|&admitted| admitted >= LIMIT - 2), "{:?}", self.admitted);
        let excess = self.admitted.iter().max().unwrap().saturating_sub(LIMIT);
        println!("| {fault} | {failed} | {slowest} ms | {excess} | {:.1} s |", recovery.as_secs_f64());
        excess
    }
}

/// The first replica saw only its own 4 requests, so it spends all 16 that it thinks are left. The second
/// saw 8, half of them its own, so it spends half of 12. That makes 30 with the 8 from before.
pub const ONE_OUTAGE: usize = 10;

async fn load(address: std::net::SocketAddr, stop: Arc<AtomicBool>) -> (usize, Duration) {
    let (mut failed, mut slowest) = (0, Duration::ZERO);
    for request in (0..20_000).take_while(|_| !stop.load(Relaxed)) {
        let started = Instant::now();
        let reply =
            Call::new(address, "GET", "/").header("x-api-key", &format!("load {}", request % 500)).await;
        failed += usize::from(reply.status >= 500);
        slowest = slowest.max(started.elapsed());
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    (failed, slowest)
}
