//! gRPC around the decision: framing, who may call, health and reflection.

use std::process::Command;

use bytes::Bytes;
use http::Request;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{call, decider};
use crate::support::{Proxy, Raw, Tool, eventually};

const LIMITS: &str = "limits: {users: {domain: d, key: 'entry:u', rate: 5/hour}}";
const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
/// The domain `d`, and one descriptor whose entry `u` has a value that is not UTF-8.
const MESSAGE: &[u8] = b"\0\0\0\0\x0d\x0a\x01d\x12\x08\x0a\x06\x0a\x01u\x12\x01\xff";

/// The status and message of a call whose body is sent in these `frames`.
async fn status(proxy: &Proxy, method: &str, frames: &[&'static [u8]]) -> String {
    status_on(TcpStream::connect(proxy.address).await.unwrap(), method, frames).await
}

async fn status_on(socket: TcpStream, method: &str, frames: &[&'static [u8]]) -> String {
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let request = Request::post(format!("http://tidegate/{SERVICE}/{method}"))
        .header("content-type", "application/grpc");
    let (response, mut body) = client.send_request(request.body(()).unwrap(), frames.is_empty()).unwrap();
    for (at, frame) in frames.iter().enumerate() {
        body.send_data(Bytes::from_static(frame), at + 1 == frames.len()).unwrap();
    }
    let (head, mut body) = response.await.unwrap().into_parts();
    let mut fields = head.headers;
    if !fields.contains_key("grpc-status") {
        while body.data().await.is_some() {}
        fields = body.trailers().await.unwrap().unwrap();
    }
    let field = |name| fields.get(name).map_or("", |value| value.to_str().unwrap());
    format!("{} {}", field("grpc-status"), field("grpc-message"))
}

fn grpcurl(proxy: &Proxy, data: &str, words: &[&str]) -> Command {
    let mut command = Command::new("grpcurl");
    command.env_clear().envs(std::env::var("PATH").map(|path| ("PATH", path)));
    command.args(["-plaintext", "-d", data, &proxy.address.to_string()]).args(words);
    command
}

fn printed(mut command: Command) -> String {
    let output = command.output().expect("tests/run installs the programs that tests need");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn a_message_is_read_however_it_is_split_and_a_broken_one_is_named() {
    let proxy = decider("envoy", LIMITS).await;
    let cases: [(&[&[u8]], &str); 9] = [
        (&[MESSAGE], "0 "),
        (&[&MESSAGE[..2], b"", &MESSAGE[2..9], &MESSAGE[9..], b""], "0 "),
        (&[], "3 the call has no message"),
        (&[&MESSAGE[..3]], "3 the message is shorter than its stated length"),
        (&[&MESSAGE[..9]], "3 the message is shorter than its stated length"),
        (&[b"\0\0\0\0\x02\x12\x7f"], "3 failed to decode Protobuf message"),
        (&[b"\0\xff\xff\xff\xff"], "8 the message is larger than 1 MiB"),
        (&[b"\x01\0\0\0\0"], "12 compressed messages are not read"),
        (&[MESSAGE], "0 "),
    ];
    for (frames, expected) in cases {
        let found = status(&proxy, "ShouldRateLimit", frames).await;
        assert!(found.starts_with(expected), "{frames:?}: {found}");
    }
    assert!(status(&proxy, "Other", &[MESSAGE]).await.starts_with("12 "));
    let plain = proxy.get("/").await;
    assert!(plain.status == 415 && plain.text().contains("gRPC"), "{plain:?}");
}

#[tokio::test]
async fn only_loopback_and_trusted_proxies_may_call() {
    let listen = "listen: {address: '127.0.0.1:0', decide: envoy, proxy_protocol: true}";
    let proxy = Proxy::start(&format!("{listen}\ntrusted_proxies: [127.0.0.1, 10.0.0.0/8]\n{LIMITS}")).await;
    for (asker, method, code) in [
        ("10.0.0.1", "ShouldRateLimit", "0 "),
        ("192.0.2.1", "ShouldRateLimit", "7 "),
        ("192.0.2.1", "Other", "7 "),
    ] {
        let mut raw = Raw::connect(proxy.address).await;
        raw.send(format!("PROXY TCP4 {asker} 127.0.0.1 1 2\r\n")).await;
        assert!(status_on(raw.0, method, &[MESSAGE]).await.starts_with(code), "{asker} {method}");
    }
}

#[tokio::test]
async fn a_tool_with_no_protos_can_list_the_services_and_call_them() {
    let proxy = decider("envoy", LIMITS).await;
    assert_eq!(printed(grpcurl(&proxy, "", &["list"])), format!("{SERVICE}\ngrpc.health.v1.Health\n"));
    assert!(printed(grpcurl(&proxy, "", &["describe", "no.Such"])).contains("not found"));

    let mut question = call("d", "u=ann");
    question["descriptors"][0]["hits_addend"] = "2".into();
    question["descriptors"][0]["limit"] = json!({"requests_per_unit": 7, "unit": "DAY"});
    let answer = printed(grpcurl(&proxy, &question.to_string(), &[&format!("{SERVICE}/ShouldRateLimit")]));
    let answer: Value = serde_json::from_str(&answer.replace('_', "").to_lowercase()).expect(&answer);
    let expected = json!({
        "code": "ok",
        "currentlimit": {"name": "users", "requestsperunit": 7, "unit": "day"},
        "limitremaining": 5,
        "durationuntilreset": "86400s",
    });
    assert_eq!(answer, json!({"overallcode": "ok", "statuses": [expected]}));
}

#[tokio::test]
async fn health_fails_once_shutdown_begins() {
    let proxy = decider("envoy", &format!("{LIMITS}\nshutdown: {{delay: 5min}}")).await;
    let check = |data| printed(grpcurl(&proxy, data, &["grpc.health.v1.Health/Check"]));
    assert!(
        check("").contains("\"SERVING\"") && check(r#"{"service": "ratelimit"}"#).contains("\"SERVING\"")
    );
    assert!(check(r#"{"service": "other"}"#).contains("NotFound"));

    let watch = Tool::start(&mut grpcurl(&proxy, "", &["grpc.health.v1.Health/Watch"]));
    assert_eq!(watch.said_after("status\": ").await, "\"SERVING\"");
    proxy.signal(Signal::TERM);
    eventually("the watch is told", async || watch.output().contains("NOT_SERVING")).await;
    assert!(check("").contains("NOT_SERVING"));
}
