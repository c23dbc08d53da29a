//! What a worker needs of one configuration in order to decide.

use std::cell::OnceCell;
use std::net::IpAddr;

use bytes::Bytes;

use crate::admission::HeaderFilter;
use crate::replica::Snapshot;
use crate::view::WayIn;

pub const UNTRUSTED: &str = "only this machine and trusted_proxies may ask";

pub type View = crate::view::View<Deciding>;

pub struct Deciding {
    pub header_filter: HeaderFilter,
    /// Each limit's name, made on first use, in a form that an answer can hold without a copy.
    names: Vec<OnceCell<Bytes>>,
}

impl WayIn for Deciding {
    fn new(snapshot: &Snapshot, _: Option<&Self>) -> Self {
        let names = vec![OnceCell::new(); snapshot.config().limits.len()];
        Self { header_filter: HeaderFilter::for_questions(snapshot.config()), names }
    }
}

impl View {
    /// Whoever may ask can name any client, and so spend any budget.
    pub fn may_ask(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.rulebook.config().clients.trusts(address)
    }

    pub fn limit_name(&self, limit: usize) -> Bytes {
        self.way_in.names[limit]
            .get_or_init(|| self.rulebook.limits()[limit].config.name.clone().into())
            .clone()
    }
}
