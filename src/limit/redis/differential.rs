//! The Lua script on a real Redis beside the Rust steps: the same batches at the same times.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::tz::TimeZone;

use super::connection::Connection;
use super::endpoint::Endpoint;
use super::layout::Layout;
use super::script::{LIMIT_SOURCE, Script};
use super::{test_server as server, wire};
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::config::{self, Budget, Charging, Period, Policy, Rate};
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::tests::{START, rate, rule, sliding_window};
use crate::limit::algorithm::{Purpose, Receipt};
use crate::limit::charge::Ticket;
use crate::limit::fleet::model::Model;
use crate::limit::fleet::store::{Action, Observed, Op, Restore};
use crate::limit::reading::Reading;
use crate::limit::rule::{Claim, OwnedClaim, Rule, Shape};

const SPEND: Action = Action::Take { purpose: Purpose::Spend, charge: true };

/// A charge, with the receipts that Lua and Rust gave for it.
type Open = (OwnedClaim, Ticket, [Receipt; 2]);

/// The script with its clock replaced. Times are far ahead, so that no key really expires.
struct Lua {
    server: server::Redis,
    connection: Connection,
    script: Script,
}

impl Lua {
    async fn start() -> Self {
        let server = server::Redis::start();
        let endpoint = Endpoint::new(&config::Redis::at(server.url())).unwrap();
        let connection = endpoint.connect(&endpoint.seeds[0]).await.unwrap();
        let script = Script::new(&LIMIT_SOURCE.replace("require('clock')", "tonumber(KEYS[#KEYS])"));
        Self { server, connection, script }
    }

    async fn run(&self, ops: &[Op], now: Micros) -> Vec<Observed> {
        self.call(0, ops, ops, now).await.unwrap()
    }

    /// Sends `ops` under `number`, and reads the reply as that to `expected`.
    async fn call(&self, number: u64, ops: &[Op], expected: &[Op], now: Micros) -> Option<Vec<Observed>> {
        let numbered = (number > 0).then(|| (number, "t:reply".into()));
        let mut request = wire::encode(&Layout::new("t:"), numbered, ops, now, || now);
        request.keys.push(now.to_string().into());
        let reply = self.connection.eval(&self.script, &request.keys, &[request.batch], false).await.unwrap();
        wire::decode(reply.as_bytes().unwrap(), number, expected).unwrap()
    }

    async fn spend(&self, rule: &Arc<Rule>, cost: u64, now: Micros) -> Reading {
        let claim = Claim { rule, client: Fingerprint::of("a"), cost };
        let ops = [Op::one(SPEND, claim, Ticket(fastrand::u64(..1 << 52)))];
        replay(&ops[0], claim, &mut self.run(&ops, now).await[0]).0
    }
}

fn replay(op: &Op, claim: Claim<'_>, observed: &mut Observed) -> (Reading, Option<Receipt>) {
    observed.state.advance(claim.rule, observed.now);
    observed.replay(claim, op.purpose())
}

fn every_algorithm(rate: Rate, burst: u64) -> [Budget; 8] {
    [
        Budget::SlidingWindow(rate),
        Budget::SlidingLog(rate),
        Budget::FixedWindow(rate),
        Budget::TokenBucket { rate, burst },
        Budget::LeakyBucket { rate, burst, warmup: Duration::ZERO },
        Budget::LeakyBucket { rate, burst, warmup: rate.window * 3 },
        Budget::Calendar {
            permits: rate.permits,
            period: Period::Hour,
            timezone: TimeZone::get("Asia/Kolkata").unwrap(),
        },
        Budget::Concurrency(burst),
    ]
}

fn random_rule(name: &str, step: Micros, random: &mut Rng) -> Arc<Rule> {
    let window = Duration::from_millis(random.u64(1..=200) * step.unsigned_abs() / 1000 + 1);
    let budgets = every_algorithm(Rate { permits: random.u64(0..60), window }, random.u64(1..30));
    let budget = &budgets[random.usize(..budgets.len())];
    let mut sometimes = |span: Duration| if random.u8(..4) == 0 { span } else { Duration::ZERO };
    let (max_wait, ban) = (sometimes(window), sometimes(window / 3));
    let can_measure = budget.check_measurable().is_ok();
    let charging = match random.u8(..6) {
        0 | 1 if can_measure => Charging::Reserved,
        2 if can_measure => Charging::AsUsed,
        _ => Charging::UpFront,
    };
    Rule::new(
        name,
        budget,
        Policy {
            max_wait,
            ban,
            shadow: random.u8(..6) == 0,
            charging,
            refundable: random.u8(..4) == 0,
            ..Policy::default()
        },
    )
}

