//! Who is refused most, in memory that a flood of fresh keys cannot grow.
//!
//! Each worker has a fixed table, and a client's fingerprint picks one row of a few entries. A new
//! client in a full row lowers the smallest count by one, and an entry is removed at zero. So heavy
//! clients stay, and a count is never above the truth.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::fingerprint::Fingerprint;

const ROWS: usize = 256;
const ROW_LENGTH: usize = 4;
/// Counts cover the current period and the one before it.
const PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub struct RefusedClient {
    pub limit: Arc<str>,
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
    rows: Vec<Vec<Entry>>,
    period_ends: Instant,
    /// A request from before this may describe its client by a configuration that is gone.
    valid_from: Instant,
}

impl Table {
    fn age(&mut self, now: Instant) {
        if now < self.period_ends {
            return;
        }
        let all_stale = now >= self.period_ends + PERIOD;
        let period_starts = if all_stale { now } else { self.period_ends };
        self.period_ends = period_starts + PERIOD;
        for row in &mut self.rows {
            row.retain_mut(|entry| {
                entry.earlier = entry.who.refusals.saturating_sub(entry.earlier);
                entry.who.refusals = entry.earlier;
                entry.earlier > 0 && !all_stale
            });
        }
    }
}

/// One worker's table. Only a caller of [`MostRefused`] ever competes for its lock.
#[derive(Clone)]
pub struct Refusals(Arc<Mutex<Table>>);

impl Refusals {
    /// Counts the refusal of a request. `describe` is called only for a client that gets a new entry.
    pub fn count(
        &self,
        arrived: Instant,
        limit: &str,
        client: Fingerprint,
        describe: impl FnOnce() -> RefusedClient,
    ) {
        let mut table = self.0.lock();
        table.age(arrived);
        let Table { rows, valid_from, .. } = &mut *table;
        let row = &mut rows[client.bits() as usize % ROWS];
        let is_theirs = |entry: &&mut Entry| entry.who.client == client && *entry.who.limit == *limit;
        if let Some(entry) = row.iter_mut().find(is_theirs) {
            entry.who.refusals += 1;
            return;
        }
        if row.len() < ROW_LENGTH {
            if arrived >= *valid_from {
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
    /// A table for one more worker.
    pub fn table(&self) -> Refusals {
        let now = Instant::now();
        let table = Refusals(Arc::new(Mutex::new(Table {
            rows: std::iter::repeat_with(Vec::new).take(ROWS).collect(),
            period_ends: now + PERIOD,
            valid_from: now,
        })));
        self.0.lock().push(table.clone());
        table
    }

    /// Drops the clients of the limits that `is_outdated` picks by name, so that each is described
    /// anew at its next refusal.
    pub fn forget(&self, is_outdated: impl Fn(&str) -> bool) {
        for table in self.0.lock().iter() {
            let mut table = table.0.lock();
            table.valid_from = Instant::now();
            for row in &mut table.rows {
                row.retain(|entry| !is_outdated(&entry.who.limit));
            }
        }
    }

    /// At most `count` clients, the most refused first.
    pub fn top(&self, count: usize) -> Vec<RefusedClient> {
        self.top_at(Instant::now(), count)
    }

    fn top_at(&self, now: Instant, count: usize) -> Vec<RefusedClient> {
        let mut merged = HashMap::<_, RefusedClient>::new();
        for table in self.0.lock().iter() {
            let mut table = table.0.lock();
            table.age(now);
            for Entry { who, .. } in table.rows.iter().flatten() {
                merged
                    .entry((who.limit.clone(), who.client))
                    .and_modify(|known| known.refusals += who.refusals)
                    .or_insert_with(|| who.clone());
            }
        }
        let mut top: Vec<_> = merged.into_values().collect();
        top.sort_unstable_by_key(|who| (Reverse(who.refusals), who.client));
        top.truncate(count);
        top
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuse(table: &Refusals, now: Instant, key: &str) {
        let client = Fingerprint::of(key);
        table.count(now, "l", client, || RefusedClient {
            limit: "l".into(),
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
        let top = all.top_at(now, usize::MAX);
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
        assert_eq!(all.top(1), []);
    }

    #[test]
    fn old_refusals_are_forgotten() {
        let all = MostRefused::default();
        let (table, start) = (all.table(), Instant::now());
        refuse(&table, start, "a");
        refuse(&table, start + PERIOD, "a");
        let counted = |periods| all.top_at(start + PERIOD * periods, 1).pop();
        let counts = [1, 2, 3].map(|periods| counted(periods).map(|who| who.refusals));
        assert_eq!(counts, [Some(2), Some(1), None]);
    }
}
