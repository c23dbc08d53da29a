//! The cost of one in-memory check, through the library API, and of reading one event of a model's
//! stream. Run with `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use futures_util::FutureExt;
use tidegate::embed::{Budget, Key, Limit, Period, Rate, Store};
use tidegate::measure::UsageReader;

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

fn usage(criterion: &mut Criterion) {
    let openai = r#"data: {"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1800000000,"model":"sample-model-2027-01-01","service_tier":"default","system_fingerprint":"fp_0123456789","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}"#;
    let anthropic = r#"event: content_block_delta
data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" a few words"}}"#;
    for (name, event) in [("usage in an OpenAI event", openai), ("usage in an Anthropic event", anthropic)] {
        let (event, mut reader) = (format!("{event}\n\n"), UsageReader::default());
        criterion.bench_function(name, |bencher| bencher.iter(|| reader.feed(black_box(event.as_bytes()))));
        black_box(reader.finish(0, false));
    }
}

fn brief() -> Criterion {
    Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1))
}

criterion_group! {
    name = benches;
    config = brief();
    targets = warm_key, other_keys, usage
}
criterion_main!(benches);
