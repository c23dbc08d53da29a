//! The cost of one in-memory check, through the library API. Run with `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use futures_util::FutureExt;
use tidegate::embed::{Budget, Key, Limit, Period, Rate, Store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// More than a benchmark can spend.
const AMPLE: Rate = Rate { permits: 1_000_000_000_000, window: Duration::from_secs(60) };

fn limit(budget: Budget) -> Limit {
    Store::memory().limit("bench", budget).expect("the budget is valid")
}

fn admits(limit: &Limit, key: impl Into<Key>) -> bool {
    limit.check(black_box(key), 1).now_or_never().expect("memory never waits").is_ok()
}

fn warm_key(criterion: &mut Criterion) {
    let (permits, timezone) = (AMPLE.permits, jiff::tz::TimeZone::UTC);
    let short = Rate { permits: 1_000_000, window: Duration::from_millis(10) };
    for (name, budget) in [
        ("sliding_window", Budget::SlidingWindow(AMPLE)),
        ("sliding_log", Budget::SlidingLog(short)),
        ("fixed_window", Budget::FixedWindow(AMPLE)),
        ("token_bucket", Budget::TokenBucket { rate: AMPLE, burst: permits }),
        ("calendar", Budget::Calendar { permits, period: Period::Month, timezone }),
        ("concurrency", Budget::Concurrency(1)),
    ] {
        let (limit, key) = (limit(budget), Key::from("client"));
        criterion.bench_function(name, |bencher| bencher.iter(|| assert!(admits(&limit, key))));
    }
}

fn other_keys(criterion: &mut Criterion) {
    let ample = limit(Budget::SlidingWindow(AMPLE));
    criterion.bench_function("key as text", |bencher| {
        bencher.iter(|| assert!(admits(&ample, "sk-0123456789abcdef")))
    });

    let spent = limit(Budget::SlidingWindow(Rate { permits: 1, ..AMPLE }));
    let key = Key::from("client");
    admits(&spent, key);
    criterion.bench_function("refusal", |bencher| bencher.iter(|| assert!(!admits(&spent, key))));

    let mut fresh = (0u64..).map(u64::to_le_bytes);
    fresh.by_ref().take(1_000_000).for_each(|key| assert!(admits(&ample, key)));
    criterion.bench_function("new key, full table", |bencher| {
        bencher.iter(|| fresh.next().map(|key| admits(&ample, key)))
    });
}

fn brief() -> Criterion {
    Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1))
}

criterion_group! {
    name = benches;
    config = brief();
    targets = warm_key, other_keys
}
criterion_main!(benches);
