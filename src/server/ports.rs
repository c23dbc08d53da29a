//! The listening sockets, all opened before anything else starts.

use std::net::SocketAddr;

use anyhow::Context;

use crate::config::Config;
use crate::listen::Listener;

pub struct Ports {
    /// In the order of [`Config::listen`].
    pub listeners: Vec<Listener>,
    pub admin: Option<Listener>,
    pub bound: Bound,
}

/// The addresses as bound, which differ from those configured where the port was 0.
#[derive(Clone, Debug)]
pub struct Bound {
    pub listen: Vec<SocketAddr>,
    pub admin: Option<SocketAddr>,
}

impl Ports {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let addresses = listen_addresses(config);
        let listeners = addresses.iter().map(|&address| Listener::bind(address, &addresses));
        let listeners = listeners.collect::<anyhow::Result<Vec<_>>>()?;
        let admin = config.admin.as_ref().map(|it| Listener::bind(it.address, &[])).transpose();
        let admin = admin.context("the admin port (move it with `admin`, or set that to `off`)")?;
        let bound = Bound {
            listen: listeners.iter().map(Listener::address).collect::<Result<_, _>>()?,
            admin: admin.as_ref().map(Listener::address).transpose()?,
        };
        Ok(Self { listeners, admin, bound })
    }
}

pub fn listen_addresses(config: &Config) -> Vec<SocketAddr> {
    config.listen.iter().map(|listener| listener.address).collect()
}
