//! One worker's connections to one endpoint.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::link::Link;
use super::watchdog::Watchdog;
use super::{Error, Upstream, http1, http2};
use crate::capacity::Held;
use crate::config::Protocol;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const MOST_IDLE_SWEEPS: u32 = 30;

pub struct Lane {
    pub upstream: Arc<Upstream>,
    pub endpoint: Arc<Endpoint>,
    /// The last used comes first off the end, so that a surplus ages out.
    #[expect(clippy::vec_box, reason = "a connection is large and moves with every request")]
    idle: RefCell<Vec<Box<http1::Connection>>>,
    shared: RefCell<Vec<Rc<http2::Connection>>>,
    /// Held while opening an HTTP/2 connection, which those who wait can then share.
    opening: tokio::sync::Mutex<()>,
    is_swept: Cell<bool>,
}

/// A lane in use by one request, which adds to the endpoint's load if `counted`.
pub struct Lease {
    lane: Rc<Lane>,
    counted: bool,
    /// Counts the connection against the client's address.
    pub charge: Option<Held>,
}

impl Lane {
    pub fn new(upstream: Arc<Upstream>, endpoint: Arc<Endpoint>) -> Rc<Self> {
        Rc::new(Self {
            upstream,
            endpoint,
            idle: RefCell::default(),
            shared: RefCell::default(),
            opening: tokio::sync::Mutex::default(),
            is_swept: Cell::new(false),
        })
    }

    pub fn lease(self: Rc<Self>, counted: bool) -> Lease {
        if counted {
            self.endpoint.load.fetch_add(1, Relaxed);
        }
        Lease { lane: self, counted, charge: None }
    }

    pub fn timeout(&self) -> Duration {
        self.upstream.config.timeout
    }

    pub fn reuse(&self, protocol: Protocol, keeps_case: bool) -> Option<Link> {
        match protocol {
            Protocol::Http1 => {
                self.idle.borrow_mut().pop().filter(|it| it.keeps_case == keeps_case).map(Link::Http1)
            }
            Protocol::Http2 => {
                let shared = self.shared.borrow();
                let connection = shared.iter().find(|it| it.has_room())?.clone();
                Some(Link::Http2(connection, Watchdog::new(self.timeout())))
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

    pub async fn connect(self: &Rc<Self>, protocol: Protocol, keeps_case: bool) -> Result<Link, Error> {
        if !self.is_swept.replace(true) {
            tokio::task::spawn_local(sweep(Rc::downgrade(self)));
        }
        let opened = timeout(self.upstream.config.connect_timeout, self.open(protocol, keeps_case)).await;
        opened.unwrap_or_else(|late| Err(io::Error::from(late).into()))
    }

    async fn open(&self, protocol: Protocol, keeps_case: bool) -> Result<Link, Error> {
        let dial = self.upstream.dialer.dial(&self.endpoint, protocol);
        if protocol == Protocol::Http1 {
            let connection = http1::Connection::open(dial.await?, self.timeout(), keeps_case).await?;
            return Ok(Link::Http1(connection));
        }
        let _opening = self.opening.lock().await;
        if let Some(link) = self.reuse(protocol, keeps_case) {
            return Ok(link);
        }
        let connection = http2::Connection::open(dial.await?).await?;
        self.shared.borrow_mut().push(connection.clone());
        Ok(Link::Http2(connection, Watchdog::new(self.timeout())))
    }
}

/// Closes connections that the server has closed or that nobody has needed for a while.
async fn sweep(lane: Weak<Lane>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(lane) = lane.upgrade() else { return };
        lane.idle.borrow_mut().retain_mut(|connection| {
            connection.idle_sweeps += 1;
            connection.idle_sweeps <= MOST_IDLE_SWEEPS && connection.is_alive()
        });
        lane.shared.borrow_mut().retain(|connection| {
            let is_idle = connection.streams() == 0;
            connection.idle_sweeps.update(|sweeps| if is_idle { sweeps + 1 } else { 0 });
            connection.idle_sweeps.get() <= MOST_IDLE_SWEEPS && connection.is_open()
        });
    }
}

impl Lease {
    /// The same server, by connections that no other request has used.
    pub fn into_private(self) -> Self {
        Lane::new(self.upstream.clone(), self.endpoint.clone()).lease(self.counted)
    }
}

impl Deref for Lease {
    type Target = Rc<Lane>;

    fn deref(&self) -> &Rc<Lane> {
        &self.lane
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.counted {
            self.endpoint.load.fetch_sub(1, Relaxed);
        }
    }
}
