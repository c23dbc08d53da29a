//! Who is refused most, in memory that a flood of fresh keys cannot grow.
//!
//! Each worker has a fixed table for each limit on each route, so that a flood on one hides nobody on
//! another. A client's fingerprint picks one row of a few entries. A new client in a full row lowers the
//! smallest count by one, and an entry is removed at zero. So heavy clients stay, and a count is never
//! above the truth.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::fingerprint::Fingerprint;

const ROWS: usize = 128;
const ROW_LENGTH: usize = 4;
/// Counts cover the current period and the one before it.
const PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub struct RefusedClient {
    pub limit: Arc<str>,
    pub route: Arc<str>,
    pub client: Fingerprint,
    /// The key in clear, if it is an address or its limit has `reveal_keys`.
    pub key: Option<String>,
    /// The plan that the client is on, if any.
    pub plan: Option<String>,
    /// The limit is in shadow, so these requests were let through.
    pub shadow: bool,
    pub refusals: u64,
}

struct Entry {
    who: RefusedClient,
    /// How many of its refusals date from the period before.
    earlier: u64,
}

struct Table {
    limit: Box<str>,
    route: Box<str>,
    rows: Vec<Vec<Entry>>,
}

struct Tables {
    all: HashTable<Table>,
    period_ends: Instant,
    /// A request from before this may describe its client by a configuration that is gone.
    valid_from: Instant,
}

impl Tables {
    fn age(&mut self, now: Instant) {
        if now < self.period_ends {
            return;
        }
        let all_stale = now >= self.period_ends + PERIOD;
        let period_starts = if all_stale { now } else { self.period_ends };
        self.period_ends = period_starts + PERIOD;
        for row in self.all.iter_mut().flat_map(|table| &mut table.rows) {
            row.retain_mut(|entry| {
                entry.earlier = entry.who.refusals.saturating_sub(entry.earlier);
                entry.who.refusals = entry.earlier;
                entry.earlier > 0 && !all_stale
            });
        }
        self.all.retain(|table| table.rows.iter().any(|row| !row.is_empty()));
    }

    fn row(&mut self, (limit, route): (&str, &str), client: Fingerprint) -> &mut Vec<Entry> {
        let hash = |limit: &str, route: &str| FixedState::default().hash_one((limit, route));
        let is_theirs = |table: &Table| *table.limit == *limit && *table.route == *route;
        let entry = self.all.entry(hash(limit, route), is_theirs, |table| hash(&table.limit, &table.route));
        let table = entry.or_insert_with(|| Table {
            limit: limit.into(),
            route: route.into(),
            rows: std::iter::repeat_with(Vec::new).take(ROWS).collect(),
        });
        &mut table.into_mut().rows[client.bits() as usize % ROWS]
    }
}

/// One worker's tables. Only a caller of [`MostRefused`] ever competes for its lock.
#[derive(Clone)]
pub struct Refusals(Arc<Mutex<Tables>>);

impl Refusals {
    /// Counts the refusal of a request. `describe` is called only for a client that gets a new entry.
    pub fn count(
        &self,
        arrived: Instant,
        limit_and_route: (&str, &str),
        client: Fingerprint,
        describe: impl FnOnce() -> RefusedClient,
    ) {
        let mut tables = self.0.lock();
        tables.age(arrived);
        let valid_from = tables.valid_from;
        let row = tables.row(limit_and_route, client);
        if let Some(entry) = row.iter_mut().find(|entry| entry.who.client == client) {
            entry.who.refusals += 1;
            return;
        }
        if row.len() < ROW_LENGTH {
            if arrived >= valid_from {
                row.push(Entry { who: describe(), earlier: 0 });
            }
        } else if let Some(lightest) = row.iter_mut().min_by_key(|entry| entry.who.refusals) {
            lightest.who.refusals -= 1;
            row.retain(|entry| entry.who.refusals > 0);
        }
    }
}

