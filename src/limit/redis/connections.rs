//! The connections to one server: the one that passed the probe, and one for each further thread.
//!
//! A thread opens its own when it first needs it, so that its calls are written and read where they are
//! made. Until then, or if the server takes no more, it uses the first.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use fred::types::config::Server;

use super::connection::Connection;
use super::endpoint::Endpoint;
use crate::limit::fleet::store::MAX_THREADS;

pub struct Connections {
    pub first: Arc<Connection>,
    others: [ArcSwapOption<Connection>; MAX_THREADS],
    /// A bit for each thread that has its own, is opening it, or has failed to.
    tried: AtomicU64,
}

impl Connections {
    pub fn new(first: Connection) -> Self {
        Self { first: Arc::new(first), others: [const { ArcSwapOption::const_empty() }; _], tried: 1.into() }
    }

    /// Must be called on that thread.
    pub fn of(self: &Arc<Self>, thread: usize, endpoint: &Arc<Endpoint>, server: &Server) -> Arc<Connection> {
        match self.others[thread].load_full() {
            Some(own) if own.failure().is_none() => return own,
            // It ended while no call was out, which says nothing about the server.
            Some(_) => self.others[thread].store(None),
            None if thread > 0 && self.tried.fetch_or(1 << thread, Relaxed) >> thread & 1 == 0 => {}
            None => return self.first.clone(),
        }
        let (connections, endpoint, server) = (self.clone(), endpoint.clone(), server.clone());
        tokio::spawn(async move {
            connections.others[thread].store(endpoint.connect(&server).await.ok().map(Arc::new));
        });
        self.first.clone()
    }

    /// Keeps idle connections from being dropped on the way, and ends those that have been.
    pub fn keep_alive(&self) {
        for connection in self.others.iter().filter_map(ArcSwapOption::load_full) {
            drop(connection.command("TIME", Vec::new()));
        }
    }
}
