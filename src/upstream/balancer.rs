//! Choosing which of an upstream's endpoints gets a request.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::endpoint_pool::{Checkout, EndpointPool};
use super::error::Error;
use super::servers::Upstream;

pub struct Balancer {
    pub upstream: Arc<Upstream>,
    pools: RefCell<Vec<Rc<EndpointPool>>>,
    list_version: Cell<usize>,
    turn: Cell<usize>,
}

impl Balancer {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        Self { upstream, pools: RefCell::default(), list_version: Cell::new(0), turn: Cell::new(0) }
    }

    /// Whether a private pool's server is still healthy, and still one of the upstream's.
    pub fn is_in_service(&self, private: &EndpointPool) -> bool {
        self.follow_endpoint_list();
        let is_listed = self.pools.borrow().iter().any(|it| Arc::ptr_eq(&it.endpoint, &private.endpoint));
        is_listed && private.endpoint.is_healthy()
    }

    /// The least loaded of the healthy endpoints, in turn on a tie. If none is healthy, any will do.
    pub fn choose(&self, excluded: &[Rc<EndpointPool>]) -> Option<Checkout> {
        self.follow_endpoint_list();
        let pools = self.pools.borrow();
        if let ([only], []) = (pools.as_slice(), excluded) {
            return Some(only.clone().checkout(false));
        }
        let mut candidates =
            pools.iter().filter(|pool| !excluded.iter().any(|it| Arc::ptr_eq(&it.endpoint, &pool.endpoint)));
        let rank = |pool: &&Rc<EndpointPool>| (!pool.endpoint.is_healthy(), pool.endpoint.load.load(Relaxed));
        let chosen = candidates.clone().find(|pool| pool.endpoint.claim_trial()).or_else(|| {
            let best = candidates.clone().map(|pool| rank(&pool)).min()?;
            let tied = candidates.clone().filter(|pool| rank(pool) <= best);
            self.turn.update(|turn| turn.wrapping_add(1));
            let place = self.turn.get() % tied.clone().count().max(1);
            // Other workers change the loads meanwhile, so the tie may have dissolved.
            tied.clone().nth(place).or_else(|| candidates.next())
        })?;
        Some(chosen.clone().checkout(true))
    }

    /// Drops the pools to addresses that are gone, and with them their connections, however busy.
    fn follow_endpoint_list(&self) {
        let version = self.upstream.endpoints.version();
        if self.list_version.replace(version) == version {
            return;
        }
        let old = self.pools.take();
        let pools = self.upstream.endpoints.current().into_iter().map(|endpoint| {
            let known = old.iter().find(|pool| Arc::ptr_eq(&pool.endpoint, &endpoint));
            known.cloned().unwrap_or_else(|| EndpointPool::new(self.upstream.clone(), endpoint))
        });
        self.pools.replace(pools.collect());
    }

    pub async fn await_addresses(&self) -> Result<Checkout, Error> {
        self.upstream.start();
        let looked_up = self.upstream.endpoints.looked_up.cancelled();
        let _ = tokio::time::timeout(self.upstream.config.connect_timeout, looked_up).await;
        let unresolved = || Error::Unreachable(io::Error::other("no server's name resolves"));
        self.choose(&[]).ok_or_else(unresolved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use std::net::SocketAddr;
    use std::time::Duration;

    /// A balancer for one named server, and a way to say what ports its name resolves to.
    fn balancer() -> (Balancer, impl Fn(&[u16])) {
        let yaml = "routes: [{path: /, upstream: http://api.test}]";
        let config = Config::parse(yaml, "proxy.yaml".as_ref()).unwrap().config;
        let upstream = Upstream::new(&config.upstreams[0], None).unwrap();
        (Balancer::new(upstream.clone()), move |ports: &[u16]| {
            let addresses = ports.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port)));
            upstream.endpoints.update(&upstream.config.servers[0], &Vec::from_iter(addresses));
        })
    }

    fn next_ports<const N: usize>(balancer: &Balancer) -> [u16; N] {
        [(); N].map(|()| balancer.choose(&[]).unwrap().endpoint.address.tcp().unwrap().port())
    }

    #[test]
    fn traffic_leaves_a_busy_address_that_the_name_no_longer_has() {
        let (balancer, resolve) = balancer();
        resolve(&[1]);
        let busy = balancer.choose(&[]).unwrap();
        resolve(&[1]);
        assert!(Rc::ptr_eq(&busy, &balancer.choose(&[]).unwrap()));
        resolve(&[2]);
        assert_eq!(next_ports(&balancer), [2, 2]);
        assert_eq!(Rc::strong_count(&busy), 1, "its connections close with its last request");
    }

    #[tokio::test(start_paused = true)]
    async fn an_ejected_address_gets_one_trial_after_its_rest() {
        let (balancer, resolve) = balancer();
        resolve(&[1, 2]);
        let ill = balancer.upstream.endpoints.current().remove(0);
        ill.unreachable(&"refused");
        assert_eq!(next_ports(&balancer), [2, 2, 2]);
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(next_ports(&balancer), [1, 2, 2]);
        ill.answered();
        assert!(next_ports::<2>(&balancer).contains(&1));
    }
}
