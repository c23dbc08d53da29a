//! One worker's connections to one endpoint, in either version of HTTP.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::error::Error;
use super::servers::Upstream;
use super::watchdog::Watchdog;
use super::{http1, http2};
use crate::capacity::Held;
use crate::config::Protocol;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const MOST_IDLE_SWEEPS: u32 = 30;

pub enum Connection {
    Http1(Box<http1::Connection>),
    Http2(Rc<http2::Connection>, Watchdog),
}

impl Connection {
    /// Polls `outcome`, which awaits something from this connection, and keeps bytes moving for it.
    pub fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut outcome: impl FnMut(&mut Context<'_>, &mut Watchdog) -> Poll<T>,
    ) -> Poll<T> {
        match self {
            Self::Http1(connection) => connection.drive(cx, outcome),
            Self::Http2(_, watchdog) => outcome(cx, watchdog),
        }
    }
}

pub struct EndpointPool {
    pub upstream: Arc<Upstream>,
    pub endpoint: Arc<Endpoint>,
    /// The most recently used is taken first, so that spare ones stay idle and get closed.
    #[expect(clippy::vec_box, reason = "a connection is large and moves with every request")]
    idle: RefCell<Vec<Box<http1::Connection>>>,
    multiplexed: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while opening an HTTP/2 connection, which those who wait can then share.
    opening: tokio::sync::Mutex<()>,
    is_swept: Cell<bool>,
}

/// A pool in use by one request, which adds to the endpoint's load if `counted`.
pub struct Checkout {
    pool: Rc<EndpointPool>,
    counted: bool,
    /// Counts the connection against the client's address.
    pub charge: Option<Held>,
}

impl EndpointPool {
    pub fn new(upstream: Arc<Upstream>, endpoint: Arc<Endpoint>) -> Rc<Self> {
        Rc::new(Self {
            upstream,
            endpoint,
            idle: RefCell::default(),
            multiplexed: RefCell::default(),
            opening: tokio::sync::Mutex::default(),
            is_swept: Cell::new(false),
        })
    }

    pub fn checkout(self: Rc<Self>, counted: bool) -> Checkout {
        if counted {
            self.endpoint.load.fetch_add(1, Relaxed);
        }
        Checkout { pool: self, counted, charge: None }
    }

    pub fn timeout(&self) -> Duration {
        self.upstream.config.timeout
    }

    pub fn reuse(&self, protocol: Protocol, keeps_case: bool) -> Option<Connection> {
        match protocol {
            Protocol::Http1 => {
                self.idle.borrow_mut().pop().filter(|it| it.keeps_case == keeps_case).map(Connection::Http1)
            }
            Protocol::Http2 => {
                let multiplexed = self.multiplexed.borrow();
                let connection = multiplexed.iter().find(|it| it.has_room())?.clone();
                Some(Connection::Http2(connection, Watchdog::new(self.timeout())))
            }
        }
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.borrow().is_empty()
    }

    pub fn give_back(&self, mut connection: Box<http1::Connection>) {
        if connection.is_reusable() {
            self.idle.borrow_mut().push(connection);
        }
    }

    pub async fn connect(self: &Rc<Self>, protocol: Protocol, keeps_case: bool) -> Result<Connection, Error> {
        if !self.is_swept.replace(true) {
            tokio::task::spawn_local(sweep(Rc::downgrade(self)));
        }
        let opened = timeout(self.upstream.config.connect_timeout, self.open(protocol, keeps_case)).await;
        opened.unwrap_or_else(|late| Err(io::Error::from(late).into()))
    }

    async fn open(&self, protocol: Protocol, keeps_case: bool) -> Result<Connection, Error> {
        let dial = self.upstream.dialer.dial(&self.endpoint, protocol);
        if protocol == Protocol::Http1 {
            let connection = http1::Connection::open(dial.await?, self.timeout(), keeps_case).await?;
            return Ok(Connection::Http1(connection));
        }
        let _opening = self.opening.lock().await;
        if let Some(connection) = self.reuse(protocol, keeps_case) {
            return Ok(connection);
        }
        let connection = http2::Connection::open(dial.await?).await?;
        self.multiplexed.borrow_mut().push(connection.clone());
        Ok(Connection::Http2(connection, Watchdog::new(self.timeout())))
    }
}

/// Closes connections that the server has closed or that nobody has needed for a while.
async fn sweep(pool: Weak<EndpointPool>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.borrow_mut().retain_mut(|connection| {
            connection.idle_sweeps += 1;
            connection.idle_sweeps <= MOST_IDLE_SWEEPS && connection.is_alive()
        });
        pool.multiplexed.borrow_mut().retain(|connection| {
            let is_idle = connection.streams() == 0;
            connection.idle_sweeps.update(|sweeps| if is_idle { sweeps + 1 } else { 0 });
            connection.idle_sweeps.get() <= MOST_IDLE_SWEEPS && connection.is_open()
        });
    }
}

impl Checkout {
    /// The same server, by connections that no other request has used.
    pub fn into_private(self) -> Self {
        EndpointPool::new(self.upstream.clone(), self.endpoint.clone()).checkout(self.counted)
    }
}

impl Deref for Checkout {
    type Target = Rc<EndpointPool>;

    fn deref(&self) -> &Rc<EndpointPool> {
        &self.pool
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if self.counted {
            self.endpoint.load.fetch_sub(1, Relaxed);
        }
    }
}
