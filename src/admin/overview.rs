//! `GET /api/overview`: all that the dashboard shows, in one answer.

use std::collections::BTreeMap;

use serde::Serialize;

use super::bans::Bans;
use super::health::{self, ReplicaHealth, Report};
use super::history::{History, KEPT_SECONDS, TICK_SECONDS, Tick, current_tick};
use super::notes;
use super::refused::{self, RefusedClient};
use super::reply::Problem;
use super::status::ClientStatus;
use super::traffic::{ByName, Counts, Tally, Traffic};
use crate::config::Attribute;
use crate::replica::Replica;

const MAX_POINTS: Tick = 150;
/// A chart starts with the first traffic, but is never narrower than this.
const MIN_TICKS: Tick = 30;
const MAX_ROUTES: usize = 200;

/// Which part of the traffic is asked for.
#[derive(Debug, PartialEq)]
pub struct Selection {
    seconds: i64,
    filter: Filter,
}

#[derive(Debug, PartialEq)]
enum Filter {
    All,
    Route(String),
    Limit(String),
}

#[derive(Serialize)]
pub struct Overview {
    redis: &'static str,
    replicas: Vec<ReplicaHealth>,
    total: Counts,
    points: Vec<Point>,
    routes: Vec<Row>,
    limits: Vec<LimitRow>,
    most_refused: Vec<RefusedClient>,
    bans: Vec<ClientStatus>,
}

/// The counts of the `seconds` that end at `time`.
#[derive(Serialize)]
struct Point {
    time: i64,
    seconds: i64,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct LimitRow {
    #[serde(flatten)]
    row: Row,
    budget: String,
    /// The parts of its key that a look-up has to give.
    key: Vec<String>,
    plans: Vec<String>,
}

impl Selection {
    pub fn parse(query: &str) -> Result<Self, Problem> {
        let mut chosen = Self { seconds: KEPT_SECONDS, filter: Filter::All };
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*name, value.parse()) {
                ("seconds", Ok(seconds @ TICK_SECONDS..=KEPT_SECONDS)) => chosen.seconds = seconds,
                ("route", _) if chosen.filter == Filter::All => chosen.filter = Filter::Route(value.into()),
                ("limit", _) if chosen.filter == Filter::All => chosen.filter = Filter::Limit(value.into()),
                _ => {
                    return Err(Problem::Invalid(format!(
                        "this takes seconds, from {TICK_SECONDS} to {KEPT_SECONDS}, and one route or limit"
                    )));
                }
            }
        }
        Ok(chosen)
    }

    pub async fn overview(&self, replica: &Replica, history: &History, bans: &Bans) -> Overview {
        let now = current_tick(&replica.limiter);
        let first = now + 1 - self.seconds / TICK_SECONDS;
        let (redis, others) = read_fleet(replica, history, first).await;
        let mut reports = vec![Report::own(replica)];
        reports.extend(others);

        let (mut all, mut selected) = (Traffic::default(), BTreeMap::<Tick, Tally>::new());
        history.visit(first, |tick, sample| {
            all.add(sample);
            selected.entry(tick).or_default().add(self.filter.part_of(sample));
        });
        let refusals = reports.iter().flat_map(|report| &report.most_refused);
        let most_refused = refused::most(refusals.filter(|it| self.filter.covers(&it.who.limit, &it.route)));
        let mut bans = bans.in_force(replica, &most_refused).await;
        bans.retain(|ban| !matches!(&self.filter, Filter::Limit(name) if *name != ban.name));
        Overview {
            redis,
            total: self.filter.part_of(&all).counts(),
            // The current tick's samples may not all be in yet.
            points: points(&selected, first, now - 1),
            routes: rows(all.routes).take(MAX_ROUTES).collect(),
            limits: limit_rows(replica, &all.limits),
            most_refused,
            bans,
            replicas: reports.into_iter().map(|report| report.replica).collect(),
        }
    }
}

/// Brings `history` up to date from `first` on. Returns how Redis is, and the other replicas' reports.
async fn read_fleet(replica: &Replica, history: &History, first: Tick) -> (&'static str, Vec<Report>) {
    let Some(is_up) = replica.limiter.store_up() else { return ("none", Vec::new()) };
    let others = async {
        history.catch_up(&replica.limiter, first).await?;
        notes::of_others(&replica.limiter, health::TOPIC).await
    };
    match others.await {
        Ok(others) if is_up => ("up", others),
        // A cluster that has lost a shard may still hold the notes.
        others => ("down", others.unwrap_or_default()),
    }
}

