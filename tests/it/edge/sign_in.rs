//! NTLM and Negotiate, which sign in a connection rather than a request.

use super::{GET, Http2, Puppet, forwarding_to};
use crate::support::{Proxy, Raw};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
const CHALLENGE: &str =
    "HTTP/1.1 401 Unauthorized\r\nwww-authenticate: NTLM abc\r\ncontent-length: 0\r\n\r\n";

fn get_with(fields: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n")
}

/// Sends `request`, which must arrive on a new upstream connection, and answers it there.
async fn on_new_connection(puppet: &Puppet, client: &mut Raw, request: &str, response: &str) -> Raw {
    client.send(request).await;
    let (mut server, _) = puppet.accept().await;
    server.send(response).await;
    client.status().await.unwrap();
    server
}

async fn on_connection(server: &mut Raw, client: &mut Raw, request: &str) {
    client.send(request).await;
    assert!(server.until("\r\n\r\n").await.starts_with("GET"));
    server.send(OK).await;
    assert_eq!(client.status().await, Some(200));
}

#[tokio::test]
async fn a_signed_in_connection_serves_only_its_client_and_closes_with_it() {
    for fields in ["Authorization: NTLM abc", "Authorization: Basic abc\r\nAuthorization: nEgOtIaTe abc"] {
        let (puppet, proxy) = Puppet::behind_proxy().await;
        let (mut ann, mut bob) = (Raw::connect(proxy.address).await, Raw::connect(proxy.address).await);
        let mut shared = on_new_connection(&puppet, &mut bob, GET, OK).await;
        let mut private = on_new_connection(&puppet, &mut ann, &get_with(fields), CHALLENGE).await;
        on_connection(&mut private, &mut ann, &get_with(fields)).await;
        on_connection(&mut shared, &mut bob, GET).await;
        on_connection(&mut private, &mut ann, GET).await;
        drop(ann);
        assert_eq!(private.until_closed().await, "");
    }
}

#[tokio::test]
async fn the_connection_of_a_second_attempt_is_private_too() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let (mut ann, request) = (Raw::connect(proxy.address).await, get_with("Authorization: Negotiate abc"));
    let mut stale = on_new_connection(&puppet, &mut ann, &request, CHALLENGE).await;
    ann.send(&request).await;
    stale.until("\r\n\r\n").await;
    drop(stale);
    let (mut second, _) = puppet.accept().await;
    second.send(OK).await;
    assert_eq!(ann.status().await, Some(200));
    on_new_connection(&puppet, &mut Raw::connect(proxy.address).await, GET, OK).await;
    on_connection(&mut second, &mut ann, GET).await;
}

#[tokio::test]
async fn a_balancers_connection_keeps_one_only_for_the_steps_of_one_clients_handshake() {
    let puppet = Puppet::start().await;
    let proxy = Proxy::start(&forwarding_to(&puppet.url, "workers: 1\ntrusted_proxies: 127.0.0.1")).await;
    let mut balancer = Raw::connect(proxy.address).await;
    let signing_in = |address| get_with(&format!("X-Forwarded-For: {address}\r\nAuthorization: NTLM abc"));
    let mut anns = on_new_connection(&puppet, &mut balancer, &signing_in("192.0.2.1"), CHALLENGE).await;
    let _bobs = on_new_connection(&puppet, &mut balancer, &signing_in("192.0.2.2"), CHALLENGE).await;
    let _shared =
        on_new_connection(&puppet, &mut balancer, &get_with("X-Forwarded-For: 192.0.2.1"), OK).await;
    on_connection(&mut anns, &mut balancer, &signing_in("192.0.2.1")).await;
    assert_eq!(anns.until_closed().await, "");
}

#[tokio::test]
async fn an_http2_client_keeps_no_signed_in_connection_and_only_a_few_handshakes() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let client = Http2::connect(proxy.address).await;
    let sign_in = || tokio::spawn(client.clone().get("/", &[("authorization", "Negotiate abc")]));
    let mut waiting = Vec::new();
    for _ in 0..10 {
        waiting.push((sign_in(), puppet.accept().await.0));
    }
    let mut servers = Vec::new();
    for ((reply, mut server), response) in waiting.into_iter().zip([OK].into_iter().chain([CHALLENGE; 9])) {
        server.send(response).await;
        reply.await.unwrap();
        servers.push(server);
    }
    for closed in &mut servers[..2] {
        assert_eq!(closed.until_closed().await, "");
    }
    let _reply = sign_in();
    assert!(servers[2].until("\r\n\r\n").await.starts_with("GET"));
}
