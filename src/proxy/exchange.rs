//! What the layers hand each other: an [`Exchange`] on the way in, an [`Answer`] on the way out.

use std::cell::OnceCell;
use std::mem;
use std::net::IpAddr;
use std::rc::Rc;

use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;

use super::record::Record;
use super::reply::{Audience, Reply};
use super::screen::Seen;
use super::worker::View;
use super::{Accounts, Body, Rejection};
use crate::listen::Peer;
use crate::telemetry::Outcome;
use crate::upstream::ClientConnection;

/// What is the same for every request on a connection.
pub struct Connection {
    pub peer: IpAddr,
    pub tls: bool,
    pub upstream: ClientConnection,
    peer_text: OnceCell<HeaderValue>,
}

impl Connection {
    pub fn new(peer: Peer) -> Self {
        Self {
            peer: peer.address.to_canonical(),
            tls: peer.tls,
            upstream: ClientConnection::new(peer.address),
            peer_text: OnceCell::new(),
        }
    }

    pub fn peer_text(&self) -> &HeaderValue {
        let format = || HeaderValue::try_from(self.peer.to_string());
        self.peer_text.get_or_init(|| format().expect("an address is a valid header value"))
    }
}

/// A request and what is known of it so far. It travels boxed, so each layer's future holds a
/// pointer to it and not a copy.
pub struct Exchange {
    pub request: Request<Incoming>,
    pub connection: Rc<Connection>,
    pub record: Record,
    pub seen: Seen,
    pub audience: Audience,
    /// The client's, behind any trusted proxies.
    pub address: IpAddr,
    /// Set by `route`.
    pub route: usize,
    /// Set by `identify`.
    pub accounts: Accounts,
    /// Set by `limit`: an `on_limit` upstream that takes the place of the route's target.
    pub diverted_to: Option<usize>,
}

/// Boxed for the same reason.
pub struct Answer {
    pub response: Response<Body>,
    pub record: Record,
}

impl Exchange {
    pub fn new(request: Request<Incoming>, connection: Rc<Connection>, view: Rc<View>) -> Box<Self> {
        Box::new(Self {
            request,
            address: connection.peer,
            connection,
            record: Record::new(view),
            seen: Seen::default(),
            audience: Audience::default(),
            route: 0,
            accounts: Accounts::new(),
            diverted_to: None,
        })
    }

    pub fn view(&self) -> Rc<View> {
        self.record.view.clone()
    }

    /// Turns the request away with `reply`, unless it is a preflight, which a browser would not
    /// let its page read.
    pub fn turn_away(
        mut self: Box<Self>,
        reply: impl FnOnce(Reply) -> Reply,
        outcome: Outcome,
    ) -> Box<Answer> {
        let reply = match self.audience.preflight(&self.request) {
            Some(approval) => approval,
            // The request's header map has room already, and hyper uses it again for the next.
            None => reply(Reply::reusing(mem::take(self.request.headers_mut()))),
        };
        Answer::own(reply, &self.audience, outcome, self.record)
    }

    pub fn reject(mut self: Box<Self>, why: &Rejection) -> Box<Answer> {
        self.record.failed(why);
        self.turn_away(|reply| reply.rejection(why), Outcome::Error)
    }
}

impl Answer {
    pub fn own(reply: Reply, audience: &Audience, outcome: Outcome, mut record: Record) -> Box<Self> {
        record.ends(reply.status(), outcome);
        let response = audience.address(reply).map(Body::from);
        Box::new(Self { response, record })
    }
}
