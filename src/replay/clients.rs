//! Figures for each client of one limit, in bounded memory however many clients there are.
//!
//! A full table drops its lighter half, so the clients that matter stay exact.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::report::{ClientRates, RefusedClient};
use crate::clock::Micros;
use crate::fingerprint::Fingerprint;

/// How much each client sent in its busiest window, admitted or not.
pub struct Demand {
    window: Micros,
    capacity: usize,
    clients: HashMap<Fingerprint, Usage>,
    /// How many of the clients that have left the table had each peak.
    peaks: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Usage {
    window_end: Micros,
    in_window: u64,
    peak: u64,
}

impl Demand {
    pub fn new(window: Micros, capacity: usize) -> Self {
        Self { window, capacity, clients: HashMap::default(), peaks: BTreeMap::new() }
    }

    pub fn add(&mut self, client: Fingerprint, cost: u64, now: Micros) {
        if self.clients.len() >= self.capacity {
            let weight =
                |usage: &Usage| (if usage.window_end > now { usage.in_window } else { 0 }, usage.peak);
            for usage in take_lighter_half(&mut self.clients, weight) {
                *self.peaks.entry(usage.peak).or_default() += 1;
            }
        }
        let usage = self.clients.entry(client).or_default();
        if usage.window_end <= now {
            (usage.window_end, usage.in_window) = (now + self.window, 0);
        }
        usage.in_window = usage.in_window.saturating_add(cost);
        usage.peak = usage.peak.max(usage.in_window);
    }

    pub fn into_rates(mut self) -> Option<ClientRates> {
        let approximate = !self.peaks.is_empty();
        for usage in self.clients.values() {
            *self.peaks.entry(usage.peak).or_default() += 1;
        }
        let clients: u64 = self.peaks.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            self.peaks.iter().find_map(|(&peak, count)| {
                seen += count;
                (seen * 100 >= clients * percent).then_some(peak)
            })
        };
        Some(ClientRates {
            window_seconds: crate::clock::duration(self.window).as_secs_f64(),
            clients,
            p50: percentile(50)?,
            p99: percentile(99)?,
            peak: percentile(100)?,
            approximate,
        })
    }
}

/// Who was refused, and how often.
#[derive(Default)]
pub struct Refusals {
    clients: HashMap<Fingerprint, RefusedClient>,
    dropped: u64,
}

impl Refusals {
    pub fn add(&mut self, client: Fingerprint, capacity: usize, describe: impl FnOnce() -> RefusedClient) {
        if self.clients.len() >= capacity {
            self.dropped += take_lighter_half(&mut self.clients, |client| client.refused).count() as u64;
        }
        self.clients.entry(client).or_insert_with(describe).refused += 1;
    }

    /// A client that was dropped and refused again is counted twice.
    pub fn is_approximate(&self) -> bool {
        self.dropped > 0
    }

    pub fn client_count(&self) -> u64 {
        self.dropped + self.clients.len() as u64
    }

    pub fn most(self, count: usize) -> Vec<RefusedClient> {
        let mut clients: Vec<_> = self.clients.into_values().collect();
        clients.sort_unstable_by(|a, b| (b.refused, &a.fingerprint).cmp(&(a.refused, &b.fingerprint)));
        clients.truncate(count);
        clients
    }
}

/// Fingerprints break ties, so that every run gives the same report.
fn take_lighter_half<T, W: Ord + Copy>(
    table: &mut HashMap<Fingerprint, T>,
    weight: impl Fn(&T) -> W,
) -> impl Iterator<Item = T> {
    let mut weights: Vec<_> = table.iter().map(|(client, value)| (weight(value), *client)).collect();
    let median = *weights.select_nth_unstable(table.len() / 2).1;
    table.extract_if(move |client, value| (weight(value), *client) < median).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_light_clients_neither_grows_the_table_nor_hides_a_heavy_one() {
        let mut demand = Demand::new(1_000_000, 64);
        for moment in 0..5000_i64 {
            demand.add(Fingerprint::of("heavy"), 2, moment);
            demand.add(Fingerprint::of(moment.to_le_bytes()), 1, moment);
            assert!(demand.clients.len() <= 64);
        }
        let rates = demand.into_rates().unwrap();
        assert_eq!((rates.clients, rates.p99, rates.peak, rates.approximate), (5001, 1, 10_000, true));
    }
}
