//! Who a request is sent for.
//!
//! NTLM and Negotiate sign in a connection rather than a request, so a server takes whatever comes
//! next on that connection for the same user. A request with such credentials therefore goes
//! through a private pool, which its client's connection keeps and which closes with it.
//!
//! A trusted proxy's connection, or one in HTTP/2, may itself carry many users. It keeps a private
//! pool only between the steps of a handshake, so each of its requests has to sign in.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode, Version};

use super::endpoint_pool::EndpointPool;
use super::error::Error;
use super::servers::Upstream;
use crate::capacity::{Held, STREAMS_PER_ADDRESS, chargeable, files};
use crate::config::Config;
use crate::measure::Transfer;

const CONNECTION_SCHEMES: [&[u8]; 4] = [b"ntlm", b"negotiate", b"nego2", b"kerberos"];
/// Past this many on one client connection, the one that was used longest ago closes.
const MOST_PRIVATE_POOLS: usize = 8;

#[derive(Clone, Copy)]
pub struct Downstream<'a> {
    pub connection: &'a ClientConnection,
    /// The client's address, behind any trusted proxies.
    pub address: IpAddr,
    pub config: &'a Config,
    /// Asked before each attempt, so that no work is started for a client that has gone.
    pub has_left: &'a dyn Fn() -> bool,
    /// What the request's body counts towards.
    pub transfer: Option<&'a Rc<Transfer>>,
}

/// What one client connection owns on the upstream side. Drop it when that connection ends.
pub struct ClientConnection {
    peer: IpAddr,
    private: RefCell<Vec<PrivatePool>>,
}

struct PrivatePool {
    pool: Rc<EndpointPool>,
    address: IpAddr,
    _charge: Option<Held>,
}

impl ClientConnection {
    pub fn new(peer: IpAddr) -> Self {
        Self { peer: peer.to_canonical(), private: RefCell::default() }
    }
}

pub(super) fn signs_in_connection(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|value| {
        let value = value.as_bytes().trim_ascii_start();
        let is_used = |name: &&[u8]| value.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
        CONNECTION_SCHEMES.iter().any(is_used)
    })
}

impl Downstream<'_> {
    /// Counts a socket against the client's share of the files.
    pub(super) fn charge(&self, version: Version) -> Result<Option<Held>, Error> {
        // The listener cannot tell whose streams a trusted proxy carries, so they are limited here.
        let is_relayed_stream = version == Version::HTTP_2 && self.address != self.connection.peer;
        let most = if is_relayed_stream { STREAMS_PER_ADDRESS } else { usize::MAX };
        let client = chargeable(&self.config.clients, self.address);
        client.map(|client| files::charge(client, most).ok_or(Error::AtCapacity)).transpose()
    }

    fn has_one_user(&self, version: Version) -> bool {
        version != Version::HTTP_2 && !self.config.clients.trusts(self.connection.peer)
    }

    /// Takes out the private pool that this request must use, if there is one.
    pub(super) fn take_private(
        &self,
        upstream: &Arc<Upstream>,
        version: Version,
        signs_in: bool,
    ) -> Option<Rc<EndpointPool>> {
        let mut pools = self.connection.private.borrow_mut();
        let is_ours =
            |it: &PrivatePool| Arc::ptr_eq(&it.pool.upstream, upstream) && it.address == self.address;
        let place = pools.iter().position(is_ours)?;
        (signs_in || self.has_one_user(version)).then(|| pools.remove(place).pool)
    }

    /// Keeps a private pool whose server answered with `status`, if a later request may use it.
    pub(super) fn keep_private(&self, pool: Rc<EndpointPool>, version: Version, status: StatusCode) {
        if status != StatusCode::UNAUTHORIZED && !self.has_one_user(version) {
            return;
        }
        let Ok(charge) = self.charge(version) else { return };
        let mut pools = self.connection.private.borrow_mut();
        if pools.len() == MOST_PRIVATE_POOLS {
            pools.remove(0);
        }
        pools.push(PrivatePool { pool, address: self.address, _charge: charge });
    }
}
