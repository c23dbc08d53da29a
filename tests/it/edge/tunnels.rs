//! WebSockets.

use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use tokio_tungstenite::tungstenite::Message;

use super::{GET, Puppet, forwarding_to};
use crate::support::{Proxy, Raw, eventually};

const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";

#[tokio::test]
async fn a_websocket_outlives_a_reload_and_is_drained_at_shutdown() {
    let Puppet { listener, url } = Puppet::start().await;
    tokio::spawn(async move {
        let socket = listener.accept().await.unwrap().0;
        let (sink, stream) = tokio_tungstenite::accept_async(socket).await.unwrap().split();
        stream.forward(sink).await
    });
    let mut proxy = Proxy::start(&forwarding_to(&url, "")).await;
    let (mut socket, _) = tokio_tungstenite::connect_async(format!("ws://{}/", proxy.address)).await.unwrap();
    proxy.reload("routes: [{path: /, respond: {status: 200}}]").await;
    proxy.signal(Signal::TERM);
    eventually("the listener closes", async || tokio::net::TcpStream::connect(proxy.address).await.is_err())
        .await;
    for message in [Message::text("ping"), Message::binary(vec![7; 1_000_000])] {
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
    }
    drop(socket);
    assert!(proxy.exit_status().await.success());
}

#[tokio::test]
async fn bytes_that_arrive_with_the_handshake_are_not_lost() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let mut client = Raw::connect(proxy.address).await;
    client.send(format!("{UPGRADE}early")).await;
    let (mut server, _) = puppet.accept().await;
    server.send(format!("{SWITCH}hello")).await;
    assert_eq!(client.status().await, Some(101));
    assert_eq!(server.until("early").await, "early");
    drop(server);
    assert_eq!(client.until_closed().await, "hello");
}

#[tokio::test]
async fn a_switch_that_the_client_did_not_ask_for_is_502() {
    let (puppet, proxy) = Puppet::behind_proxy().await;
    let mut client = Raw::connect(proxy.address).await;
    client.send(GET).await;
    puppet.accept().await.0.send(SWITCH).await;
    assert_eq!(client.status().await, Some(502));
}
