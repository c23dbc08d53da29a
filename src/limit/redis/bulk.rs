//! Reads many clients' keys for an operator, in calls so short that requests hardly wait behind them.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use futures_util::future::try_join_all;

use super::client::{Redis, SHARDS};
use super::error::{CallError, ListError, StoreError};
use super::node::Node;
use super::script::Script;
use super::wire;
use crate::clock::Micros;
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::Purpose;
use crate::limit::charge::Ticket;
use crate::limit::fleet::store::{Action, Call, Observed, Op, Store};
use crate::limit::rule::{Claim, Rule};

static VALUES: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../../lua/values.lua")));

/// Each keeps a call to about a millisecond of Redis's time.
const KEYS_AT_ONCE: usize = 400;
const SETS_AT_ONCE: usize = 50;

/// A `SCAN` of each server in turn.
pub struct KeyScan {
    servers: Vec<Arc<Node>>,
    cursor: Value,
}

impl Redis {
    pub fn start_scan(&self) -> Result<KeyScan, StoreError> {
        Ok(KeyScan { servers: self.servers().ok_or(StoreError)?, cursor: "0".into() })
    }

    /// Some more of the clients that have a state under `rule`, or `None` at the end. One may come twice.
    pub async fn scan(&self, scan: &mut KeyScan, rule: &Rule) -> Result<Option<Vec<Fingerprint>>, ListError> {
        let Some(server) = scan.servers.last() else { return Ok(None) };
        let connections = server.connections().ok_or(StoreError)?;
        let pattern = self.layout().state_pattern(rule).into();
        let words =
            vec![scan.cursor.clone(), "MATCH".into(), pattern, "COUNT".into(), (KEYS_AT_ONCE as i64).into()];
        let reply = connections.first.command("SCAN", words).await.map_err(|error| match error {
            CallError::Setup(refusal) => ListError::Refused(refusal),
            _ => StoreError.into(),
        })?;
        let [cursor, keys] = <[Value; 2]>::try_from(reply.into_array()).map_err(|_| StoreError)?;
        if cursor.as_u64() == Some(0) {
            scan.servers.pop();
        }
        scan.cursor = cursor;
        let keys = keys.into_array();
        Ok(Some(keys.iter().filter_map(|key| self.layout().client_of(key.as_bytes()?, rule)).collect()))
    }

    /// The state of each of `clients`, in order.
    pub async fn states(
        &self,
        rule: &Arc<Rule>,
        clients: &[Fingerprint],
    ) -> Result<Vec<Observed>, StoreError> {
        if rule.has_set() {
            let look = |shard, some| self.look_with_sets(shard, rule, some);
            return self.by_tag(clients, SETS_AT_ONCE, look).await;
        }
        let key = |client| {
            let mut key = Vec::with_capacity(96);
            self.layout().write_state_key(&mut key, rule, client);
            key.into()
        };
        self.values(clients, key, |value, now| wire::decode_stored(value, rule, now)).await
    }

    /// Only the limit script knows what in a sorted set still counts.
    async fn look_with_sets(
        &self,
        shard: usize,
        rule: &Arc<Rule>,
        clients: Vec<Fingerprint>,
    ) -> Result<Vec<Observed>, StoreError> {
        let look = Action::Take { purpose: Purpose::Look, charge: false };
        let ops =
            clients.iter().map(|&client| Op::one(look, Claim { rule, client, cost: 1 }, Ticket::default()));
        self.run(&Call { thread: 0, shard, id: None, sent: 0, ops: ops.collect() })
            .await
            .map_err(|_| StoreError)
    }

    /// What `decode` makes of the value of each client's `key`, which is empty if there is none, and of the time.
    pub async fn values<T>(
        &self,
        clients: &[Fingerprint],
        key: impl Fn(Fingerprint) -> Bytes,
        decode: impl Fn(&[u8], Micros) -> T,
    ) -> Result<Vec<T>, StoreError> {
        let (key, decode) = (&key, &decode);
        let read = |shard, some: Vec<_>| async move {
            let keys = Vec::from_iter(some.into_iter().map(key));
            let mut values =
                self.eval(shard, &VALUES, &keys, &[]).await.map_err(|_| StoreError)?.into_array();
            let now = values.pop().and_then(|now| now.as_i64()).ok_or(StoreError)?.clamp(0, 1 << 53);
            Ok(values.iter().map(|value| decode(value.as_bytes().unwrap_or_default(), now)).collect())
        };
        self.by_tag(clients, KEYS_AT_ONCE, read).await
    }

    /// Sets each client's key for a while, or deletes it if its value is empty.
    pub async fn set_values(
        &self,
        values: &[(Fingerprint, Bytes, Bytes, Duration)],
    ) -> Result<(), StoreError> {
        let write = |shard| async move {
            let theirs = values.iter().filter(|(client, ..)| self.tag_to_declare(*client) == shard);
            let keys = Vec::from_iter(theirs.clone().map(|(_, key, ..)| key.clone()));
            let words =
                theirs.flat_map(|(.., value, keep)| [value.clone(), keep.as_millis().to_string().into()]);
            let words = Vec::from_iter(words);
            if keys.is_empty() { Ok(()) } else { self.eval(shard, &VALUES, &keys, &words).await.map(drop) }
        };
        try_join_all((0..SHARDS).map(write)).await.map(drop).map_err(|_| StoreError)
    }

    /// Calls `read` for up to `most` clients of one hash tag at a time, and puts its results in the clients' order.
    async fn by_tag<T, Read: Future<Output = Result<Vec<T>, StoreError>>>(
        &self,
        clients: &[Fingerprint],
        most: usize,
        read: impl Fn(usize, Vec<Fingerprint>) -> Read,
    ) -> Result<Vec<T>, StoreError> {
        let mut places = Vec::from_iter(clients.iter().map(|&client| self.tag_to_declare(client)).zip(0..));
        places.sort_unstable();
        let calls = places.chunk_by(|a, b| a.0 == b.0).flat_map(|shard| shard.chunks(most));
        let calls = calls.map(|some| read(some[0].0, some.iter().map(|&(_, at)| clients[at]).collect()));
        let results = try_join_all(Vec::from_iter(calls)).await?.into_iter().flatten();
        let mut placed = Vec::from_iter(places.iter().map(|&(_, at): &(_, usize)| at).zip(results));
        placed.sort_unstable_by_key(|(at, _)| *at);
        let is_whole = placed.len() == clients.len();
        is_whole.then(|| placed.into_iter().map(|(_, result)| result).collect()).ok_or(StoreError)
    }
}
