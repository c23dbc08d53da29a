//! Replicated and sharded Redis, and a link that loses or delays replies.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::support::eventually;
use crate::support::redis::{Redis, spare_port};

pub const THIRDS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];
const QUICK_SYNC: &str = "repl-diskless-sync-delay 0";

pub fn primary() -> Redis {
    Redis::with(QUICK_SYNC)
}

pub async fn replica_of(primary: &Redis) -> Redis {
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", primary.port));
    caught_up(primary, &replica).await;
    replica
}

/// Waits until `replica` has everything that `primary` had when this was called.
pub async fn caught_up(primary: &Redis, replica: &Redis) {
    let offset = |server: &Redis| {
        let info = server.cli(&["info", "replication"]);
        info.lines().find_map(|line| line.strip_prefix("master_repl_offset:")?.parse::<u64>().ok())
    };
    let (goal, is_linked) =
        (offset(primary), || replica.cli(&["info", "replication"]).contains("link_status:up"));
    eventually("the replica catches up", async || is_linked() && offset(replica) >= goal).await;
}

pub async fn promoted(replica: &Redis) {
    eventually("the replica is promoted", async || replica.cli(&["role"]).starts_with("master")).await;
}

/// A Sentinel that knows `primary` and `replica`, and the URL that leads through it.
pub async fn sentinel(primary: &Redis, replica: &Redis) -> (Redis, String) {
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000",
        primary.port
    );
    let sentinel = Redis::launch(Command::new("redis-server"), &watch, &["--sentinel"]);
    let is_known =
        async || sentinel.cli(&["sentinel", "replicas", "main"]).contains("master-link-status\nok");
    eventually(&format!("Sentinel knows port {}", replica.port), is_known).await;
    let url = format!("redis-sentinel://127.0.0.1:{}?sentinelServiceName=main", sentinel.port);
    (sentinel, url)
}

pub struct Cluster {
    pub shards: Vec<Redis>,
    pub url: String,
    config: String,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::of("", &THIRDS).await
    }

    /// One shard for each range of slots. `config` holds lines of redis.conf.
    pub async fn of(config: &str, ranges: &[[&str; 2]]) -> Self {
        let mut cluster = Self { shards: Vec::new(), url: String::new(), config: config.into() };
        for slots in ranges {
            let shard = cluster.join();
            shard.cli(&["cluster", "addslotsrange", slots[0], slots[1]]);
            shard.cli(&["cluster", "bumpepoch"]);
            cluster.shards.push(shard);
        }
        let is_formed = |shard: &Redis| {
            let info = shard.cli(&["cluster", "info"]);
            info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
        };
        eventually("the cluster forms", async || cluster.shards.iter().all(is_formed)).await;
        cluster.url = format!("redis-cluster://127.0.0.1:{}", cluster.shards[0].port);
        cluster
    }

    /// A new member with no slots.
    pub fn join(&self) -> Redis {
        let bus = spare_port().to_string();
        let node = Redis::with(&format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 3000\ncluster-require-full-coverage no\n{QUICK_SYNC}\n{}",
            self.config
        ));
        for shard in &self.shards {
            shard.cli(&["cluster", "meet", "127.0.0.1", &node.port.to_string(), &bus]);
        }
        node
    }

    pub async fn replicate(&self, shard: usize) -> Redis {
        let (node, id) = (self.join(), self.shards[shard].cli(&["cluster", "myid"]));
        eventually("the replica attaches", async || node.cli(&["cluster", "replicate", &id]) == "OK").await;
        let is_known = |shard: &Redis| shard.cli(&["cluster", "nodes"]).contains("slave");
        eventually("every shard knows it", async || self.shards.iter().all(is_known)).await;
        caught_up(&self.shards[shard], &node).await;
        node
    }
}

/// A relay to Redis that can swallow or delay replies, or lead new connections elsewhere.
pub struct Link {
    pub url: String,
    target: Arc<AtomicU16>,
    swallowing: Arc<AtomicBool>,
}

impl Link {
    pub async fn to(redis: &Redis) -> Self {
        Self::with_delay(redis, Duration::ZERO).await
    }

    pub async fn with_delay(redis: &Redis, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let link = Self { url, target: Arc::new(redis.port.into()), swallowing: Arc::default() };
        let (target, swallowing) = (link.target.clone(), link.swallowing.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, target.load(Relaxed), swallowing.clone(), delay));
            }
        });
        link
    }

    pub fn lead_to(&self, redis: &Redis) {
        self.target.store(redis.port, Relaxed);
    }

    pub fn swallow_replies(&self, on: bool) {
        self.swallowing.store(on, Relaxed);
    }
}

async fn relay(
    mut near: TcpStream,
    port: u16,
    swallowing: Arc<AtomicBool>,
    delay: Duration,
) -> std::io::Result<()> {
    let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
    let (on_the_way, mut arriving) = mpsc::unbounded_channel();
    let read_replies = async move {
        // Once a reply is lost, the connection's later replies would answer the wrong calls.
        let (mut buffer, mut is_dead) = ([0; 4096], false);
        while let length @ 1.. = from_far.read(&mut buffer).await? {
            is_dead |= swallowing.load(Relaxed);
            if !is_dead {
                let _ = on_the_way.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
        }
        Ok(())
    };
    let write_replies = async {
        while let Some((due, bytes)) = arriving.recv().await {
            sleep_until(due).await;
            to_near.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = tokio::io::copy(&mut from_near, &mut to_far) => result.map(drop),
        result = try_join(read_replies, write_replies) => result.map(drop),
    }
}
