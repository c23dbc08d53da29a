//! `POST /api/client/list`: a limit's clients, heaviest first.
//!
//! Nobody knows who is heaviest until every client has been read. So the first call starts a listing, which
//! runs by itself and is then kept for a while. Calls with its cursor get its progress, and then its pages.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::gather::{gather, heaviest_first};
use super::query::limit_named;
use super::reply::Problem;
use super::status::{ClientStatus, Row};
use crate::admission::CompiledLimit;
use crate::limit::Limiter;
use crate::replica::{Replica, Snapshot};

const DEFAULT_COUNT: usize = 1000;
const MAX_COUNT: usize = 5000;
/// A call that has waited this long for a listing reports its progress instead.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// A listing takes memory, so few are kept, and none that is no longer asked about.
const MAX_KEPT: usize = 4;
const KEEP_IDLE: Duration = Duration::from_secs(300);

/// `openapi.yaml` describes each field.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    pub limit: String,
    #[serde(default)]
    pub banned: bool,
    #[serde(default)]
    pub assigned: bool,
    pub over: Option<String>,
    pub fingerprint: Option<String>,
    pub cursor: Option<String>,
    pub count: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub clients: Vec<ClientStatus>,
    /// How many clients have been read.
    pub scanned: usize,
    /// How many the listing holds, once it is complete.
    pub total: Option<usize>,
    /// How many of those came on earlier pages.
    pub offset: usize,
    pub next: Option<String>,
}

/// By id. The ids are random, so a cursor from another replica or an earlier process finds nothing.
#[derive(Default)]
pub struct Listings(Rc<RefCell<BTreeMap<u64, Rc<Listing>>>>);

struct Listing {
    /// The configuration that the rows' plans refer to.
    snapshot: Arc<Snapshot>,
    query: ListQuery,
    /// The least share of its budget that a client must have used, in percent.
    over: f64,
    scanned: Cell<usize>,
    rows: OnceCell<Result<Vec<Row>, String>>,
    complete: CancellationToken,
    last_asked: Cell<Instant>,
}

/// Reads `80%` or `80` as 80.
pub fn parse_percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("write a percentage, like 80%")
}

impl Page {
    pub(super) fn whole(clients: Vec<ClientStatus>) -> Self {
        Self { scanned: clients.len(), total: Some(clients.len()), offset: 0, next: None, clients }
    }
}

impl Listings {
    pub async fn page(&self, replica: &Replica, query: ListQuery) -> Result<Page, Problem> {
        let count = query.count.unwrap_or(DEFAULT_COUNT);
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(Problem::invalid(format!("`count` is from 1 to {MAX_COUNT}")));
        }
        let (id, offset) = match &query.cursor {
            Some(cursor) => {
                parse_cursor(cursor).ok_or(Problem::invalid("`cursor` must be a page's `next`"))?
            }
            None => (self.start(replica, query)?, 0),
        };
        let listing = self.0.borrow().get(&id).cloned().ok_or(Problem::ListingGone)?;
        listing.last_asked.set(Instant::now());
        let _ = timeout(REPORT_AFTER, listing.complete.cancelled()).await;

        let rows =
            listing.rows.get().map(|rows| rows.as_ref().map_err(|why| Problem::NotListed(why.clone())));
        let rows = rows.transpose()?;
        let limit = limit_named(&listing.snapshot.rulebook, &listing.query.limit)?;
        let on_page = rows.and_then(|rows| rows.get(offset..)).unwrap_or_default().iter().take(count);
        let clients = Vec::from_iter(on_page.map(|row| row.status(&replica.limiter, limit)));
        let (total, end) = (rows.map(Vec::len), offset + clients.len());
        let next = total.is_none_or(|total| end < total).then(|| format!("{id:x}.{end}"));
        if next.is_none() {
            self.0.borrow_mut().remove(&id);
        }
        Ok(Page { clients, scanned: listing.scanned.get(), total, offset, next })
    }

    fn start(&self, replica: &Replica, query: ListQuery) -> Result<u64, Problem> {
        let snapshot = replica.snapshot();
        limit_named(&snapshot.rulebook, &query.limit)?;
        let over = query.over.as_deref().map_or(Ok(0.0), parse_percentage);
        let over = over.map_err(|why| Problem::invalid(format!("`over`: {why}")))?;
        let (scanned, rows, complete) = Default::default();
        let last_asked = Instant::now().into();
        let listing = Rc::new(Listing { snapshot, query, over, scanned, rows, complete, last_asked });

        let (id, mut kept) = (fastrand::u64(..), self.0.borrow_mut());
        let idlest = kept.iter().min_by_key(|(_, listing)| listing.last_asked.get()).map(|(id, _)| *id);
        if let Some(idlest) = idlest.filter(|_| kept.len() >= MAX_KEPT) {
            kept.remove(&idlest);
        }
        spawn_local(run(Rc::downgrade(&listing), listing.snapshot.clone(), replica.limiter.clone()));
        kept.insert(id, listing);
        let kept = self.0.clone();
        spawn_local(async move {
            let idle_for = || kept.borrow().get(&id).map(|listing| listing.last_asked.get().elapsed());
            while let Some(rest) = idle_for().and_then(|idle| KEEP_IDLE.checked_sub(idle)) {
                sleep(rest).await;
            }
            kept.borrow_mut().remove(&id);
        });
        Ok(id)
    }
}

fn parse_cursor(cursor: &str) -> Option<(u64, usize)> {
    let (id, offset) = cursor.split_once('.')?;
    Some((u64::from_str_radix(id, 16).ok()?, offset.parse::<u32>().ok()? as usize))
}

/// Stops early if the listing is dropped.
async fn run(listing: Weak<Listing>, snapshot: Arc<Snapshot>, limiter: Limiter) -> Option<()> {
    let limit = snapshot.rulebook.limit(&listing.upgrade()?.query.limit)?;
    let mut found = Vec::new();
    let gathered = gather(&limiter, limit, |batch| {
        let Some(listing) = listing.upgrade() else { return false };
        listing.scanned.update(|scanned| scanned + batch.len());
        found.extend(batch.into_iter().filter(|(row, _)| listing.wants(limit, row)));
        true
    });
    let rows = match gathered.await {
        // Sorting a million takes too long for a thread that also accepts connections.
        Ok(()) => spawn_blocking(|| heaviest_first(found)).await.map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let listing = listing.upgrade()?;
    listing.rows.set(rows).ok()?;
    listing.complete.cancel();
    Some(())
}

impl Listing {
    fn wants(&self, limit: &CompiledLimit, row: &Row) -> bool {
        let ListQuery { banned, assigned, fingerprint, .. } = &self.query;
        let budget = limit.plans[row.client.plan].rule.capacity();
        row.is_known()
            && (!banned || row.standing.ban_ends.is_some())
            && (!assigned || row.assignment.is_some())
            && row.standing.used as f64 * 100.0 >= self.over * budget as f64
            && fingerprint
                .as_ref()
                .is_none_or(|start| row.client.fingerprint.hex().starts_with(start.as_bytes()))
    }
}
