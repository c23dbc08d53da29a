//! The listening sockets, all opened before anything else starts.

use std::net::SocketAddr;

use anyhow::Context;

use super::restart::PassedSocket;
use crate::config::Config;
use crate::listen::Listener;

pub struct Ports {
    /// In the order of [`Config::listen`].
    pub listeners: Vec<Listener>,
    pub admin: Option<Listener>,
    pub bound: Bound,
    /// A duplicate of each socket, to hand to a successor.
    pub to_pass: Vec<PassedSocket>,
}

/// The addresses as bound, which differ from those configured where the port was 0.
#[derive(Clone, Debug)]
pub struct Bound {
    pub listen: Vec<SocketAddr>,
    pub admin: Option<SocketAddr>,
}

impl Ports {
    /// Uses an `inherited` socket where there is one for the address, and closes those left over.
    pub fn open(config: &Config, mut inherited: Vec<PassedSocket>) -> anyhow::Result<Self> {
        let addresses = listen_addresses(config);
        let named = Vec::from_iter(addresses.iter().chain(config.admin.as_ref().map(|it| &it.address)));
        let mut open = |address: SocketAddr, is_admin, siblings: &[SocketAddr]| {
            // Port 0 keeps the port that it was given, unless the file now names that one.
            let fits = |passed: &PassedSocket| match passed.socket.local_addr() {
                Ok(bound) if address.port() == 0 => {
                    bound.ip() == address.ip() && passed.is_admin == is_admin && !named.contains(&&bound)
                }
                bound => bound.is_ok_and(|bound| bound == address),
            };
            match inherited.iter().position(fits) {
                Some(at) => Ok(Listener::adopt(inherited.remove(at).socket)?),
                None => Listener::bind(address, siblings),
            }
        };
        let listeners = addresses.iter().map(|&address| open(address, false, &addresses));
        let listeners = listeners.collect::<anyhow::Result<Vec<_>>>()?;
        let admin = config.admin.as_ref().map(|it| open(it.address, true, &[])).transpose();
        let admin = admin.context("the admin port (move it with `admin`, or set that to `off`)")?;
        let bound = Bound {
            listen: listeners.iter().map(Listener::address).collect::<Result<_, _>>()?,
            admin: admin.as_ref().map(Listener::address).transpose()?,
        };
        let all = listeners.iter().map(|it| (it, false)).chain(admin.iter().map(|it| (it, true)));
        let to_pass =
            all.map(|(it, is_admin)| it.duplicate().map(|socket| PassedSocket { socket, is_admin }));
        let to_pass = to_pass.collect::<Result<_, _>>()?;
        Ok(Self { listeners, admin, bound, to_pass })
    }
}

pub fn listen_addresses(config: &Config) -> Vec<SocketAddr> {
    config.listen.iter().map(|listener| listener.address).collect()
}
