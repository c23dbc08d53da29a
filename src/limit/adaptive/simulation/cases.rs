//! What a controller must do, and the traps that others have fallen into.

use fastrand::Rng;

use super::rivals::{MovingAverage, Probing};
use super::world::{Design, MAX, MIN, Run, World};
use crate::clock::SECOND;
use crate::limit::adaptive::controller::Controller;
use crate::limit::adaptive::round::Sample::{Failed, Void};

const SEEDS: u64 = 3;

/// Five times what 24 workers can do, which is 240 requests a second.
const OVERLOAD: World = World {
    seconds: 40,
    workers: |_| 24,
    offered: |_| 1200.0,
    replicas: |_| 3,
    work: |_, random| (0, about(100.0, random)),
    backlog: usize::MAX,
    timeout: 60 * SECOND,
    max_wait: 0,
};

/// The overload of benches/overload.py, where the capacity is 160 requests a second.
const DRILL: World = World {
    seconds: 19,
    offered: |_| 800.0,
    work: |_, random| (0, about(150.0, random)),
    max_wait: SECOND,
    ..OVERLOAD
};

const DRILL_WITH_A_BURST: World = World { offered: |time| if time < 0.1 { 4000.0 } else { 800.0 }, ..DRILL };

const HEALTHY_BURSTS: World = World {
    seconds: 70,
    workers: |_| 1000,
    offered: |time| if time % 2.0 < 0.4 { 1000.0 } else { 20.0 },
    work: |_, random| if random.u8(..5) == 0 { (1, about(500.0, random)) } else { (0, about(10.0, random)) },
    ..OVERLOAD
};

fn about(millis: f64, random: &mut Rng) -> f64 {
    millis * (0.8 + 0.4 * random.f64())
}

fn exponential(millis: f64, random: &mut Rng) -> f64 {
    -millis * (1.0 - random.f64()).ln()
}

fn ours() -> Box<dyn Design> {
    Box::new(Controller::new(MIN, MAX))
}

fn for_each_seed(world: World, check: impl Fn(&Run)) {
    (0..SEEDS).for_each(|seed| check(&world.run(seed, ours)));
}

/// At least 90% of `capacity` is served, within three times the idle p99 of 120 ms.
#[track_caller]
fn assert_settled((rate, p99): (i64, i64), capacity: i64) {
    assert!(rate * 10 >= capacity * 9 && p99 < 360, "{rate} of {capacity} a second, p99 {p99} ms");
}

#[track_caller]
fn assert_under(percent: f64, most: f64) {
    assert!(percent < most, "{percent}%");
}

#[test]
fn the_published_designs_each_miss_a_goal_that_ours_meets() {
    let designs: [(_, fn() -> _); 3] =
        [("ours", ours), ("moving average", MovingAverage::boxed), ("probing", Probing::boxed)];
    for (name, design) in designs {
        let (rate, p99) = World { seconds: 130, ..OVERLOAD }.run(0, design).served(10..120);
        let refused = HEALTHY_BURSTS.run(0, design).percent(Void, 10..70);
        println!(
            "{name}: overloaded, {rate} of 240 a second at p99 {p99} ms; healthy, {refused:.2}% refused"
        );
        assert_eq!(rate >= 216 && p99 < 360 && refused < 0.1, name == "ours", "{name}");
    }
}

#[test]
fn a_baseline_that_was_measured_under_load_does_not_drift_up() {
    for_each_seed(World { seconds: 300, ..OVERLOAD }, |run| {
        assert_settled(run.served(10..30), 240);
        assert_settled(run.served(270..290), 240);
    });
}

#[test]
fn a_flood_that_meets_the_limit_at_its_maximum_is_soon_worked_off() {
    for world in [DRILL, DRILL_WITH_A_BURST] {
        for_each_seed(world, |run| {
            let (rate, p99) = run.served(10..18);
            assert!(rate >= 144 && p99 < 540, "{rate} a second, p99 {p99} ms");
        });
    }
}

#[test]
fn after_a_start_into_an_overload_every_replica_has_slots_for_its_polite_clients() {
    for world in [DRILL, DRILL_WITH_A_BURST] {
        (0..20).for_each(|seed| assert_under(world.run(seed, ours).polite_refused(10..18), 1.0));
    }
}

#[test]
fn replicas_with_equal_traffic_get_similar_numbers() {
    for_each_seed(World { seconds: 14, ..DRILL }, |run| {
        assert!(run.limits.iter().all(|&limit| limit >= 5), "{:?}", run.limits);
    });
}

