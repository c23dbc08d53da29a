//! The id by which one request is found in our log, the upstream's and the client's report.

use std::cell::{Cell, OnceCell};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use http::{HeaderMap, HeaderValue};

use crate::config::Clients;

const LONGEST_RELAYED: usize = 200;

/// A trusted proxy's `X-Request-Id`, or else a new one. Nothing is done until it is asked for.
pub struct RequestId<'a> {
    headers: &'a HeaderMap,
    peer: IpAddr,
    clients: &'a Clients,
    id: OnceCell<HeaderValue>,
}

impl<'a> RequestId<'a> {
    pub fn new(headers: &'a HeaderMap, peer: IpAddr, clients: &'a Clients) -> Self {
        Self { headers, peer, clients, id: OnceCell::new() }
    }

    pub fn get(&self) -> &[u8] {
        let trusted = || self.clients.trusts(self.peer).then(|| relayed(self.headers)).flatten();
        self.id.get_or_init(|| trusted().unwrap_or_else(generate)).as_bytes()
    }
}

/// The id that came with the request, if it is one word of a sane length.
fn relayed(headers: &HeaderMap) -> Option<HeaderValue> {
    let id = headers.get("x-request-id")?;
    let is_usable =
        (1..=LONGEST_RELAYED).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
    is_usable.then(|| id.clone())
}

/// 32 hex digits. They are a keyed hash of a count, so one id does not tell a client the next.
fn generate() -> HeaderValue {
    thread_local! {
        static KEY: RandomState = RandomState::new();
        static COUNT: Cell<u64> = const { Cell::new(0) };
    }
    let next = || u128::from(KEY.with(|key| key.hash_one(COUNT.replace(COUNT.get() + 1))));
    let bits = next() << 64 | next();
    let digits: [u8; 32] = std::array::from_fn(|at| b"0123456789abcdef"[(bits >> (4 * at)) as usize & 15]);
    HeaderValue::from_bytes(&digits).expect("hex digits are a valid header value")
}
