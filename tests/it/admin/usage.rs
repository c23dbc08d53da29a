//! What support and billing do: lists, plans and the last period's total.

use std::collections::HashSet;

use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate::fingerprint::Fingerprint;

use super::{answer, client, column, limited, limiting, post, sharing, show, statuses};
use crate::stores::servers::Cluster;
use crate::support::redis::Redis;
use crate::support::{Proxy, eventually};

const PLANS: &str =
    "rate: 2/hour, overrides: [{name: pro, rate: 5/hour}, {name: filed, keys: [f], rate: 1/hour}]";

async fn is_on(proxy: &Proxy, key: &str, plan: Value) {
    eventually(&format!("{key} is on {plan}"), async || show(proxy, key).await["plan"] == plan).await;
}

#[tokio::test]
async fn every_algorithm_is_listed_heaviest_first_in_every_kind_of_store() {
    let (redis, cluster) = (Redis::start(), Cluster::start().await);
    let algorithms = ["sliding_window", "sliding_log", "fixed_window", "token_bucket", "calendar"];
    // The names also have what is special to SCAN, and one starts as another's keys do.
    let names = ["l", "l:sw:604800000", "[l]*", "?", "m"];
    let limits = names.iter().zip(algorithms).map(|(name, algorithm)| {
        format!(
            "'{name}': {{key: 'header:x-api-key', rate: 10/week, algorithm: {algorithm}, all_routes: true}}"
        )
    });
    let limits = Vec::from_iter(limits).join(", ");
    for store in [String::new(), sharing(&redis), format!("redis: {{url: '{}', timeout: 10s}}", cluster.url)]
    {
        let proxy =
            Proxy::start(&format!("limits: {{{limits}}}\nroutes: [{{path: /, respond: {{}}}}]\n{store}"))
                .await;
        for (key, count) in [("sesame-a", 2), ("sesame-b", 9), ("sesame-c", 5), ("sesame-d", 8)] {
            statuses(&proxy, key, count).await;
        }
        for name in names {
            answer(&proxy, &format!("ban {name} sesame-a")).await;
            let listed = answer(&proxy, &format!("list {name}")).await;
            assert_eq!(column(&listed, "used"), json!([9, 8, 5, 2]), "{name} {store}");
            assert!(!listed.to_string().contains("sesame"));
            assert_eq!(
                column(&answer(&proxy, &format!("list {name} --over 80%")).await, "used"),
                json!([9, 8])
            );
            let banned = answer(&proxy, &format!("list {name} --banned")).await;
            assert_eq!(column(&banned, "fingerprint"), json!([Fingerprint::of("sesame-a").to_string()]));
            assert!(banned["clients"][0]["ban_ends"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
        }
    }
}

#[tokio::test]
async fn pages_hold_each_client_once_and_a_file_of_keys_is_answered_in_order() {
    let cluster = Cluster::start().await;
    let proxy = limited(PLANS, &format!("redis: {{url: '{}', timeout: 10s}}", cluster.url)).await;
    let (folder, keys) = (TempDir::new().unwrap(), Vec::from_iter((0..1200).map(|n| format!("k{n}"))));
    let file = folder.path().join("keys.csv");
    std::fs::write(&file, format!("\u{feff}{}\r\n", keys.join("\r\n"))).unwrap();
    answer(&proxy, &format!("ban l --keys-file {}", file.display())).await;
    statuses(&proxy, "other", 1).await;

    let (mut cursor, mut seen) = (Value::Null, Vec::new());
    while seen.is_empty() || !cursor.is_null() {
        let page = post(&proxy, "list", json!({"limit": "l", "count": 500, "cursor": cursor})).await.json();
        seen.extend(
            page["clients"].as_array().unwrap().iter().map(|client| client["fingerprint"].to_string()),
        );
        cursor = page["next"].clone();
    }
    assert_eq!((seen.len(), HashSet::<_>::from_iter(&seen).len()), (1201, 1201));
    assert!(seen[0].contains(&Fingerprint::of("other").to_string()));
    assert_eq!(post(&proxy, "list", json!({"limit": "l", "cursor": "1.500"})).await.status, 410);

    let assigned = answer(&proxy, &format!("plan l --keys-file {} --to pro", file.display())).await;
    assert_eq!(column(&assigned, "key"), json!(keys));
    assert_eq!(column(&answer(&proxy, "list l --assigned").await, "limit"), json!(vec![5; 1200]));
}

#[tokio::test]
async fn permits_that_a_replica_holds_in_advance_are_not_billed() {
    let redis = Redis::start();
    let (options, store) = ("rate: 100000/month", sharing(&redis));
    let (busy, asked) = tokio::join!(limited(options, &store), limited(options, &store));
    futures_util::future::join_all((0..4).map(|_| statuses(&busy, "a", 25))).await;
    eventually("the figure is exact", async || show(&asked, "a").await["used"] == 100).await;
    assert_eq!(column(&answer(&asked, "list l").await, "used"), json!([100]));
}

#[tokio::test]
async fn a_list_shows_a_key_only_where_it_may_and_a_plan_that_a_request_chose() {
    let redis = Redis::start();
    let options =
        "rate: 1/hour, ban: 1h, overrides: [{name: gold, when: {'header:x-tier': gold}, rate: 9/hour}]";
    for store in [String::new(), sharing(&redis)] {
        let proxy = limited(&format!("{options}, reveal_keys: true"), &store).await;
        for _ in 0..3 {
            proxy.get("/").header("x-api-key", "=1+\"2\"").header("x-tier", "gold").await;
        }
        let rows = async || {
            let listed = answer(&proxy, "list l").await;
            json!([column(&listed, "key"), column(&listed, "limit")])
        };
        eventually("the key shows", async || rows().await == json!([["=1+\"2\""], [9]])).await;
        let csv = String::from_utf8(client(&proxy, "list l --csv", "").await.stdout).unwrap();
        let start =
            format!("\"l\",'{},\"'=1+\"\"2\"\"\",\"gold\",false,,9,3,6,", Fingerprint::of("=1+\"2\""));
        assert!(csv.starts_with("\u{feff}name,") && csv.lines().nth(1).unwrap().starts_with(&start), "{csv}");

        proxy.reload(&limiting(options, &store)).await;
        statuses(&proxy, "sesame", 2).await;
        proxy.statuses(2, "/").await;
        let banned = async || column(&answer(&proxy, "list l --banned").await, "key").to_string();
        eventually("the address shows", async || banned().await.contains("ip:127.0.0.1")).await;
        let all = rows().await.to_string();
        assert!(!all.contains("=1") && !all.contains("sesame"), "{all}");
    }
}

#[tokio::test]
async fn a_plan_reaches_the_fleet_keeps_the_use_and_outlives_every_replica() {
    let redis = Redis::start();
    let store = sharing(&redis);
    let (first, second) = tokio::join!(limited(PLANS, &store), limited(PLANS, &store));
    assert_eq!(statuses(&second, "sesame", 3).await, [200, 200, 429]);
    let assigned = answer(&first, "plan l sesame --to pro").await;
    assert_eq!(json!([assigned["assigned"], assigned["used"], assigned["remaining"]]), json!([true, 2, 3]));
    answer(&first, "plan l f --to pro").await;
    is_on(&second, "f", json!("pro")).await;
    assert_eq!(statuses(&second, "sesame", 4).await, [200, 200, 200, 429]);
    assert!(!redis.cli(&["zrange", "tidegate:v1:plans:{u0}", "0", "-1"]).contains("sesame"));

    drop((first, second));
    let later = limited(PLANS, &store).await;
    assert_eq!(statuses(&later, "f", 2).await, [200, 200]);
    assert_eq!(answer(&later, "plan l f --clear").await["plan"], "filed");
    let downgraded = answer(&later, "plan l sesame --clear").await;
    assert_eq!(json!([downgraded["used"], downgraded["limit"]]), json!([5, 2]));
}

#[tokio::test]
async fn a_plan_ends_on_time_with_or_without_redis() {
    let redis = Redis::start();
    for store in [String::new(), sharing(&redis)] {
        let proxy = limited(PLANS, &store).await;
        assert!(answer(&proxy, "plan l b --to pro --for 1h").await["plan_ends"].is_string());
        answer(&proxy, "plan l a --to pro --for 1s").await;
        is_on(&proxy, "a", Value::Null).await;
        proxy.reload(&limiting(PLANS, &store)).await;
        assert_eq!((statuses(&proxy, "a", 3).await[2], statuses(&proxy, "b", 3).await[2]), (429, 200));
    }
}

#[tokio::test]
async fn plans_that_redis_loses_are_put_back_and_cleared_ones_are_not() {
    let mut redis = Redis::start();
    let store = sharing(&redis);
    let (first, second) = tokio::join!(limited(PLANS, &store), limited(PLANS, &store));
    for command in ["plan l gone --to pro", "plan l gone --clear", "plan l kept --to pro"] {
        answer(&first, command).await;
    }
    is_on(&second, "kept", json!("pro")).await;
    drop(first);
    for lose in [Redis::restart, |redis: &mut Redis| drop(redis.cli(&["flushall"]))] {
        lose(&mut redis);
        let is_back = async || redis.cli(&["zrange", "tidegate:v1:plans:{u0}", "0", "-1"]).contains("pro");
        eventually("the plans are back", is_back).await;
        let newcomer = limited(PLANS, &store).await;
        is_on(&newcomer, "kept", json!("pro")).await;
        assert_eq!(show(&newcomer, "gone").await["plan"], Value::Null);
    }
}

#[tokio::test]
async fn a_change_that_ended_long_ago_leaves_redis() {
    let redis = Redis::start();
    let (id, times) = (format!("{}:l", Fingerprint::of("old")), ["0000000000000001"; 3].join(" "));
    let add = "redis.call('zadd', KEYS[1], 0, 'change:' .. ARGV[2] .. ' ' .. ARGV[1] .. '\\0pro\\0', \
        0, 'client:' .. ARGV[1] .. '\\0' .. ARGV[2], 0, 'ended:0000000000000001 ' .. ARGV[1])";
    redis.cli(&["eval", add, "1", "tidegate:v1:plans:{u0}", &id, &times]);
    let proxy = limited(PLANS, &sharing(&redis)).await;
    assert_eq!(show(&proxy, "old").await["plan"], Value::Null);
    answer(&proxy, "plan l a --to pro").await;
    assert_eq!(redis.cli(&["zcard", "tidegate:v1:plans:{u0}"]), "2");
}

#[tokio::test]
async fn a_plan_with_a_longer_window_takes_over_what_was_used() {
    let redis = Redis::start();
    for store in [String::new(), sharing(&redis)] {
        let proxy = limited("rate: 2/hour, overrides: [{name: pro, rate: 5/day}]", &store).await;
        statuses(&proxy, "a", 2).await;
        for command in ["plan l a --to pro", "plan l a --clear", "plan l a --to pro"] {
            assert_eq!(answer(&proxy, command).await["used"], 2, "{command}");
        }
        assert_eq!(statuses(&proxy, "a", 4).await, [200, 200, 200, 429]);
        assert_eq!(column(&answer(&proxy, "list l").await, "used"), json!([5]));
    }
}

#[tokio::test]
async fn the_last_periods_total_shows_before_and_after_the_next_request_and_a_reset() {
    const BACK_ONE_DAY: &str = "local key = redis.call('keys', '*:limit:*')[1] local old = redis.call('get', key) \
        local ends = struct.pack('<d', struct.unpack('<d', old, 34) - 86400e6) \
        redis.call('set', key, old:sub(1, 33) .. ends .. old:sub(42), 'keepttl') return redis.call('ttl', key)";
    let redis = Redis::start();
    let start = async || limited("rate: 9/day, algorithm: calendar", &sharing(&redis)).await;
    statuses(&start().await, "a", 7).await;
    assert!(redis.cli(&["eval", BACK_ONE_DAY, "0"]).parse::<u64>().unwrap() > 86_400);

    let proxy = start().await;
    let figures = |client: &Value| json!([client["used"], client["previous"]]);
    assert_eq!(figures(&answer(&proxy, "list l").await["clients"][0]), json!([0, 7]));
    statuses(&proxy, "a", 2).await;
    assert_eq!(figures(&show(&proxy, "a").await), json!([2, 7]));
    assert_eq!(figures(&answer(&proxy, "reset l a").await), json!([0, 7]));
}

#[tokio::test]
async fn a_redis_that_forbids_scan_says_so_and_goes_on_counting() {
    let redis = Redis::with("user default on nopass ~* &* +@all -scan");
    let proxy = limited(PLANS, &sharing(&redis)).await;
    let refused = post(&proxy, "list", json!({"limit": "l"})).await;
    assert!(refused.status == 503 && refused.text().contains("ACL"), "{refused:?}");
    assert_eq!(proxy.metric("tidegate_store_up", &[]).await, 1.0);
}
