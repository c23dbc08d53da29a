//! Each case here is run against both stores.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::tz::TimeZone;
use tidegate::clock::SECOND;
use tidegate::config::{Budget, Period, Policy, Rate, Scope};
use tidegate::fingerprint::Fingerprint;
use tidegate::limit::{Adjustment, Claim, Outcome, Rule, Verdict};

use super::{Fleet, HOUR, claim, hourly, rule};
use crate::support::eventually;

macro_rules! on_both_stores {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn in_memory() {
                super::$case(super::Fleet::in_memory().await).await;
            }

            #[tokio::test]
            async fn on_redis() {
                super::$case(super::Fleet::on_redis().await).await;
            }
        }
    )*};
}

on_both_stores!(
    admits_exactly_the_limit,
    counts_down_and_says_how_long,
    a_refusal_charges_nothing,
    the_longest_wait_is_given_every_time,
    a_new_size_keeps_usage_and_a_new_window_does_not,
    costs_share_a_budget,
    a_busy_key_gets_its_whole_budget,
    a_shadow_counts_and_never_refuses,
    a_ban_outlasts_the_budget,
    an_undecided_charge_says_one_second_and_comes_back,
    slots_are_held_until_dropped,
    waiters_get_slots_in_order,
    a_waiter_gives_up_at_max_wait,
    turns_are_spaced_and_the_last_comes_back,
    an_operator_can_look_reset_and_ban,
);

/// These tests run on the real clock, and no month may end during one.
static FAR_FROM_MIDNIGHT: LazyLock<TimeZone> = LazyLock::new(|| {
    let hour = TimeZone::UTC.to_datetime(jiff::Timestamp::now()).hour();
    TimeZone::fixed(jiff::tz::offset(12 - hour))
});

fn every_algorithm(permits: u64) -> [Arc<Rule>; 6] {
    let rate = Rate { permits, window: HOUR * 24 * 1000 };
    let budgets = [
        Budget::SlidingWindow(rate),
        Budget::SlidingLog(rate),
        Budget::FixedWindow(rate),
        Budget::TokenBucket { rate, burst: permits },
        Budget::LeakyBucket { rate, burst: permits, warmup: Duration::ZERO },
        Budget::Calendar { permits, period: Period::Month, timezone: FAR_FROM_MIDNIGHT.clone() },
    ];
    budgets.map(|budget| rule("l", budget))
}

fn with(policy: Policy, budget: Budget) -> Arc<Rule> {
    Rule::new("with", &budget, policy)
}

async fn admits_exactly_the_limit(fleet: Fleet) {
    for rule in &every_algorithm(50) {
        assert_eq!(fleet.admits(300, &[claim(rule, "a")]).await, 50, "{rule:?}");
        assert_eq!(fleet.admits(1, &[claim(rule, "b")]).await, 1, "{rule:?}");
    }
}

async fn counts_down_and_says_how_long(fleet: Fleet) {
    let bucket = Budget::TokenBucket { rate: hourly(3), burst: 3 };
    let windows = [Budget::SlidingWindow, Budget::SlidingLog, Budget::FixedWindow]
        .map(|window| (window(hourly(3)), 3600));
    for (budget, wait) in windows.into_iter().chain([(bucket, 1200)]) {
        let rule = rule("l", budget);
        for remaining in [2, 1, 0] {
            assert_eq!(fleet.acquire(&[claim(&rule, "a")]).await.readings[0].remaining, remaining);
        }
        for _ in 0..4 {
            let refusal = fleet.acquire(&[claim(&rule, "a")]).await;
            assert!((wait - 20..=wait).contains(&refusal.retry_after_seconds()), "{refusal:?}");
        }
    }
}

async fn a_refusal_charges_nothing(fleet: Fleet) {
    let local = with(Policy { scope: Scope::Local, ..Policy::default() }, Budget::FixedWindow(hourly(10)));
    let fleet = Fleet { replicas: fleet.replicas[..1].to_vec(), ..fleet };
    let user = rule("user", Budget::SlidingLog(hourly(5)));
    for (index, site) in every_algorithm(10).iter().chain([&local]).enumerate() {
        for (client, admitted) in [("a", 5), ("b", 5), ("c", 0)] {
            let claims = [claim(site, "all"), claim(&user, &format!("{client}{index}"))];
            let mut count = 0;
            for _ in 0..12 {
                count += fleet.admits(1, &claims).await;
            }
            assert_eq!(count, admitted, "{site:?}");
        }
        assert_eq!(fleet.admits(9, &[claim(&user, &format!("c{index}"))]).await, 5);
    }
}

