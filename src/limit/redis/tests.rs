//! The client against a real Redis.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use rustix::process::Signal;

use super::client::Redis;
use super::endpoint::Endpoint;
use super::script::Script;
use super::test_server;
use crate::config;
use crate::limit::fleet::store::Failure;

fn config(server: &test_server::Redis, timeout: Duration) -> config::Redis {
    config::Redis { timeout, ..config::Redis::at(server.url()) }
}

#[tokio::test]
async fn calls_run_in_order_on_a_first_connection_and_after_a_script_flush() {
    let server = test_server::Redis::start();
    let redis = Redis::start(&config(&server, Duration::from_secs(10))).unwrap();
    let script = Script::new("return redis.call('INCR', KEYS[1])");
    for key in ["first", "flushed"].map(|key| [Bytes::from(key)]) {
        let mut calls = Vec::new();
        for _ in 0..200 {
            let mut call = Box::pin(redis.eval(0, &script, &key, &[]));
            assert!(futures_util::FutureExt::now_or_never(&mut call).is_none());
            calls.push(call);
            // Replies come in between the calls.
            tokio::task::yield_now().await;
        }
        let counts = join_all(calls).await.into_iter().map(|reply| reply.unwrap().as_u64().unwrap());
        assert_eq!(Vec::from_iter(counts), Vec::from_iter(1..=200));
        server.cli(&["script", "flush"]);
    }
}

#[tokio::test]
async fn a_call_may_outlast_the_timeout_while_earlier_ones_are_answered() {
    let server = test_server::Redis::start();
    let endpoint = Endpoint::new(&config(&server, Duration::from_secs(2))).unwrap();
    let connection = endpoint.connect(&endpoint.seeds[0]).await.unwrap();
    let slow = (0..12).map(|_| connection.command("BLPOP", vec!["nothing".into(), "0.25".into()]));
    assert!(join_all(slow).await.iter().all(Result::is_ok));
    assert!(connection.failure().is_none());
}

#[tokio::test]
async fn a_silent_server_is_away_before_its_callers_hear_of_it() {
    let server = test_server::Redis::start();
    let redis = Redis::start(&config(&server, Duration::from_secs(1))).unwrap();
    redis.ready().await.unwrap();
    server.signal(Signal::STOP);
    let script = Script::new("return 1");
    assert_eq!(redis.eval(0, &script, &[], &[]).await, Err(Failure::InDoubt));
    assert!(!redis.is_up(0) && !redis.is_whole());
    assert_eq!(redis.eval(0, &script, &[], &[]).await, Err(Failure::Away));
}
