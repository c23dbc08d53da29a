//! The limiter's steps, run on Redis.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{Redis, layout, script, wire};
use crate::fingerprint::Fingerprint;
use crate::limit::shared::{Failure, Op, Seen, Store};

impl Store for Redis {
    fn lanes(&self) -> usize {
        self.topology.lanes()
    }

    fn lane_of(&self, client: Fingerprint) -> usize {
        layout::tag_of(client) % self.lanes()
    }

    fn is_up(&self, lane: usize) -> bool {
        self.topology.is_usable(lane)
    }

    fn data_losses(&self) -> u64 {
        self.site.data_losses.load(Relaxed)
    }

    fn timeout(&self) -> Duration {
        self.site.timeout
    }

    fn replicas(&self) -> u64 {
        self.replicas.load(Relaxed)
    }

    fn run<'a>(
        &'a self,
        lane: usize,
        ops: &'a [Op],
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Vec<Seen>, Failure>> {
        Box::pin(async move {
            let started = Instant::now();
            let request = wire::encode(&self.site.layout, ops, || {
                self.topology.node(lane).map_or(0, |node| node.now())
            });
            let reply = self.eval(lane, &script::LIMIT, &request.keys, &[request.batch], deadline).await?;
            self.durations.observe(started.elapsed().as_secs_f64());
            reply.as_bytes().and_then(|reply| wire::decode(reply, ops)).ok_or(Failure::InDoubt)
        })
    }
}