async fn the_longest_wait_is_given_every_time(fleet: Fleet) {
    let short = rule("short", Budget::FixedWindow(hourly(1)));
    let long = rule("long", Budget::FixedWindow(Rate { permits: 1, window: HOUR * 24 }));
    assert_eq!(fleet.admits(4, &[claim(&long, "b")]).await + fleet.admits(4, &[claim(&short, "a")]).await, 2);
    for _ in 0..4 {
        assert!(fleet.acquire(&[claim(&short, "a"), claim(&long, "b")]).await.retry_after_seconds() > 80_000);
    }
}

async fn a_new_size_keeps_usage_and_a_new_window_does_not(fleet: Fleet) {
    for (small, large) in every_algorithm(5).iter().zip(&every_algorithm(8)) {
        assert_eq!(fleet.admits(9, &[claim(small, "a")]).await, 5);
        assert_eq!(fleet.admits(9, &[claim(large, "a")]).await, 3, "{large:?}");
    }
    assert_eq!(fleet.admits(9, &[claim(&rule("l", Budget::SlidingWindow(hourly(5))), "a")]).await, 5);
}

async fn costs_share_a_budget(fleet: Fleet) {
    for rule in &every_algorithm(10) {
        assert_eq!(fleet.admits(5, &[Claim { cost: 4, ..claim(rule, "a") }]).await, 2);
        assert_eq!(fleet.admits(5, &[claim(rule, "a")]).await, 2, "{rule:?}");
    }
}

async fn a_busy_key_gets_its_whole_budget(fleet: Fleet) {
    for rule in &every_algorithm(2000) {
        let mut admitted = 0;
        for _ in 0..50 {
            admitted += fleet.admits(50, &[claim(rule, "a")]).await;
        }
        eventually("every lease is back", async || {
            let refusal = fleet.acquire(&[claim(rule, "a")]).await;
            admitted += fleet.admits(100, &[claim(rule, "a")]).await
                + usize::from(refusal.outcome == Outcome::Admitted);
            refusal.retry_after_seconds() > 1
        })
        .await;
        assert_eq!(admitted, 2000, "{rule:?}");
    }
}

async fn a_shadow_counts_and_never_refuses(fleet: Fleet) {
    let shadow = with(
        Policy { shadow: true, max_wait: Duration::from_secs(1), ..Policy::default() },
        Budget::TokenBucket { rate: hourly(2), burst: 2 },
    );
    let real = rule("real", Budget::SlidingWindow(hourly(5)));
    for request in 0..6 {
        let decision = fleet.acquire(&[claim(&shadow, "a"), claim(&real, "a")]).await;
        assert_eq!(decision.outcome == Outcome::Admitted, request < 5);
        assert_eq!(decision.readings[0].verdict == Verdict::ShadowRefused, request >= 2);
    }
}

async fn a_ban_outlasts_the_budget(fleet: Fleet) {
    let policy = Policy { ban: HOUR * 10, ..Policy::default() };
    assert_eq!(fleet.admits(2, &[claim(&with(policy, Budget::FixedWindow(hourly(1))), "a")]).await, 1);
    let roomy = with(policy, Budget::FixedWindow(hourly(100)));
    for _ in 0..4 {
        let reading = fleet.acquire(&[claim(&roomy, "a")]).await.readings[0];
        assert!(reading.banned && (35_900..=36_000).contains(&reading.retry_after_seconds()), "{reading:?}");
    }
}

async fn an_undecided_charge_says_one_second_and_comes_back(fleet: Fleet) {
    for plain in &every_algorithm(2) {
        let rule = with(Policy { refundable: true, ban: HOUR, ..Policy::default() }, plain.budget().clone());
        let claims = [claim(&rule, "a")];
        let mut undecided = join_all([fleet.acquire(&claims), fleet.acquire(&claims)]).await;
        let refusal = fleet.acquire(&claims).await.readings[0];
        assert_eq!((refusal.verdict, refusal.wait, refusal.banned), (Verdict::Refused, SECOND, false));
        undecided[0].charges.settle(|_, _| Some(0));
        undecided[1].charges.settle(|_, cost| Some(cost));
        eventually("the refund lands", async || fleet.admits(1, &claims).await == 1).await;
        eventually("the last charge is final", async || {
            let decision = fleet.acquire(&claims).await;
            assert_eq!(decision.outcome, Outcome::Refused, "{rule:?}");
            decision.readings[0].banned
        })
        .await;
    }
}

