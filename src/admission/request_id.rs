//! The id by which one request is found in our log, the upstream's and the client's report.

use std::cell::{Cell, OnceCell};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use http::HeaderMap;
use smallvec::SmallVec;

use crate::config::Clients;
use crate::fingerprint::Fingerprint;

const LONGEST_RELAYED: usize = 200;

type Id = SmallVec<[u8; 32]>;

/// A trusted proxy's `X-Request-Id`, or else a new one. Nothing is done until it is asked for.
pub struct RequestId<'a> {
    headers: &'a HeaderMap,
    peer: IpAddr,
    clients: &'a Clients,
    id: OnceCell<Id>,
}

impl<'a> RequestId<'a> {
    pub fn new(headers: &'a HeaderMap, peer: IpAddr, clients: &'a Clients) -> Self {
        Self { headers, peer, clients, id: OnceCell::new() }
    }

    pub fn get(&self) -> &[u8] {
        let trusted = || self.clients.trusts(self.peer).then(|| relayed(self.headers)).flatten();
        self.id.get_or_init(|| trusted().unwrap_or_else(generate))
    }
}

/// The id that came with the request, if it is one word of a sane length.
fn relayed(headers: &HeaderMap) -> Option<Id> {
    let id = headers.get("x-request-id")?;
    let is_usable =
        (1..=LONGEST_RELAYED).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
    is_usable.then(|| id.as_bytes().into())
}

/// 32 hex digits. They are a keyed hash of a count, so one id does not tell a client the next.
fn generate() -> Id {
    thread_local! {
        static KEY: RandomState = RandomState::new();
        static COUNT: Cell<u64> = const { Cell::new(0) };
    }
    let next = || u128::from(KEY.with(|key| key.hash_one(COUNT.replace(COUNT.get() + 1))));
    Fingerprint::from_bits(next() << 64 | next()).hex().into()
}
