//! What a replica knows, the store cannot make it forget.

use std::time::Duration;

use tokio::time::sleep;

use super::fleet::{Fleet, YEARS, admitted, every_algorithm, millis};
use super::store::Network;
use crate::config::{Budget, Policy};
use crate::limit::adjustment::Adjustment;
use crate::limit::algorithm::tests::rate;

fn lost_states(fleet: &Fleet) -> u64 {
    fleet.replicas.iter().map(|(limiter, _)| limiter.lost_states()).sum()
}

#[tokio::test(start_paused = true)]
async fn an_evicted_count_is_put_back_before_a_crowd_gets_through() {
    for budget in &every_algorithm(100, YEARS) {
        for used in [3, 99] {
            let mut fleet = Fleet::new(0, 1, budget, Policy::default());
            assert_eq!(fleet.admits(0, used).await, used as u64);
            fleet.server().model.0.clear();
            fleet.send(50_000, millis(4), 1).await;
            assert_eq!(admitted(&fleet.records().await), 100 - used as u64, "{budget:?}");
            assert_eq!(lost_states(&fleet), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_empty_restart_even_a_stranger_finds_the_count_and_the_outage_on_top() {
    for budget in &every_algorithm(100, YEARS) {
        let mut fleet = Fleet::new(0, 3, budget, Policy::default());
        assert_eq!(fleet.admits(0, 30).await + fleet.admits(1, 30).await, 60);
        fleet.server().network = Network::Down;
        assert_eq!(fleet.admits(1, 5).await, 5);
        fleet.server().lose_everything();
        fleet.server().network = Network::Well;
        sleep(millis(500)).await;
        assert_eq!(fleet.admits(2, 100).await, 35, "{budget:?}");
        assert!(lost_states(&fleet) > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failover_to_an_older_copy_is_brought_up_to_date() {
    for budget in &every_algorithm(100, YEARS) {
        let mut fleet = Fleet::new(0, 2, budget, Policy::default());
        fleet.admits(0, 50).await;
        let copy = fleet.server().model.clone();
        fleet.admits(0, 40).await;
        fleet.server().network = Network::Down;
        sleep(millis(500)).await;
        fleet.server().model = copy;
        fleet.server().network = Network::Well;
        sleep(millis(500)).await;
        assert_eq!(fleet.admits(1, 100).await, 10, "{budget:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_operator_clears_a_ban_or_a_count() {
    let policy = Policy { ban: Duration::from_secs(3600), ..Policy::default() };
    for (adjustment, then) in [(Adjustment::Look, 0), (Adjustment::Unban, 0), (Adjustment::Reset, 5)] {
        let mut fleet = Fleet::new(0, 2, &Budget::FixedWindow(rate(5, 600)), policy);
        assert_eq!(fleet.admits(0, 6).await, 5);
        fleet.server().model.0.clear();
        sleep(millis(1000)).await;
        let claim = fleet.usual.claims[0].clone();
        assert!(fleet.adjust(0, &claim, Adjustment::Look).await.banned);
        fleet.adjust(1, &claim, adjustment).await;
        sleep(millis(1000)).await;
        assert_eq!(fleet.adjust(0, &claim, Adjustment::Look).await.banned, adjustment == Adjustment::Look);
        assert_eq!((fleet.admits(0, 9).await, lost_states(&fleet)), (then, 1), "{adjustment:?}");
    }
}