async fn slots_are_held_until_dropped(fleet: Fleet) {
    let rule = rule("l", Budget::Concurrency(3));
    let claims = [claim(&rule, "a")];
    let mut held = join_all((0..3).map(|_| fleet.acquire(&claims))).await;
    assert!(held.iter().all(|decision| decision.outcome == Outcome::Admitted));
    let refusal = fleet.acquire(&claims).await;
    assert_eq!((refusal.outcome, refusal.retry_after_seconds()), (Outcome::Refused, 1));
    held.pop();
    eventually("the slot is free", async || fleet.admits(5, &claims).await == 1).await;
}

async fn waiters_get_slots_in_order(fleet: Fleet) {
    let rule = with(Policy { max_wait: HOUR, ..Policy::default() }, Budget::Concurrency(1));
    let (claims, order) = ([claim(&rule, "a")], std::cell::RefCell::new(Vec::new()));
    let request = async |index| {
        let decision = fleet.replicas[0].acquire(&claims).await;
        order.borrow_mut().push((index, decision.readings[0].verdict));
        tokio::task::yield_now().await;
    };
    join_all((0..4).map(request)).await;
    assert_eq!(
        order.take(),
        [(0, Verdict::Allowed), (1, Verdict::Delayed), (2, Verdict::Delayed), (3, Verdict::Delayed)]
    );
}

async fn a_waiter_gives_up_at_max_wait(fleet: Fleet) {
    let slots =
        with(Policy { max_wait: Duration::from_millis(50), ..Policy::default() }, Budget::Concurrency(1));
    let rate = rule("rate", Budget::FixedWindow(hourly(5)));
    let claims = [claim(&slots, "a"), claim(&rate, "a")];
    let _held = fleet.acquire(&claims).await;
    assert_eq!(fleet.admits(4, &claims).await, 0);
    assert_eq!(fleet.admits(9, &claims[1..]).await, 4);
}

async fn turns_are_spaced_and_the_last_comes_back(fleet: Fleet) {
    let budget = Budget::LeakyBucket { rate: hourly(1), burst: 1, warmup: Duration::ZERO };
    let rule = with(Policy { max_wait: HOUR * 3 / 2, ..Policy::default() }, budget);
    let claims = [claim(&rule, "a")];
    let queue_is_full =
        async || fleet.replicas[0].adjust(&rule, claims[0].client, Adjustment::Look).await.unwrap().refuses();
    assert_eq!(fleet.admits(1, &claims).await, 1);
    let hang_up = async {
        eventually("the turn is taken", &queue_is_full).await;
        assert!((1780..=1800).contains(&fleet.acquire(&claims).await.retry_after_seconds()));
    };
    tokio::select! {
        biased;
        decision = fleet.acquire(&claims) => panic!("did not wait: {decision:?}"),
        () = hang_up => {}
    }
    eventually("the turn is back", async || !queue_is_full().await).await;
}

async fn an_operator_can_look_reset_and_ban(fleet: Fleet) {
    let rules = every_algorithm(3);
    let each_algorithm = rules.iter().map(async |rule| {
        let adjust = async |adjustment| {
            fleet.replicas[0].adjust(rule, Fingerprint::of("a"), adjustment).await.unwrap()
        };
        let claims = [claim(rule, "a")];
        assert_eq!(fleet.admits(9, &claims).await, 3);
        assert_eq!(adjust(Adjustment::Look).await.remaining, 0);
        assert_eq!(adjust(Adjustment::Reset).await.remaining, 3);
        eventually("the reset reaches every replica", async || {
            fleet.replicas.last().unwrap().acquire(&claims).await.outcome == Outcome::Admitted
        })
        .await;
        assert!(adjust(Adjustment::Ban(HOUR)).await.banned);
        assert_eq!(fleet.admits(4, &claims).await, 0);
        assert_eq!(adjust(Adjustment::Unban).await.remaining, 2);
    });
    join_all(each_algorithm).await;
}
