//! The alerts and the Grafana dashboard, against a real Prometheus.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use super::{documents, path, succeeds, text};
use crate::support::redis::Redis;
use crate::support::{Call, Proxy, Tool, eventually};

#[test]
fn promtool_accepts_the_config_and_the_alerts_pass_their_tests() {
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        succeeds(Command::new("promtool").args(arguments).current_dir(path("prometheus")));
    }
}

#[tokio::test]
async fn every_grafana_query_and_alerted_metric_has_data_in_a_real_prometheus() {
    let redis = Redis::start();
    let busy = Proxy::start("routes: [{path: /, respond: {status: 429}}]").await;
    let proxy = Proxy::start(&format!(
        "
        redis: {}
        upstreams: {{api: 'http://{}'}}
        limits: {{l: {{rate: 1/hour}}}}
        routes: [{{path: /, upstream: api}}, {{path: /limited, upstream: api, limits: [l]}}]
        ",
        redis.url(),
        busy.address,
    ))
    .await;
    proxy.statuses(1, "/").await;
    proxy.statuses(2, "/limited").await;
    let (_running, prometheus) = prometheus_scraping(&proxy).await;

    for query in grafana_queries().into_iter().chain(alerted_metrics()) {
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("query", &query).finish();
        eventually(&query, async || {
            let answer = Call::new(prometheus, "GET", &format!("/api/v1/query?{form}")).await.json();
            assert_eq!(answer["status"], "success", "{answer}");
            answer["data"]["result"] != json!([])
        })
        .await;
    }
}

async fn prometheus_scraping(proxy: &Proxy) -> (Tool, SocketAddr) {
    let job = json!({
        "job_name": "tidegate",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [proxy.admin]}],
    });
    let config = proxy.path("prometheus.yml");
    fs::write(&config, json!({"scrape_configs": [job]}).to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--web.listen-address=127.0.0.1:0", "--storage.tsdb.path=data"]);
    let tool = Tool::start(command.arg("--config.file").arg(config));
    tool.said_after("Server is ready").await;
    let address = tool.said_after("\"Listening on\" address=").await.parse().unwrap();
    (tool, address)
}

fn grafana_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&text("grafana/tidegate.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    let filled = |query: &str| query.replace("$__rate_interval", "1m").replace("$job", "tidegate");
    queries.map(filled).collect()
}

fn alerted_metrics() -> Vec<String> {
    let rules = documents(&text("prometheus/alerts.yml"))[0].to_string();
    let name = Regex::new("tidegate_[a-z_]+").unwrap();
    name.find_iter(&rules).map(|found| found.as_str().into()).collect()
}
