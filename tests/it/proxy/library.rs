//! Limits inside an application.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};
use tidegate::embed::{
    Budget, Denied, Key, LimitLayer, OnStoreFailure, OpenError, Policy, Rate, Redis as RedisSettings, Scope,
    Store,
};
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
        (" ", daily(1), "a name"),
        (&"l".repeat(129), daily(1), "a name"),
        ("l", Budget::TokenBucket { rate: rate(1, DAY), burst: 0 }, "a burst is at least 1"),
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

#[test]
fn a_limit_may_have_the_name_that_run_gives_its_own() {
    for name in ["127.0.0.1:3000", "api.internal:443", "::1:3000"] {
        assert!(Store::memory().limit(name, daily(1)).is_ok(), "{name}");
    }
}

#[test]
fn an_option_is_refused_only_where_it_has_no_effect() {
    let plain = Policy::default();
    let (queue, ban) = (Policy { max_wait: DAY, ..plain }, Policy { ban: DAY, ..plain });
    let deny = Policy { on_store_failure: OnStoreFailure::Deny, ..plain };
    let local = |policy| Policy { scope: Scope::Local, ..policy };
    for (budget, policy, words) in [
        (daily(1), queue, "`max_wait` has no effect on a window"),
        (Budget::Concurrency(1), ban, "`ban` has no effect on a concurrency limit"),
        (daily(1), local(deny), "`on_store_failure` has no effect"),
        (daily(1), Policy { refundable: true, ..plain }, "`refundable` is for the proxy"),
        (daily(1), Policy { ban: Duration::MAX, ..plain }, "at most"),
    ] {
        let error = Store::memory().limit_with("l", budget, policy).err().expect(words);
        assert!(error.to_string().contains(words), "{error}");
    }

    let bucket = Budget::TokenBucket { rate: Rate { permits: 1, window: DAY }, burst: 1 };
    for (budget, policy) in
        [(bucket, queue), (Budget::Concurrency(1), queue), (daily(1), local(ban)), (daily(1), deny)]
    {
        assert!(Store::memory().limit_with("l", budget, policy).is_ok(), "{policy:?}");
    }
}

#[tokio::test]
async fn redis_settings_that_a_file_could_not_have_are_refused() {
    let redis = Redis::start();
    let good = || RedisSettings::at(redis.url());
    for (settings, words) in [
        (RedisSettings { prefix: "{a}".into(), ..good() }, "prefix: has a brace"),
        (RedisSettings { prefix: "a:limit".into(), ..good() }, "prefix: holds `:limit:`"),
        (RedisSettings { timeout: Duration::ZERO, ..good() }, "timeout: is too short"),
        (RedisSettings { timeout: Duration::MAX, ..good() }, "timeout: spans too long"),
        (RedisSettings { ca_file: Some("ca.pem".into()), ..good() }, "ca_file: has no effect without TLS"),
        (RedisSettings::at(redis.url() + "?password=SECRET"), "url: the URL has an unknown parameter"),
    ] {
        let error = Store::redis_with(&settings).await.err().expect(words);
        assert!(matches!(error, OpenError::Invalid(_)), "{error:?}");
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains("SECRET"), "{error}");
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
