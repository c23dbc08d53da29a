use std::process::Command;

use crate::support::{Call, Tool, eventually};

fn demo() -> Tool {
    Tool::start(Command::new(env!("CARGO_BIN_EXE_tidegate")).arg("demo"))
}

#[tokio::test]
async fn the_demo_comes_up_alive_on_a_busy_machine_and_its_curl_line_earns_a_429() {
    let holds_the_default_ports = demo();
    holds_the_default_ports.said_after("Ctrl-C").await;
    let demo = demo();
    let admin = demo.said_after("  http://").await.trim_end_matches('/').parse().unwrap();
    eventually("sample traffic shows", async || {
        let overview = Call::new(admin, "GET", "/api/overview").await.json();
        overview["total"]["admitted"].as_u64() > Some(20)
    })
    .await;

    let line = format!("curl {}", demo.said_after("  curl ").await);
    let curl = Command::new("sh").args(["-c", &line]).env("no_proxy", "*").output().unwrap();
    let statuses = String::from_utf8(curl.stdout).unwrap();
    assert_eq!(statuses.trim(), ("200 ".repeat(100) + &"429 ".repeat(5)).trim());
}

#[tokio::test]
async fn a_claim_chooses_the_plan_in_the_demo() {
    let demo = demo();
    let printed = demo.said_after("--oauth2-bearer ").await;
    let (token, url) = printed.split_once(" 'http://").unwrap();
    let call = Call::new(url.split('/').next().unwrap().parse().unwrap(), "GET", "/account");
    let reply = call.header("authorization", &format!("Bearer {token}")).await;
    assert_eq!((reply.status, reply.header("x-ratelimit-limit")), (200, Some("3")));
}
