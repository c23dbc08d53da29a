//! Cluster, passwords, ACL users, Valkey, and the messages for a URL that does not fit.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tidegate::clock::Clock;
use tidegate::config::{self, Budget, Policy};
use tidegate::limit::{Adjustment, Limiter, Outcome, Rule};

use super::servers::{Cluster, THIRDS};
use super::{admits, await_store, patient, replica};
use crate::limiter::{Fleet, claim, hourly, rule};
use crate::support::eventually;
use crate::support::redis::{Redis, spare_port};

/// Uses every command that the scripts have, and must never fall back.
async fn exercise(url: &str) {
    let fleet = Fleet::at(url).await;
    let budgets = [Budget::SlidingWindow(hourly(3)), Budget::SlidingLog(hourly(3)), Budget::Concurrency(3)];
    for rule in budgets.map(|budget| rule("l", budget)) {
        let claims = [claim(&rule, "a")];
        assert_eq!(fleet.admits(9, &claims).await, 3);
        fleet.replicas[0].adjust(&rule, claims[0].client, Adjustment::Reset).await.unwrap();
    }
    fleet.replicas[0].post("b", b"note".into(), Duration::from_secs(60)).await.unwrap();
    assert_eq!(
        fleet.replicas[1].read("b").await.unwrap(),
        [(fleet.replicas[0].replica_id(), b"note".into())]
    );
    fleet.replicas[0].shutdown().await;
    assert!(fleet.replicas.iter().all(|replica| replica.store_up() == Some(true)));
}

async fn logs(url: &str, words: &str) -> String {
    let proxy = replica(&format!("'{url}'"), "rate: 1/hour").await;
    eventually(words, async || proxy.log().contains(words)).await;
    assert_eq!(admits(&proxy, 2, "a").await, 1);
    proxy.log()
}

#[tokio::test]
async fn valkey_works() {
    let valkey = Redis::launch(Command::new("valkey-server"), "", &["--save", ""]);
    exercise(&valkey.url()).await;
}

#[tokio::test]
async fn the_acl_rule_in_the_docs_is_enough() {
    let page = include_str!("../../../docs/redis.md");
    let user = page.lines().find_map(|line| line.strip_prefix("ACL SETUSER ")).unwrap();
    let redis = Redis::with(&format!("user default off\nuser {}", user.replace("PASSWORD", "p@ss")));
    for database in [0, 2] {
        exercise(&format!("redis://tidegate:p%40ss@127.0.0.1:{}/{database}", redis.port)).await;
    }
}

#[tokio::test]
async fn a_password_file_is_read_again_on_reconnecting() {
    let (redis, file) = (Redis::with("requirepass first"), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "first\r\n").unwrap();
    let config =
        format!("{{url: '{}', timeout: 2s, password_file: '{}'}}", redis.url(), file.path().display());
    let proxy = replica(&config, "rate: 2/hour").await;
    await_store(&proxy, true).await;
    redis.cli(&["-a", "first", "config", "set", "requirepass", "second"]);
    redis.cli(&["-a", "second", "client", "kill", "type", "normal"]);
    eventually("the old password is refused", async || proxy.log().contains("WRONGPASS")).await;
    std::fs::write(&file, "second").unwrap();
    await_store(&proxy, true).await;
}