#[tokio::test]
async fn lua_and_rust_agree_on_random_batches() {
    let lua = Lua::start().await;
    let (mut taken, mut refused, mut ticket) = (0, 0, 0);
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let step = [MILLISECOND, 40 * MILLISECOND, SECOND, 100 * SECOND][seed as usize % 4];
        let rules = ["a", "b", "c"].map(|name| random_rule(&format!("{name}{seed}"), step, &mut random));
        let (mut model, mut now) = (Model::default(), START);
        // Each side gets its own receipts back.
        let mut open: Vec<Open> = Vec::new();
        for _ in 0..100 {
            now += random.i64(1..if step > MILLISECOND { 8 * step } else { step });
            let mut batches = [Vec::new(), Vec::new()];
            for _ in 0..random.usize(1..6) {
                ticket += 1;
                let ops = random_op(&rules, &mut open, Ticket(ticket), now, &mut random);
                batches.iter_mut().zip(ops).for_each(|(batch, op)| batch.push(op));
            }
            let mut from_lua = lua.run(&batches[0], now).await.into_iter();
            for op in &batches[1] {
                for (claim, mut expected) in op.claims.iter().zip(model.run(op, now, now)) {
                    let mut actual = from_lua.next().unwrap();
                    let context = format!("seed {seed}\n{op:?}\nLua  {actual:?}\nRust {expected:?}");
                    let [ours, theirs] =
                        [&mut expected, &mut actual].map(|it| replay(op, claim.borrow(), it));
                    assert_eq!((actual.taken, theirs.0), (expected.taken, ours.0), "{context}");
                    // Lua may drop the mark of a lowered count once nothing that it covers is left.
                    let marks = [actual.state.banned_until, expected.state.banned_until];
                    assert!(marks[0] == marks[1] || marks[0] == 0 && marks[1] <= now, "{context}");
                    let receipts = theirs.1.zip(ours.1);
                    open.extend(receipts.map(|receipts| (claim.clone(), op.ticket, receipts.into())));
                    (taken, refused) =
                        (taken + u32::from(receipts.is_some()), refused + u32::from(ours.0.refuses()));
                }
            }
        }
    }
    assert!(taken > 5000 && refused > 5000, "{taken} taken, {refused} refused");
    let never_expiring = "local n = 0 for _, k in ipairs(redis.call('keys', '*')) do n = n + (redis.call('pttl', k) < 0 and 1 or 0) end return n";
    assert_eq!(lua.server.cli(&["eval", never_expiring, "0"]), "0");
}

/// Such takes share a record, and new clients among them share a result.
#[tokio::test]
async fn lua_and_rust_agree_on_runs_of_new_and_known_clients() {
    let lua = Lua::start().await;
    let mut random = Rng::with_seed(1);
    for (index, budget) in every_algorithm(rate(3, 10), 3).iter().enumerate() {
        let rule = Rule::new(&format!("l{index}"), budget, Policy::default());
        let (mut model, mut refused) = (Model::default(), 0);
        for round in 0..20 {
            let now = START + round * 100 * MILLISECOND;
            let ops = Vec::from_iter((0..40).map(|_| {
                let client = Fingerprint::of([random.u8(..150)]);
                let claim = Claim { rule: &rule, client, cost: 1 + u64::from(random.u8(..10) == 0) };
                Op::one(SPEND, claim, Ticket(if rule.has_set() { random.u64(..1 << 52) } else { 0 }))
            }));
            for (op, mut actual) in ops.iter().zip(lua.run(&ops, now).await) {
                let mut expected = model.run(op, now, now).remove(0);
                let [ours, theirs] =
                    [&mut expected, &mut actual].map(|it| replay(op, op.claims[0].borrow(), it));
                assert_eq!((actual.taken, theirs.0), (expected.taken, ours.0), "{budget:?}");
                refused += u32::from(!actual.taken);
            }
        }
        assert!((100..700).contains(&refused), "{budget:?}: {refused} refused");
    }
}