/// The clients refused most in the last five to ten minutes.
#[derive(Default)]
pub struct MostRefused(Mutex<Vec<Refusals>>);

impl MostRefused {
    /// The tables for one more worker.
    pub fn table(&self) -> Refusals {
        let now = Instant::now();
        let table = Refusals(Arc::new(Mutex::new(Tables {
            all: HashTable::new(),
            period_ends: now + PERIOD,
            valid_from: now,
        })));
        self.0.lock().push(table.clone());
        table
    }

    /// Drops the clients of the limits that `is_outdated` picks by name, so that each is described
    /// anew at its next refusal.
    pub fn forget(&self, is_outdated: impl Fn(&str) -> bool) {
        for tables in self.0.lock().iter() {
            let mut tables = tables.0.lock();
            tables.valid_from = Instant::now();
            tables.all.retain(|table| !is_outdated(&table.limit));
        }
    }

    /// For each limit on each route, at most `count` clients, the most refused first.
    pub fn top(&self, count: usize) -> Vec<Vec<RefusedClient>> {
        self.top_at(Instant::now(), count)
    }

    fn top_at(&self, now: Instant, count: usize) -> Vec<Vec<RefusedClient>> {
        let mut merged = HashMap::<_, HashMap<_, RefusedClient>>::new();
        for tables in self.0.lock().iter() {
            let mut tables = tables.0.lock();
            tables.age(now);
            for table in &tables.all {
                let clients = merged.entry((table.limit.clone(), table.route.clone())).or_default();
                for Entry { who, .. } in table.rows.iter().flatten() {
                    let entry = clients.entry(who.client).and_modify(|known| known.refusals += who.refusals);
                    entry.or_insert_with(|| who.clone());
                }
            }
        }
        let tops = merged.into_values().map(|clients| {
            let mut top = Vec::from_iter(clients.into_values());
            top.sort_unstable_by_key(|who| (Reverse(who.refusals), who.client));
            top.truncate(count);
            top
        });
        tops.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuse(table: &Refusals, now: Instant, key: &str) {
        let client = Fingerprint::of(key);
        table.count(now, ("l", "r"), client, || RefusedClient {
            limit: "l".into(),
            route: "r".into(),
            client,
            key: Some(key.into()),
            plan: None,
            shadow: false,
            refusals: 1,
        });
    }

    #[test]
    fn a_heavy_client_stays_on_top_of_a_flood_of_fresh_keys() {
        let all = MostRefused::default();
        let (workers, now) = ([all.table(), all.table()], Instant::now());
        for n in 0..20_000 {
            refuse(&workers[n % 2], now, &n.to_string());
            if n % 25 == 0 {
                refuse(&workers[n % 2], now, "heavy");
            }
        }
        let top = all.top_at(now, usize::MAX).concat();
        assert!(top.len() <= 2 * ROWS * ROW_LENGTH);
        assert_eq!(top[0].key.as_deref(), Some("heavy"));
        assert!((750..=800).contains(&top[0].refusals), "{:?}", top[0]);
    }

    #[test]
    fn a_request_still_in_flight_does_not_bring_a_forgotten_client_back() {
        let all = MostRefused::default();
        let (table, arrived) = (all.table(), Instant::now());
        refuse(&table, arrived, "a");
        all.forget(|limit| limit == "l");
        refuse(&table, arrived - Duration::from_nanos(1), "a");
        assert_eq!(all.top(1).concat(), []);
    }

    #[test]
    fn old_refusals_are_forgotten() {
        let all = MostRefused::default();
        let (table, start) = (all.table(), Instant::now());
        refuse(&table, start, "a");
        refuse(&table, start + PERIOD, "a");
        let counted = |periods| all.top_at(start + PERIOD * periods, 1).concat().pop();
        let counts = [1, 2, 3].map(|periods| counted(periods).map(|who| who.refusals));
        assert_eq!(counts, [Some(2), Some(1), None]);
    }
}