/// A Cluster with one member acts like such a service: it redirects nothing, and keeps slots apart.
#[tokio::test]
async fn a_sharded_service_behind_one_address_needs_no_setting() {
    let service = Cluster::of("", &[["0", "16383"]]).await;
    exercise(&service.shards[0].url()).await;
    let fleet = Fleet::at(&service.shards[0].url()).await;
    let (site, user) =
        (rule("site", Budget::FixedWindow(hourly(30))), rule("user", Budget::SlidingLog(hourly(1))));
    for index in 0..32 {
        let claims = [claim(&site, "all"), claim(&user, &index.to_string())];
        assert_eq!(fleet.admits(2, &claims).await, usize::from(index < 30), "client {index}");
    }
    assert_eq!(service.shards[0].cli(&["keys", "*:user:*:set"]).lines().count(), 30);
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_named_and_never_printed() {
    let redis = Redis::with("requirepass right");
    let log = logs(&format!("redis://:hunter2@127.0.0.1:{}", redis.port), "password").await;
    assert!(!log.contains("hunter2"));
    logs(&redis.url(), "password").await;
}

#[tokio::test]
async fn a_url_of_the_wrong_kind_is_told_what_to_write() {
    let (cluster, single) = (Cluster::start().await, Redis::start());
    for shard in &cluster.shards {
        logs(&shard.url(), "write redis-cluster://").await;
    }
    logs(&format!("redis-cluster://127.0.0.1:{}", single.port), "write redis://").await;
}

#[tokio::test]
async fn stacked_limits_are_all_or_nothing_across_shards() {
    let cluster = Cluster::start().await;
    exercise(&cluster.url).await;
    let fleet = Fleet::at(&cluster.url).await;
    let (site, user) =
        (rule("site", Budget::SlidingWindow(hourly(150))), rule("user", Budget::SlidingLog(hourly(2))));
    for index in 0..80 {
        let claims = [claim(&site, "all"), claim(&user, &index.to_string())];
        assert_eq!(fleet.admits(4, &claims).await, if index < 75 { 2 } else { 0 }, "client {index}");
    }
    eventually("a refusal cost nothing", async || {
        let client = claim(&user, "79").client;
        fleet.replicas[0].adjust(&user, client, Adjustment::Look).await.unwrap().remaining == 2
    })
    .await;
    assert!(cluster.shards.iter().all(|shard| !shard.cli(&["keys", "*:limit:*"]).is_empty()));
}

#[tokio::test]
async fn a_frozen_shard_affects_only_its_own_keys() {
    let cluster = Cluster::start().await;
    let proxy = replica(&patient(&cluster.url), "rate: 5/hour, on_store_failure: deny").await;
    await_store(&proxy, true).await;
    cluster.shards[0].signal(Signal::STOP);
    await_store(&proxy, false).await;
    let mut denied = 0;
    for client in (0..64).map(|client| client.to_string()) {
        // The first shard has the first five of the sixteen tags.
        let is_frozen = tidegate::fingerprint::Fingerprint::of(&client).bits() >> 124 < 5;
        assert_eq!(super::status(&proxy, &client).await, if is_frozen { 503 } else { 200 });
        denied += usize::from(is_frozen);
    }
    assert!(denied > 0);
}

#[tokio::test]
async fn moving_slots_under_load_loses_no_count() {
    move_slots_under_load(Cluster::start().await).await;
}

#[tokio::test]
async fn a_cluster_may_name_its_members_by_port_alone() {
    move_slots_under_load(Cluster::of("cluster-preferred-endpoint-type unknown-endpoint", &THIRDS).await)
        .await;
}

async fn move_slots_under_load(cluster: Cluster) {
    let (source, target) = (&cluster.shards[0], cluster.join());
    let [source_id, target_id] = [source, &target].map(|node| node.cli(&["cluster", "myid"]));
    eventually("the new member is in", async || {
        let knows_it = |shard: &Redis| shard.cli(&["cluster", "nodes"]).contains(&target_id);
        cluster.shards.iter().all(knows_it) && target.cli(&["cluster", "info"]).contains("cluster_state:ok")
    })
    .await;
    let fleet = Fleet::at(&cluster.url).await;
    let rules = [Budget::SlidingWindow(hourly(100)), Budget::FixedWindow(hourly(100))];
    let [window, fixed] = rules.map(|budget| Rule::new("l", &budget, Policy::default()));
    let clients: Vec<_> = (0..96).map(|client| client.to_string()).collect();
    let mut rounds = 0;
    let mut round = async || {
        let requests = clients
            .iter()
            .map(async |client| fleet.acquire(&[claim(&window, client), claim(&fixed, client)]).await);
        for decision in futures_util::future::join_all(requests).await {
            let fell_back = decision.readings.iter().any(|reading| reading.fell_back);
            assert!(decision.outcome == Outcome::Admitted && !fell_back, "round {rounds}: {decision:?}");
            assert_eq!(decision.readings[0].remaining, 99 - rounds);
        }
        rounds += 1;
    };
    round().await;
    for slot in ["511", "1535"] {
        assert_eq!(target.cli(&["cluster", "setslot", slot, "importing", &source_id]), "OK");
        assert_eq!(source.cli(&["cluster", "setslot", slot, "migrating", &target_id]), "OK");
        // A replica probes as it connects. The probe's keys are in the first slot, and it deletes one on its way.
        let config = config::Redis { timeout: Duration::from_secs(10), ..config::Redis::at(&cluster.url) };
        let newcomer = Limiter::with_redis(&config, 10, Clock::system()).unwrap();
        newcomer.ready().await.unwrap();
        assert_eq!(newcomer.store_up(), Some(true));
        while let keys @ [_, ..] =
            source.cli(&["cluster", "getkeysinslot", slot, "3"]).lines().collect::<Vec<_>>().as_slice()
        {
            source.cli(
                &[&["migrate", "127.0.0.1", &target.port.to_string(), "", "0", "5000", "keys"], keys]
                    .concat(),
            );
            round().await;
        }
        for node in [&target].into_iter().chain(&cluster.shards) {
            node.cli(&["cluster", "setslot", slot, "node", &target_id]);
        }
        round().await;
    }
    assert!(rounds > 4 && !target.cli(&["keys", "*:limit:*"]).is_empty());
}

#[tokio::test]
async fn one_call_carries_all_the_hash_tags_of_a_server() {
    let config = format!("cluster-enabled yes\ncluster-port {}", spare_port());
    for program in ["redis-server", "valkey-server"] {
        let server = Redis::launch(Command::new(program), &config, &["--save", ""]);
        server.cli(&["cluster", "addslotsrange", "0", "16383"]);
        eventually("the cluster forms", async || server.cli(&["cluster", "info"]).contains("state:ok")).await;
        let fleet = Fleet::at(&format!("redis-cluster://127.0.0.1:{}", server.port)).await;
        let rules = [Budget::SlidingWindow(hourly(1)), Budget::SlidingLog(hourly(1))].map(|it| rule("l", it));
        let claims = Vec::from_iter((0..200).map(|client| [claim(&rules[client % 2], &client.to_string())]));
        for (replica, expected) in fleet.replicas.iter().zip([Outcome::Admitted, Outcome::Refused]) {
            let decisions = futures_util::future::join_all(claims.iter().map(|it| replica.acquire(it))).await;
            assert!(decisions.iter().all(|decision| decision.outcome == expected), "{program}");
        }
        // Each call that wrote has left its reply under the tag of its shard.
        assert!(server.cli(&["keys", "*:reply:*"]).lines().all(|key| key.contains("{u0}")), "{program}");
    }
}
