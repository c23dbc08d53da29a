//! The bounds on what one replica holds.

use std::time::Duration;

use tidegate::clock::{Clock, SECOND};
use tidegate::config::{Budget, Policy};
use tidegate::limit::{Limiter, Outcome, Rule};

use super::{Fleet, HOUR, claim, hourly, rule};

#[test]
fn a_flood_of_fresh_keys_frees_no_refused_client() {
    for (max_keys, permits) in [(100, 1), (100, 5), (5000, 1)] {
        let limiter = Limiter::in_memory(max_keys, Clock::manual(SECOND));
        let rule = rule("l", Budget::SlidingWindow(hourly(permits)));
        let admits =
            |client: String| limiter.decide_in_memory(&[claim(&rule, &client)]).outcome == Outcome::Admitted;
        let refused = || (0..40).map(|index| format!("refused {index}"));
        refused().for_each(|client| while admits(client.clone()) {});
        assert!((0..30_000).all(|index| admits(index.to_string())));
        assert!(!refused().any(admits));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_finds_the_queue_full_is_refused_and_charged_nothing() {
    let fleet = Fleet::in_memory().await;
    let budget = Budget::LeakyBucket { rate: hourly(3_600_000), burst: 1, warmup: Duration::ZERO };
    let queue = Rule::new("queue", &budget, Policy { max_wait: HOUR, ..Policy::default() });
    let quota = rule("quota", Budget::FixedWindow(hourly(20_000)));
    let claims = [claim(&queue, "a"), claim(&quota, "a")];
    assert_eq!(fleet.admits(10_500, &claims).await, 5_001);
    assert_eq!(fleet.acquire(&claims[1..]).await.readings[0].remaining, 14_998);
}
