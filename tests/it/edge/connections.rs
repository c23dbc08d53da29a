//! Who may connect, and how many at once.

use std::process::Command;

use super::{GET, echo_behind_proxy, forwarding_to};
use crate::support::{Proxy, Raw, eventually};

const BEHIND_A_BALANCER: &str =
    "listen: {address: 127.0.0.1:0, proxy_protocol: true}\ntrusted_proxies: 127.0.0.1";

async fn served(proxy: &Proxy, preamble: &str) -> (Raw, Option<u16>) {
    let mut client = Raw::connect(proxy.address).await;
    let status = client.send(format!("{preamble}{GET}")).await.status().await;
    (client, status)
}

#[tokio::test]
async fn max_connections_turns_the_next_one_away_until_one_closes() {
    let (_echo, proxy) = echo_behind_proxy("max_connections: 2").await;
    let [first, second, third] =
        [served(&proxy, "").await, served(&proxy, "").await, served(&proxy, "").await];
    assert_eq!([first.1, second.1, third.1], [200, 200, 503].map(Some));
    let labels = [("route", "(none)"), ("status", "503")];
    assert_eq!(proxy.metric("tidegate_requests_total", &labels).await, 1.0);
    drop(first);
    eventually("there is room", async || served(&proxy, "").await.1 == Some(200)).await;
}

#[tokio::test]
async fn a_connection_that_is_turned_away_is_told_when_to_return_and_not_to_cache_that() {
    let (_echo, proxy) = echo_behind_proxy("max_connections: 1").await;
    let _first = served(&proxy, "").await;
    let refusal = proxy.get("/").await;
    assert_eq!(
        (refusal.header("retry-after"), refusal.header("cache-control")),
        (Some("1"), Some("no-store"))
    );
    assert_eq!(refusal.json()["status"], 503);
}

#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let (_echo, proxy) = echo_behind_proxy("max_connections_per_ip: 1").await;
    let first = served(&proxy, "").await;
    assert_eq!(served(&proxy, "").await.1, Some(429));
    assert_eq!(proxy.get("/").from("127.0.0.2").await.status, 200);
    drop(first);
    eventually("there is room", async || served(&proxy, "").await.1 == Some(200)).await;
}

#[tokio::test]
async fn behind_a_balancer_each_named_client_or_ipv6_network_counts_for_itself() {
    let (_echo, proxy) = echo_behind_proxy(&format!("{BEHIND_A_BALANCER}\nmax_connections_per_ip: 1")).await;
    let mut open = Vec::new();
    for (source, status) in [
        ("TCP4 203.0.113.1 127.0.0.1 1 80", 200),
        ("TCP4 203.0.113.2 127.0.0.1 1 80", 200),
        ("TCP4 203.0.113.1 127.0.0.1 2 80", 429),
        ("TCP6 2001:db8::1 ::1 1 80", 200),
        ("TCP6 2001:db8::2 ::1 1 80", 429),
        ("UNKNOWN", 200),
        ("UNKNOWN", 200),
    ] {
        let (client, got) = served(&proxy, &format!("PROXY {source}\r\n")).await;
        assert_eq!(got, Some(status), "{source}");
        open.push(client);
    }
}

#[tokio::test]
async fn the_proxy_protocol_is_required_and_only_from_trusted_peers() {
    let (echo, proxy) = echo_behind_proxy(BEHIND_A_BALANCER).await;
    assert_eq!(served(&proxy, "").await.1, None);
    let stranger = tokio::net::TcpSocket::new_v4().unwrap();
    stranger.bind(([127, 0, 0, 2], 0).into()).unwrap();
    let mut stranger = Raw(stranger.connect(proxy.address).await.unwrap());
    assert_eq!(stranger.send(format!("PROXY UNKNOWN\r\n{GET}")).await.status().await, Some(403));
    assert_eq!(echo.seen(), [""; 0]);
}

#[tokio::test]
async fn an_idle_connection_closes_after_idle_timeout() {
    let (_echo, proxy) = echo_behind_proxy("idle_timeout: 1s").await;
    let (mut client, status) = served(&proxy, "").await;
    assert_eq!((status, client.until_closed().await.as_str()), (Some(200), ""));
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let (echo, first) = echo_behind_proxy("").await;
    let file = first.path("second.yaml");
    std::fs::write(&file, forwarding_to(&echo.url, &format!("listen: {}\nadmin: off", first.address)))
        .unwrap();
    let mut second = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let output = second.args(["run", "-c"]).arg(file).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains(&format!("{}: the port is already in use", first.address)), "{message}");
}
