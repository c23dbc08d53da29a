//! Limits inside an application.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};
use tidegate::embed::{Budget, Denied, Key, LimitLayer, Rate, Redis as RedisSettings, Store};
use tower::{Layer, ServiceExt, service_fn};

use super::{Site, one_limit};
use crate::support::eventually;
use crate::support::redis::Redis;

const DAY: Duration = Duration::from_secs(86_400);

fn daily(permits: u64) -> Budget {
    Budget::SlidingWindow(Rate { permits, window: DAY })
}

#[tokio::test]
async fn an_application_and_a_proxy_share_a_budget_through_redis() {
    let redis = Redis::start();
    let limit = one_limit("key: 'header:x-api-key', rate: 5/day");
    let site = Site::start(&format!("{limit}redis: {{url: '{}', timeout: 10s}}", redis.url())).await;
    eventually("Redis is up", async || site.metric("tidegate_store_up", &[]).await == 1.0).await;
    let settings = RedisSettings { timeout: Duration::from_secs(10), ..RedisSettings::at(redis.url()) };
    let limit = Store::redis_with(&settings).await.unwrap().limit("l", daily(5)).unwrap();

    assert_eq!(limit.check("a", 3).await.unwrap().remaining, 2);
    assert_eq!(site.admits(4, || site.keyed("a")).await, 2);
    assert!(matches!(limit.check("a", 1).await, Err(Denied::Limited { .. })));
}

#[tokio::test(start_paused = true)]
async fn waiting_ends_when_the_cost_fits_and_never_starts_if_it_cannot() {
    let limit = Store::memory().limit("l", Budget::FixedWindow(Rate { permits: 2, window: DAY })).unwrap();
    let start = tokio::time::Instant::now();
    for _ in 0..2 {
        limit.wait("a", 2).await.unwrap();
    }
    assert_eq!(start.elapsed().as_secs(), DAY.as_secs());
    assert_eq!(limit.wait("a", 3).await.unwrap_err(), Denied::ImpossibleCost);
}

#[test]
fn a_limit_that_cannot_be_counted_is_refused() {
    let rate = |permits, window| Rate { permits, window };
    for (name, budget, words) in [
        ("{l}", daily(1), "a name"),
        ("l", daily(u64::MAX), "at most 1000000000000"),
        ("l", Budget::Concurrency(u64::MAX), "at most 1000000000000"),
        ("l", Budget::TokenBucket { rate: rate(u64::MAX, DAY), burst: 1 }, "at most 1000000000000"),
        ("l", Budget::SlidingLog(rate(200_000_000, DAY)), "a sliding_log"),
        ("l", Budget::FixedWindow(rate(1, Duration::ZERO)), "a window"),
        ("l", Budget::FixedWindow(rate(1, Duration::from_micros(1500))), "a window"),
        ("l", Budget::FixedWindow(rate(1, DAY * 9999)), "a window"),
        ("l", Budget::LeakyBucket { rate: rate(1, DAY), burst: 1, warmup: Duration::MAX }, "a warm-up"),
        ("l", Budget::TokenBucket { rate: rate(1, DAY), burst: 10_000 }, "to refill"),
    ] {
        let error = Store::memory().limit(name, budget).err().expect(words);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn the_layer_holds_a_slot_as_long_as_the_body_lives() {
    let limit = Store::memory().limit("l", Budget::Concurrency(1)).unwrap();
    let layer = LimitLayer::new(limit, |_: &Request<()>| None::<Key>);
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
    let call = async || tokio::spawn(service.clone().oneshot(Request::new(()))).await.unwrap().unwrap();

    let first = call().await;
    assert_eq!(call().await.headers()["retry-after"], "1");
    drop(first);
    assert_eq!(call().await.status(), 200);
}
