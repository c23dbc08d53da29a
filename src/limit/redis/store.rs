//! The limiter's steps, run on Redis.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::client::{Redis, SHARDS};
use super::{error, layout, script, wire};
use crate::fingerprint::Fingerprint;
use crate::limit::shared::{Failure, Op, Seen, Store};

impl Store for Redis {
    fn lanes(&self) -> usize {
        SHARDS
    }

    fn lane_of(&self, client: Fingerprint) -> usize {
        self.shard_of_tag(layout::tag_of(client))
    }

    fn is_up(&self, lane: usize) -> bool {
        self.is_up(lane)
    }

    fn data_losses(&self) -> u64 {
        self.data_losses()
    }

    fn timeout(&self) -> Duration {
        self.timeout()
    }

    fn replicas(&self) -> u64 {
        self.replicas()
    }

    fn run<'a>(
        &'a self,
        lane: usize,
        ops: &'a [Op],
        _deadline: Instant,
    ) -> BoxFuture<'a, Result<Vec<Seen>, Failure>> {
        Box::pin(async move {
            let started = Instant::now();
            let request = wire::encode(self.layout(), ops, || self.now(lane));
            let reply = self.eval(lane, &script::LIMIT, &request.keys, &[request.batch]).await;
            let reply = reply.map_err(|failure| match failure {
                error::Failure::Away | error::Failure::NotReady => Failure::NotRun,
                error::Failure::InDoubt => Failure::InDoubt,
                error::Failure::KeysApart => Failure::KeysApart,
            })?;
            self.durations.observe(started.elapsed().as_secs_f64());
            reply.as_bytes().and_then(|reply| wire::decode(reply, ops)).ok_or(Failure::InDoubt)
        })
    }
}