/// The same op for Lua and for Rust.
fn random_op(
    rules: &[Arc<Rule>],
    open: &mut Vec<Open>,
    ticket: Ticket,
    now: Micros,
    random: &mut Rng,
) -> [Op; 2] {
    let client = Fingerprint::of([if random.u8(..4) > 0 { random.u8(..2) } else { random.u8(..) }]);
    let claim = Claim { rule: &rules[random.usize(..rules.len())], client, cost: random.u64(1..4) };
    let soon = now + random.i64(-claim.rule.window / 8..=claim.rule.window);
    let op = match random.u8(..100) {
        0..30 if !open.is_empty() => {
            let (claim, ticket, receipts) = open.remove(open.len() - 1 - random.usize(..open.len().min(6)));
            let cost = if claim.rule.shape == Shape::Slots { claim.cost } else { random.u64(..=claim.cost) };
            return receipts
                .map(|receipt| Op::one(Action::Refund(receipt), Claim { cost, ..claim.borrow() }, ticket));
        }
        30 => Op::one(Action::Reset, claim, ticket),
        31..33 => Op::one(Action::Ban(random.i64(0..2) * claim.rule.window / 4), claim, ticket),
        33..42 if claim.rule.shape == Shape::Slots => Op::one(Action::Renew, claim, ticket),
        33..37 => Op::one(Action::Add { until: random.bool().then_some(soon) }, claim, ticket),
        37..40 => {
            let restore =
                Restore { returns: soon, total: random.u64(1..20), heard_at: now, intact_born: None };
            Op::one(Action::Restore(restore), claim, ticket)
        }
        40..42 => Op::one(Action::RestoreBan { until: soon, heard_at: None }, claim, ticket),
        _ => {
            let purposes =
                [Purpose::Spend, Purpose::Spend, Purpose::Reserve, Purpose::ReserveNow, Purpose::Lease];
            let purpose = purposes[random.usize(..purposes.len() - usize::from(claim.rule.settles_late()))];
            let others = rules
                .iter()
                .filter(|rule| !Arc::ptr_eq(rule, claim.rule) && purpose != Purpose::Lease && random.bool());
            let claims = others.chain([claim.rule]).map(|rule| Claim { rule, ..claim }.to_owned()).collect();
            Op { action: Action::Take { purpose, charge: random.u8(..10) > 0 }, claims, ticket }
        }
    };
    [op.clone(), op]
}

#[tokio::test]
async fn a_numbered_call_runs_once_or_never() {
    let (lua, rule) = (Lua::start().await, rule(sliding_window(10, 60)));
    let ops = [Op::one(SPEND, Claim { rule: &rule, client: Fingerprint::of("a"), cost: 1 }, Ticket(0))];
    // A call that ran gives its reply again, however it is asked.
    for sent in [&ops[..], &[], &ops] {
        assert!(lua.call(1, sent, &ops, START).await.unwrap()[0].taken);
    }
    // One that was asked about before it arrived is not run.
    for sent in [&[][..], &ops] {
        assert!(lua.call(2, sent, &ops, START).await.is_none());
    }
    assert_eq!(lua.spend(&rule, 1, START).await.remaining, 8);
}

#[tokio::test]
async fn what_was_cleared_on_purpose_is_not_restored_for_as_long_as_it_would_have_lasted() {
    let (lua, rule) = (Lua::start().await, rule(sliding_window(10, 60)));
    let (claim, day) = (Claim { rule: &rule, client: Fingerprint::of("a"), cost: 5 }, 86_400 * SECOND);
    let restore = Restore { returns: START + 60 * SECOND, total: 5, heard_at: START, intact_born: None };
    let run = async |actions: &[Action], now| {
        lua.run(&Vec::from_iter(actions.iter().map(|&action| Op::one(action, claim, Ticket(0)))), now).await
    };
    run(&[SPEND, Action::Ban(day)], START).await;
    run(&[Action::Reset, SPEND, Action::Reset], START + SECOND).await;
    let ban = Action::RestoreBan { until: START + day, heard_at: Some(START) };
    run(&[Action::Restore(restore), ban], START + 2 * SECOND).await;
    assert_eq!(lua.spend(&rule, 1, START + 3 * SECOND).await.remaining, 9);
    let seconds_left: Micros = lua.server.cli(&["ttl", &lua.server.cli(&["randomkey"])]).parse().unwrap();
    assert!(jiff::Timestamp::now().as_microsecond() + seconds_left * SECOND > START + day);
}

#[tokio::test]
async fn a_clock_that_steps_back_earns_nothing_and_stops_nothing() {
    let lua = Lua::start().await;
    for budget in &every_algorithm(rate(2, 10), 2)[..5] {
        let (rule, earlier) = (rule(budget.clone()), START - 3600 * SECOND);
        assert!(lua.spend(&rule, 2, START).await.has_room());
        assert_eq!(lua.spend(&rule, 2, earlier).await.wait, 10 * SECOND, "{budget:?}");
        assert_eq!(lua.spend(&rule, 2, earlier + 9 * SECOND).await.wait, SECOND, "{budget:?}");
        assert!(lua.spend(&rule, 2, earlier + 10 * SECOND).await.has_room(), "{budget:?}");
    }
    let hourly = rule(Budget::Calendar { permits: 1, period: Period::Hour, timezone: TimeZone::UTC });
    assert!(lua.spend(&hourly, 1, START + SECOND).await.has_room());
    assert_eq!(lua.spend(&hourly, 1, START - SECOND).await.wait, 3601 * SECOND);
    let claim = Claim { rule: &hourly, client: Fingerprint::of("a"), cost: 1 };
    lua.run(&[Op::one(Action::Reset, claim, Ticket(0))], START + 9 * SECOND).await;
    assert!(lua.spend(&hourly, 1, START + SECOND).await.has_room());
}

