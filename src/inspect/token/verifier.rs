//! Finds a request's token and verifies it, once for all the requests that carry it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use ipnet::IpNet;
use tokio::time::{Instant, sleep};

use super::claims;
use super::issuers::Issuers;
use super::key_ring::KeyRing;
use super::pace::{LONGEST_WAIT, Pace};
use super::recent::Recent;
use crate::admission::{Attributes, Fields, Rejection};
use crate::config::{Attribute, Clients, Issuer};
use crate::jwt::{Fault, Lifetime, Unverified};

const MEMORY_FOR_GOOD: usize = 32 << 20;
/// Apart, so that a flood of bad tokens pushes out no good one.
const MEMORY_FOR_BAD: usize = 1 << 20;

/// The inner error makes a token as if absent. The outer one turns its request away.
type Outcome<T> = Result<Result<T, Fault>, Rejection>;
type Good = (Rc<Fields>, Lifetime);

/// One worker's, so that to recall a token takes no lock.
pub struct Verifier {
    issuers: Arc<Issuers>,
    claim_names: Vec<String>,
    places: Vec<Place>,
    /// The issuers' version when the remembered tokens were checked.
    version: Cell<u64>,
    pace: RefCell<Pace>,
}

/// Where tokens are looked for, and those that were found there.
struct Place {
    from: Attribute,
    good: RefCell<Recent<Good>>,
    bad: RefCell<Recent<Fault>>,
}

impl Verifier {
    pub fn new(issuers: Arc<Issuers>, claim_names: Vec<String>) -> Self {
        let mut places: Vec<Place> = Vec::new();
        for (Issuer { from, .. }, ring) in &issuers.0 {
            ring.start();
            if places.iter().all(|place| place.from != *from) {
                let (good, bad) = (Recent::new(MEMORY_FOR_GOOD).into(), Recent::new(MEMORY_FOR_BAD).into());
                places.push(Place { from: from.clone(), good, bad });
            }
        }
        Self { issuers, claim_names, places, version: Cell::new(0), pace: RefCell::default() }
    }

    /// Two good tokens must agree, since the upstream may read either.
    pub async fn claims(&self, request: &Attributes<'_>, clients: &Clients) -> Outcome<Rc<Fields>> {
        let mut found = Err(Fault::Missing);
        for place in &self.places {
            for value in request.read(&place.from)? {
                let token = without_scheme(&value);
                let checked = match self.recall(place, token) {
                    Some(known) => known,
                    None => {
                        Box::pin(self.learn(place, token, clients.network_of(request.head.address))).await?
                    }
                };
                let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
                found = match (
                    found,
                    checked.and_then(|(claims, lifetime)| lifetime.covers(now).map(|()| claims)),
                ) {
                    (Ok(first), Ok(second)) if first != second => {
                        return Err(Rejection::AmbiguousKey(place.from.clone()));
                    }
                    (Ok(claims), _) => Ok(claims),
                    (Err(_), latest) => latest,
                };
            }
        }
        Ok(found)
    }

    fn recall(&self, place: &Place, token: &[u8]) -> Option<Result<Good, Fault>> {
        let version = self.issuers.version();
        if self.version.replace(version) != version {
            for place in &self.places {
                place.good.borrow_mut().clear();
                place.bad.borrow_mut().clear();
            }
        }
        place.good.borrow_mut().get(token).map(Ok).or_else(|| place.bad.borrow_mut().get(token).map(Err))
    }

    async fn learn(&self, place: &Place, text: &[u8], address: IpNet) -> Outcome<Good> {
        let token = match Unverified::read(text) {
            Ok(token) => token,
            Err(fault) => return Ok(Err(fault)),
        };
        let (version, mut outcome) = (self.issuers.version(), Ok(Err(Fault::Issuer)));
        let is_its = |issuer: &Issuer| {
            issuer.from == place.from && (issuer.name.is_none() || issuer.name == token.issuer)
        };
        let (mut may_be_new_key, mut checks) = (false, 0);
        for (issuer, ring) in self.issuers.0.iter().filter(|(issuer, _)| is_its(issuer)) {
            let latest = self.check(&token, issuer, ring, address, &mut checks).await;
            may_be_new_key |= matches!(latest, Ok(Err(Fault::UnknownKey)));
            if matches!(latest, Ok(Ok(_))) {
                outcome = latest;
                break;
            }
            // One issuer that cannot tell leaves the matter open, whatever the others say.
            outcome = outcome.and(latest);
        }
        match &outcome {
            // The keys changed while it waited, so the one that was used may be gone.
            _ if version != self.issuers.version() => {}
            Ok(Ok(good)) => place.good.borrow_mut().insert(text, good.clone(), good.0.bytes()),
            Ok(Err(fault)) if !may_be_new_key => place.bad.borrow_mut().insert(text, *fault, 0),
            _ => {}
        }
        outcome
    }

    /// `checks` counts the keys that this token has been tried with.
    async fn check(
        &self,
        token: &Unverified<'_>,
        issuer: &Issuer,
        ring: &KeyRing,
        address: IpNet,
        checks: &mut u32,
    ) -> Outcome<Good> {
        let mut keys = ring.keys().await.ok_or(Rejection::NoKeysYet)?;
        if matches!(token.candidates(&keys), Err(Fault::UnknownKey)) {
            ring.refresh().await;
            keys = ring.keys().await.unwrap_or(keys);
        }
        let candidates = match token.candidates(&keys) {
            Ok(candidates) => candidates,
            Err(fault) => return Ok(Err(fault)),
        };
        for key in candidates {
            *checks += 1;
            let booked = self.pace.borrow_mut().book(address, Instant::now());
            let Some(wait) = booked else {
                // Answered at once, a flood would come straight back and keep the worker busy.
                sleep(LONGEST_WAIT).await;
                return Err(Rejection::TooManyBadTokens);
            };
            if !wait.is_zero() {
                sleep(wait).await;
            }
            match token.verify(key, &issuer.audiences) {
                Err(Fault::Signature) => {}
                Err(fault) => return Ok(Err(fault)),
                Ok(verified) => {
                    self.pace.borrow_mut().give_back(address, *checks);
                    return Ok(Ok((
                        claims::pick(&verified.claims, &self.claim_names).into(),
                        verified.lifetime,
                    )));
                }
            }
        }
        Ok(Err(Fault::Signature))
    }
}

/// A header of one's own often has the scheme too.
fn without_scheme(value: &[u8]) -> &[u8] {
    match value.split_at_checked("bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => value,
    }
}