impl Filter {
    fn covers(&self, limit: &str, route: &str) -> bool {
        match self {
            Self::All => true,
            Self::Route(name) => name == route,
            Self::Limit(name) => name == limit,
        }
    }

    fn part_of(&self, traffic: &Traffic) -> Tally {
        let part = match self {
            Self::All => Some(&traffic.total),
            Self::Route(name) => traffic.routes.get(name),
            Self::Limit(name) => traffic.limits.get(name),
        };
        part.copied().unwrap_or_default()
    }
}

fn points(samples: &BTreeMap<Tick, Tally>, first: Tick, last: Tick) -> Vec<Point> {
    let earliest = samples.keys().next().map_or(last, |tick| *tick);
    let latest_start = last + 1 - MIN_TICKS;
    let first = first.max(earliest.min(latest_start));
    let step = (last - first) / MAX_POINTS + 1;
    // Steps are aligned to the epoch, so that a curve slides along and keeps its shape.
    let spans = (first / step..=last / step).map(|n| (n * step, (n + 1) * step - 1));
    let spans = spans.map(|(from, to)| (from.max(first), to.min(last)));
    let points = spans.filter(|(from, to)| from <= to).map(|(from, to)| {
        let mut sum = Tally::default();
        samples.range(from..=to).for_each(|(_, tally)| sum.add(*tally));
        Point { time: to * TICK_SECONDS, seconds: (to - from + 1) * TICK_SECONDS, counts: sum.counts() }
    });
    points.collect()
}

/// Every limit of the current config, the idle ones too.
fn limit_rows(replica: &Replica, seen: &ByName) -> Vec<LimitRow> {
    let snapshot = replica.snapshot();
    let limits = snapshot.config().limits.iter();
    let limits: BTreeMap<_, _> = limits.map(|limit| (limit.name.as_str(), limit)).collect();
    let tallies = limits.keys().map(|&name| (name.into(), seen.get(name).copied().unwrap_or_default()));
    let describe = |row: Row| {
        let limit = limits.get(row.name.as_str())?;
        let shadow = if limit.policy.shadow { ", in shadow" } else { "" };
        let key = limit.key.iter().filter(|part| **part != Attribute::Global);
        Some(LimitRow {
            row,
            budget: match limit.measure.other_unit() {
                Some(unit) => format!("{}, in {unit}{shadow}", limit.budget),
                None => format!("{}{shadow}", limit.budget),
            },
            key: key.map(Attribute::to_string).collect(),
            plans: limit.overrides.iter().map(|plan| plan.name.clone()).collect(),
        })
    };
    rows(tallies.collect()).filter_map(describe).collect()
}

fn rows(tallies: ByName) -> impl Iterator<Item = Row> {
    let mut tallies = Vec::from_iter(tallies);
    tallies.sort_by_key(|(_, tally)| tally.urgency());
    tallies.into_iter().map(|(name, tally)| Row { name, counts: tally.counts() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_cover_each_sample_once_at_the_true_rate() {
        let one = Tally::from(Counts { admitted: 2, ..Counts::default() });
        for ticks in [30, 149, 151, 1800] {
            let (first, last) = (1_000_003, 1_000_002 + ticks);
            let points = points(&(first..=last).map(|tick| (tick, one)).collect(), first, last);
            assert!(points.len() as Tick <= MAX_POINTS + 1);
            assert!(points.iter().all(|point| point.counts.admitted as i64 == point.seconds));
            assert_eq!(points.iter().map(|point| point.seconds).sum::<i64>(), ticks * TICK_SECONDS);
        }
    }

    #[test]
    fn a_selection_is_of_one_route_or_limit_within_the_hour() {
        let expected = Selection { seconds: 60, filter: Filter::Route("a b".into()) };
        assert_eq!(Selection::parse("route=a+b&seconds=60"), Ok(expected));
        for query in ["seconds=0", "seconds=3601", "seconds=x", "route=a&limit=b", "key=a"] {
            assert!(Selection::parse(query).is_err(), "{query}");
        }
    }
}