#[tokio::test]
async fn a_full_sliding_window_stays_under_a_kibibyte() {
    let lua = Lua::start().await;
    let rule = rule(sliding_window(1_000_000, 86_400));
    for step in 0..700 {
        assert!(lua.spend(&rule, 4000, START + step * 400 * SECOND).await.has_room());
    }
    let bytes: u64 = lua.server.cli(&["memory", "usage", &lua.server.cli(&["randomkey"])]).parse().unwrap();
    assert!((600..1024).contains(&bytes), "{bytes} bytes");
}

#[tokio::test]
async fn a_key_outlives_its_state_by_at_most_a_tenth_however_often_it_is_written() {
    const EXPIRY: &str =
        "local t = redis.call('time') return redis.call('pttl', KEYS[1]) + t[1] * 1000 + t[2] / 1000";
    let lua = Lua::start().await;
    for budget in &every_algorithm(rate(100, 100_000), 100)[..5] {
        let rule = rule(budget.clone());
        let mut key = Vec::new();
        Layout::new("t:").write_state_key(&mut key, &rule, Fingerprint::of("a"));
        let key = String::from_utf8(key).unwrap();
        for now in (0..40).map(|step| START + step * step * 20 * SECOND) {
            let life = lua.spend(&rule, 1, now).await.reset;
            let expiry =
                lua.server.cli(&["eval", EXPIRY, "1", &key]).parse::<Micros>().unwrap() * MILLISECOND;
            // The expiry is read in two steps, between which the server's real clock runs on.
            let range = life - 10 * SECOND..life + life / 10 + 10 * SECOND;
            assert!(range.contains(&(expiry - now)), "{budget:?}: {} for {life}", expiry - now);
        }
    }
}

/// These bytes are format version 1: 3 used of a sliding window, in two slices.
#[tokio::test]
async fn a_version_1_state_opens_whole() {
    let lua = Lua::start().await;
    let rule = rule(sliding_window(4, 100));
    let mut key = Vec::new();
    Layout::new("t:").write_state_key(&mut key, &rule, Fingerprint::of("a"));
    let head = [START, START + 5 * SECOND, START + 108 * SECOND, 3, START + 105 * SECOND]
        .map(|number| (number as f64).to_le_bytes());
    let tail = [12, 0, 100, 1, 0, 0, 0, 0, 105, 2, 0, 0, 0, 0];
    let state = [&[4], head.as_flattened(), &tail].concat();
    lua.connection.command("SET", vec![key.as_slice().into(), state.as_slice().into()]).await.unwrap();
    let now = START + 10 * SECOND;
    assert_eq!(lua.spend(&rule, 2, now).await.wait, 90 * SECOND);
    assert_eq!(lua.spend(&rule, 3, now).await.wait, 95 * SECOND);
    assert!(lua.spend(&rule, 1, now).await.has_room());

    // The same with a ban, on a clock that has stepped back by 5 s.
    let rare = [5 * SECOND, 0, 0, START + 200 * SECOND].map(|number| (number as f64).to_le_bytes());
    let state = [&[128 + 4], head.as_flattened(), &tail, rare.as_flattened()].concat();
    lua.connection.command("SET", vec![key.as_slice().into(), state.as_slice().into()]).await.unwrap();
    assert_eq!(lua.spend(&rule, 1, now).await.wait, 185 * SECOND);
}

#[test]
fn no_reply_makes_the_decoder_panic() {
    let mut random = Rng::with_seed(1);
    let numbers = [0.0, 1.0, 77.0, 4e15, 9e15, 1e300, f64::NAN];
    let mut decoded = 0;
    for _ in 0..20_000 {
        let rule = random_rule("l", MILLISECOND, &mut random);
        let op = Op::one(SPEND, Claim { rule: &rule, client: Fingerprint::of("a"), cost: 1 }, Ticket(0));
        let mut number = || numbers[random.usize(..numbers.len())].to_le_bytes();
        let (now, head, tail) = (number(), [(); 5].map(|()| number()), [(); 3].map(|()| number()));
        let (code, rare) = ([128 + rule.shape as u8], [(); 4].map(|()| number()));
        let reply = [
            &[0; 8],
            &now[..],
            &code,
            head.as_flattened(),
            &[24, 0],
            tail.as_flattened(),
            rare.as_flattened(),
        ];
        let observed = wire::decode(&reply.concat(), 0, std::slice::from_ref(&op));
        for mut observed in observed.into_iter().flatten().flatten() {
            replay(&op, op.claims[0].borrow(), &mut observed);
            observed.state.expires_at(&rule);
            decoded += 1;
        }
    }
    assert!(decoded > 1000);
}