#[test]
fn replicas_that_join_an_overload_learn_the_true_baseline_and_get_a_share() {
    let world = World { seconds: 120, replicas: |time| 1 + (time as usize / 20).min(2), ..OVERLOAD };
    for_each_seed(world, |run| {
        assert_settled(run.served(70..110), 240);
        assert!(run.limits.iter().all(|limit| (3..24).contains(limit)), "{:?}", run.limits);
    });
}

#[test]
fn a_replica_whose_own_cut_hardly_shows_does_not_take_the_queue_for_the_baseline() {
    let world = World { seconds: 80, replicas: |_| 20, workers: |_| 160, offered: |_| 4000.0, ..OVERLOAD };
    for_each_seed(world, |run| assert_settled(run.served(40..75), 1600));
}

#[test]
fn it_settles_within_ten_seconds_when_capacity_halves_and_returns() {
    let workers = |time| if (20.0..40.0).contains(&time) { 12 } else { 24 };
    for_each_seed(World { seconds: 60, workers, ..OVERLOAD }, |run| {
        assert_settled(run.served(30..39), 120);
        assert_settled(run.served(50..59), 240);
    });
}

#[test]
fn load_that_creeps_up_does_not_take_the_baseline_with_it() {
    let world = World { seconds: 200, offered: |time| 100.0 + time, ..OVERLOAD };
    for_each_seed(world, |run| assert_settled(run.served(170..195), 240));
}

#[test]
fn a_healthy_service_is_never_throttled_to_probe_it() {
    let world = World { seconds: 200, offered: |_| 150.0, ..OVERLOAD };
    for_each_seed(world, |run| assert_under(run.percent(Void, 0..200), 0.1));
}

#[test]
fn a_mix_of_fast_and_slow_requests_is_not_taken_for_congestion() {
    let shifting = |time: f64, random: &mut Rng| match random.f64() < [0.02, 0.9][time as usize / 6 % 2] {
        true => (1, about(500.0, random)),
        false => (0, about(10.0, random)),
    };
    let on_one_route = |time, random: &mut Rng| (0, (HEALTHY_BURSTS.work)(time, random).1);
    for work in [HEALTHY_BURSTS.work, shifting, on_one_route] {
        for_each_seed(World { work, ..HEALTHY_BURSTS }, |run| assert_under(run.percent(Void, 0..70), 0.1));
    }
}

#[test]
fn first_requests_that_are_fast_by_chance_do_not_make_the_rest_look_late() {
    let world = World { seconds: 8, work: |_, random| (0, exponential(100.0, random)), ..HEALTHY_BURSTS };
    (0..20).for_each(|seed| assert_under(world.run(seed, ours).percent(Void, 0..8), 0.1));
}

#[test]
fn a_limit_that_traffic_does_not_reach_does_not_grow() {
    let world = World { seconds: 200, offered: |time| if time < 20.0 { 1200.0 } else { 30.0 }, ..OVERLOAD };
    for_each_seed(world, |run| assert!(run.limits.iter().all(|&limit| limit < 40), "{:?}", run.limits));
}

#[test]
fn a_service_that_becomes_slower_for_good_is_not_held_at_the_minimum() {
    let work = |time, random: &mut Rng| (0, about(if time < 10.0 { 50.0 } else { 200.0 }, random));
    let world = World { workers: |_| 1000, offered: |_| 600.0, work, ..OVERLOAD };
    for_each_seed(world, |run| assert_under(run.percent(Void, 20..40), 1.0));
}

#[test]
fn latencies_that_vary_widely_still_show_the_capacity() {
    let work = |_, random: &mut Rng| (0, exponential(100.0, random));
    for_each_seed(World { seconds: 120, work, ..OVERLOAD }, |run| {
        let (rate, p99) = run.served(30..110);
        assert!(rate >= 216 && p99 < 2 * 460, "{rate} a second, p99 {p99} ms");
    });
}

#[test]
fn timeouts_that_all_take_as_long_are_not_taken_for_a_steady_latency() {
    let world = World { timeout: SECOND / 4, ..OVERLOAD };
    for_each_seed(world, |run| assert_settled(run.served(20..39), 240));
}

#[test]
fn an_upstream_that_fails_rather_than_queues_is_spared_most_of_the_excess() {
    for_each_seed(World { backlog: 2, ..OVERLOAD }, |run| {
        assert_under(run.percent(Failed, 10..39), 5.0);
        assert!(run.served(10..39).0 >= 170, "{:?}", run.served(10..39));
    });
}

#[test]
fn long_polls_do_not_hold_up_the_controller() {
    let work =
        |_, random: &mut Rng| if random.u16(..200) == 0 { (1, 5e3) } else { (0, about(100.0, random)) };
    for_each_seed(World { work, ..OVERLOAD }, |run| assert_settled(run.served(15..34), 180));
}
