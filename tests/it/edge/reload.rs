//! Changing the configuration of a running proxy.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;

use futures_util::future::join_all;

use super::{GET, echo_behind_proxy, forwarding_to};
use crate::support::{Proxy, Raw, eventually};

fn answering(status: u16) -> String {
    format!("routes: [{{path: /, respond: {{status: {status}}}}}]\n")
}

async fn await_status(proxy: &Proxy, status: u16) {
    eventually("the change applies", async || proxy.get("/").await.status == status).await;
}

#[tokio::test]
async fn reloads_under_traffic_fail_no_request() {
    let (echo, proxy) = echo_behind_proxy("").await;
    let done = Cell::new(false);
    let traffic = join_all((0..4).map(async |_| {
        let mut client = Raw::connect(proxy.address).await;
        while !done.get() {
            assert_eq!(client.send(GET).await.status().await, Some(200));
        }
    }));
    tokio::join!(traffic, async {
        for round in 0..20 {
            let upstream = format!("{{servers: {}, timeout: {}s}}", echo.url, 60 + round);
            proxy.reload(&forwarding_to(&upstream, "")).await;
        }
        done.set(true);
    });
    assert!(!echo.seen().is_empty());
}

#[tokio::test]
async fn a_broken_file_is_reported_once_and_the_next_good_one_applies() {
    let proxy = Proxy::start(&answering(201)).await;
    let failures = async || proxy.metric("tidegate_config_reloads_total", &[("result", "error")]).await;
    proxy.write("routes: [{path: /, resp");
    eventually("the reload fails", async || failures().await > 0.0).await;
    let mut open = Raw::connect(proxy.address).await;
    assert_eq!(open.send(GET).await.status().await, Some(201));
    proxy.write(&answering(202));
    await_status(&proxy, 202).await;
    assert_eq!(open.send(GET).await.status().await, Some(202));
    assert_eq!(failures().await, 1.0);
}

#[tokio::test]
async fn a_config_maps_symlink_swap_is_seen() {
    let proxy = Proxy::start(&answering(201)).await;
    let point = |link, target: &str| {
        symlink(target, proxy.path("draft")).unwrap();
        fs::rename(proxy.path("draft"), proxy.path(link)).unwrap();
    };
    for status in [202, 203] {
        fs::create_dir(proxy.path(&format!("..{status}"))).unwrap();
        fs::write(proxy.path(&format!("..{status}/proxy.yaml")), answering(status)).unwrap();
    }
    point("..data", "..202");
    point("proxy.yaml", "..data/proxy.yaml");
    await_status(&proxy, 202).await;
    point("..data", "..203");
    await_status(&proxy, 203).await;
}

#[tokio::test]
async fn a_change_that_needs_a_restart_says_so_and_the_rest_applies() {
    let proxy = Proxy::start(&answering(201)).await;
    proxy.reload(&(answering(202) + "listen: 127.0.0.2:0\nworkers: 3")).await;
    assert_eq!(proxy.get("/").await.status, 202);
    for key in ["listen", "workers"] {
        assert!(proxy.log().contains(&format!("`{key}` needs a restart")));
    }
}
