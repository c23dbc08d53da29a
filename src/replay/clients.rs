//! Figures for each client of one limit, in bounded memory however many clients there are.
//!
//! A table that simply forgot clients would count them again when they came back. So a full table
//! keeps a sample, chosen by fingerprint, in which a client stays for good. Counts and percentiles
//! come from the sample. Of the other clients it keeps the heaviest, for the peak and the top list.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::report::{ClientRates, RefusedClient};
use crate::clock::Micros;
use crate::fingerprint::Fingerprint;

/// How much each client sent in its busiest window, admitted or not.
pub struct Demand {
    window: Micros,
    capacity: usize,
    clients: Table<Usage>,
    peak: u64,
}

#[derive(Default)]
struct Usage {
    window_end: Micros,
    in_window: u64,
    peak: u64,
}

impl Demand {
    pub fn new(window: Micros, capacity: usize) -> Self {
        Self { window, capacity, clients: Table::default(), peak: 0 }
    }

    pub fn add(&mut self, client: Fingerprint, cost: u64, now: Micros) {
        let weight = |usage: &Usage| if usage.window_end > now { usage.in_window } else { 0 };
        let usage = self.clients.entry(client, self.capacity, weight).or_default();
        if usage.window_end <= now {
            (usage.window_end, usage.in_window) = (now + self.window, 0);
        }
        usage.in_window = usage.in_window.saturating_add(cost);
        usage.peak = usage.peak.max(usage.in_window);
        self.peak = self.peak.max(usage.peak);
    }

    pub fn into_rates(self) -> Option<ClientRates> {
        let mut peaks: Vec<_> = self.clients.sample.values().map(|usage| usage.peak).collect();
        peaks.sort_unstable();
        let percentile =
            |percent: usize| peaks.get((peaks.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        Some(ClientRates {
            window_seconds: crate::clock::duration(self.window).as_secs_f64(),
            clients: self.clients.count(),
            p50: percentile(50)?,
            p99: percentile(99)?,
            peak: self.peak,
            approximate: self.clients.halvings > 0,
        })
    }
}

/// Who was refused, and how often.
#[derive(Default)]
pub struct Refusals(Table<RefusedClient>);

impl Refusals {
    pub fn add(&mut self, client: Fingerprint, capacity: usize, describe: impl FnOnce() -> RefusedClient) {
        self.0.entry(client, capacity, |client| client.refused).or_insert_with(describe).refused += 1;
    }

    pub fn is_approximate(&self) -> bool {
        self.0.halvings > 0
    }

    pub fn client_count(&self) -> u64 {
        self.0.count()
    }

    pub fn most(self, count: usize) -> Vec<RefusedClient> {
        let mut clients: Vec<_> = self.0.sample.into_values().chain(self.0.heaviest.into_values()).collect();
        clients.sort_unstable_by(|a, b| (b.refused, &a.fingerprint).cmp(&(a.refused, &b.fingerprint)));
        clients.truncate(count);
        clients
    }
}

struct Table<T> {
    /// Every client whose fingerprint starts with `halvings` zero bits.
    sample: HashMap<Fingerprint, T>,
    halvings: u32,
    /// Of the clients outside the sample.
    heaviest: HashMap<Fingerprint, T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { sample: HashMap::default(), halvings: 0, heaviest: HashMap::default() }
    }
}

impl<T> Table<T> {
    /// The sample holds up to `capacity` clients, and the heaviest half as many.
    fn entry(
        &mut self,
        client: Fingerprint,
        capacity: usize,
        weight: impl Fn(&T) -> u64,
    ) -> Entry<'_, Fingerprint, T> {
        let is_sampled = |client: &Fingerprint, halvings| client.bits().leading_zeros() >= halvings;
        if self.sample.len() >= capacity {
            self.halvings += 1;
            self.heaviest.extend(self.sample.extract_if(|client, _| !is_sampled(client, self.halvings)));
        }
        if self.heaviest.len() >= capacity / 2 {
            // Fingerprints break ties, so that every run gives the same report.
            let rank = |client: &Fingerprint, value: &T| (weight(value), *client);
            let mut ranks: Vec<_> = self.heaviest.iter().map(|(client, value)| rank(client, value)).collect();
            let lightest_kept = *ranks.select_nth_unstable(self.heaviest.len() - capacity / 4).1;
            self.heaviest.retain(|client, value| rank(client, value) >= lightest_kept);
        }
        if is_sampled(&client, self.halvings) { &mut self.sample } else { &mut self.heaviest }.entry(client)
    }

    fn count(&self) -> u64 {
        (self.sample.len() as u64).saturating_mul(2_u64.saturating_pow(self.halvings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_that_return_to_a_full_table_are_counted_once_and_hide_no_heavy_one() {
        let mut demand = Demand::new(1_000_000, 1024);
        for moment in 0..30_000_i64 {
            demand.add(Fingerprint::of("heavy"), 2, moment);
            demand.add(Fingerprint::of((moment % 10_000).to_le_bytes()), 1, moment);
            assert!(demand.clients.sample.len() <= 1024 && demand.clients.heaviest.len() <= 512);
        }
        let rates = demand.into_rates().unwrap();
        assert!((9000..11_000).contains(&rates.clients), "{}", rates.clients);
        assert_eq!((rates.p50, rates.p99, rates.peak, rates.approximate), (3, 3, 60_000, true));
    }
}
