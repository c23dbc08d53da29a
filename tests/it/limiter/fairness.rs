//! The order in which waiting requests get slots.

use std::sync::Arc;
use std::time::Duration;

use tidegate::clock::Clock;
use tidegate::config::{Budget, Policy};
use tidegate::limit::{Caller, Decision, Limiter, Outcome, Precedence, Rule, Shed};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::{Fleet, HOUR, claim};
use crate::support::{PATIENCE, eventually};

fn slots(name: &str, count: u64, max_wait: Duration) -> Arc<Rule> {
    Rule::new(name, &Budget::Concurrency(count), Policy { max_wait, ..Policy::default() })
}

/// A request of `client`, from an address of its own, on one key that all share.
fn request(
    limiter: &Limiter,
    rules: &[&Arc<Rule>],
    (class, client): (u8, u8),
) -> impl Future<Output = Decision> + use<> {
    let (limiter, rules) = (limiter.clone(), Vec::from_iter(rules.iter().copied().cloned()));
    let precedence = Precedence { class, client: client.into(), is_forgeable: true, is_fleet_wide: true };
    let caller = Caller { address: Some([10, 0, 0, client].into()), arrived: Instant::now() };
    async move {
        let claims = Vec::from_iter(rules.iter().map(|rule| claim(rule, "all")));
        limiter.queue_for(&claims, &vec![Some(precedence); claims.len()], caller, false).await
    }
}

async fn finished(request: JoinHandle<Decision>) -> Decision {
    timeout(PATIENCE, request).await.expect("the request is still waiting").unwrap()
}

fn in_memory() -> Limiter {
    Limiter::in_memory(1000, Clock::starting_at(0))
}

/// On paused time, this returns once every task has run as far as it can.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

/// A heavy client of the lowest class keeps every slot of the first replica busy, for ever.
async fn beside_a_heavy_client(fleet: Fleet) {
    let (rule, mut heavy) = (slots("l", 4, HOUR), JoinSet::new());
    for _ in 0..200 {
        let (limiter, rule) = (fleet.replicas[0].clone(), rule.clone());
        heavy.spawn(async move {
            loop {
                let _slot = request(&limiter, &[&rule], (1, 1)).await;
                sleep(Duration::from_millis(5)).await;
            }
        });
    }
    eventually("it queues", async || fleet.replicas[0].waiting() > 150).await;
    // These keep their slots. The last takes the heavy client's last one, which only a higher class can.
    let mut held = Vec::new();
    for precedence in [(1, 2), (0, 3), (0, 3), (0, 3)] {
        let last_replica = fleet.replicas.last().unwrap();
        held.push(finished(tokio::spawn(request(last_replica, &[&rule], precedence))).await);
    }
    assert!(held.iter().all(|decision| decision.outcome == Outcome::Admitted));
    eventually("it has no slot left", async || fleet.replicas[0].waiting() == 200).await;
    drop(held);
    eventually("it goes on", async || fleet.replicas[0].waiting() < 200).await;
}

#[tokio::test]
async fn others_pass_a_heavy_client_in_memory() {
    beside_a_heavy_client(Fleet::in_memory().await).await;
}

#[tokio::test]
async fn others_pass_a_heavy_client_that_is_on_another_replica() {
    beside_a_heavy_client(Fleet::on_redis().await).await;
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_goes_to_the_highest_class_and_then_to_whoever_holds_fewest() {
    let (limiter, rule) = (in_memory(), slots("l", 2, HOUR));
    let _kept = request(&limiter, &[&rule], (1, 1)).await;
    let freed = request(&limiter, &[&rule], (1, 1)).await;
    let mut waiting = JoinSet::new();
    for precedence in [(1, 1), (1, 1), (1, 2), (0, 3), (0, 4)] {
        let request = request(&limiter, &[&rule], precedence);
        let task = waiting.spawn(async move { (request.await, precedence.1) });
        settle().await;
        if precedence.1 == 3 {
            task.abort();
        }
    }
    drop(freed);
    let mut order = Vec::new();
    while let Some(served) = waiting.join_next().await {
        order.extend(served.ok().map(|(_, client)| client));
    }
    assert_eq!((order, limiter.waiting()), (vec![4, 2, 1, 1], 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_drops_from_the_lowest_class_and_the_heaviest_client() {
    let (limiter, rule) = (in_memory(), slots("l", 1, HOUR));
    let _held = request(&limiter, &[&rule], (0, 0)).await;
    let mut waiting = JoinSet::new();
    // One key has 5,000 seats.
    for (precedence, count) in
        [((0, 1), 3000), ((1, 2), 1500), ((1, 3), 500), ((1, 4), 10), ((0, 5), 10), ((2, 6), 5)]
    {
        for _ in 0..count {
            let request = request(&limiter, &[&rule], precedence);
            waiting.spawn(async move { (precedence.1, request.await.readings[0].shed) });
        }
        settle().await;
    }
    let dropped = Vec::from_iter(std::iter::from_fn(|| waiting.try_join_next()).map(Result::unwrap));
    let full = |client, count| vec![(client, Some(Shed::QueueFull)); count];
    assert_eq!((dropped, limiter.waiting()), ([full(2, 20), full(6, 5)].concat(), 5000));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_lacks_another_slot_does_not_hold_up_the_line() {
    let (limiter, shared, own) = (in_memory(), slots("shared", 1, HOUR), slots("own", 1, HOUR));
    let _own = request(&limiter, &[&own], (0, 1)).await;
    let freed = request(&limiter, &[&shared], (0, 9)).await;
    let stuck = tokio::spawn(request(&limiter, &[&shared, &own], (0, 1)));
    settle().await;
    let behind = tokio::spawn(request(&limiter, &[&shared], (0, 2)));
    settle().await;
    drop(freed);
    assert_eq!((finished(behind).await.outcome, stuck.is_finished()), (Outcome::Admitted, false));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_waited_its_time_says_so() {
    let (limiter, rule) = (in_memory(), slots("l", 1, Duration::from_secs(1)));
    let _held = request(&limiter, &[&rule], (0, 1)).await;
    let refusal = request(&limiter, &[&rule], (0, 2)).await;
    assert_eq!((refusal.outcome, refusal.readings[0].shed), (Outcome::Refused, Some(Shed::MaxWait)));
}
