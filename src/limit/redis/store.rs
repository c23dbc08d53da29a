//! The limiter's steps, run on Redis.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::client::{Redis, SHARDS};
use super::wire::Request;
use super::{layout, script, wire};
use crate::boxed::boxed;
use crate::fingerprint::Fingerprint;
use crate::limit::fleet::store::{Call, CallId, Failure, Observed, Op, Store};

impl Store for Redis {
    fn shards(&self) -> usize {
        SHARDS
    }

    fn shard_of(&self, client: Fingerprint) -> usize {
        self.shard_of_tag(layout::tag_of(client))
    }

    fn is_up(&self, shard: usize) -> bool {
        self.is_up(shard)
    }

    fn timeout(&self) -> Duration {
        self.timeout()
    }

    fn replicas(&self) -> u64 {
        self.replicas()
    }

    fn data_losses(&self) -> u64 {
        self.data_losses()
    }

    fn run<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Vec<Observed>, Failure>> {
        boxed(|| async move {
            let started = Instant::now();
            let observed = self.send(call, &call.ops).await?;
            self.durations.observe(started.elapsed().as_secs_f64());
            observed.ok_or(Failure::NotReady)
        })
    }

    fn recover<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Option<Vec<Observed>>, Failure>> {
        Box::pin(self.send(call, &[]))
    }
}

impl Redis {
    /// Sends `ops` under the call's number, and reads the reply as the call's.
    async fn send(&self, call: &Call, ops: &[Op]) -> Result<Option<Vec<Observed>>, Failure> {
        let tags = || ops.iter().flat_map(|op| &op.claims).map(|claim| layout::tag_of(claim.client));
        let reply_key = |id: CallId| {
            self.layout().reply_key(call.shard, self.replica_id().0, call.thread, id.reply_place)
        };
        let number = call.id.map(|id| (id.number, reply_key(id)));
        // A call without a number is one that went apart, so it goes where its own keys are.
        let shard = tags().next().filter(|_| number.is_none()).unwrap_or(call.shard);
        let shown_key = number.as_ref().filter(|_| self.is_cluster() && tags().any(|tag| tag != shard));
        let shown_key = shown_key.map(|(_, reply_key)| Bytes::from(reply_key.clone()));
        let Request { mut keys, batch } =
            wire::encode(self.layout(), number, ops, call.sent, || self.now(shard));
        let reply = match shown_key {
            None => self.eval_on(call.thread, shard, &script::LIMIT, &keys, &[batch]).await,
            // A Cluster refuses declared keys that cross slots, but lets a script use any that are on its server.
            Some(shown_key) => {
                keys.push(batch);
                let reply = self.eval_on(call.thread, shard, &script::LIMIT, &[shown_key], &keys).await;
                if matches!(reply, Err(Failure::KeysApart)) {
                    self.keep_tags_apart();
                }
                reply
            }
        };
        wire::decode(reply?.as_bytes().unwrap_or_default(), call.id.map_or(0, |id| id.number), &call.ops)
    }
}
