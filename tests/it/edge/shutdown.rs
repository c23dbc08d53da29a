//! SIGTERM.

use rustix::process::Signal;
use tokio::io::AsyncReadExt;

use super::{GET, Http2, echo_behind_proxy};
use crate::support::{Call, Raw, eventually};

#[tokio::test]
async fn requests_in_flight_finish_and_idle_connections_close() {
    let (echo, mut proxy) = echo_behind_proxy("shutdown: {timeout: 1h}").await;
    let mut idle = Raw::connect(proxy.address).await;
    idle.send(GET).await.status().await;
    let http1 = tokio::spawn(proxy.get("/?hold").into_future());
    let http2 = Http2::connect(proxy.address).await;
    let http2 = tokio::spawn(http2.get("/?hold", &[]));
    echo.await_requests(3).await;
    proxy.signal(Signal::TERM);
    assert_eq!(idle.until_closed().await, "");
    echo.release();
    assert_eq!([http1.await.unwrap().status, http2.await.unwrap().status], [200, 200]);
    assert!(proxy.exit_status().await.success());
}

#[tokio::test]
async fn readiness_fails_while_serving_goes_on_and_a_second_signal_ends_it() {
    let (_echo, mut proxy) = echo_behind_proxy("shutdown: {delay: 1h}").await;
    proxy.signal(Signal::TERM);
    eventually("it is unready", async || Call::new(proxy.admin, "GET", "/readyz").await.status == 503).await;
    assert_eq!(proxy.get("/").await.status, 200);
    proxy.signal(Signal::INT);
    assert!(proxy.exit_status().await.success());
}

#[tokio::test]
async fn draining_ends_at_the_timeout() {
    let (_echo, mut proxy) = echo_behind_proxy("shutdown: {timeout: 100ms}").await;
    let _endless = proxy.get("/?hold_body").stream().await;
    proxy.signal(Signal::TERM);
    assert!(proxy.exit_status().await.success());
}

#[tokio::test]
async fn an_unframed_response_cut_at_the_timeout_ends_in_a_reset_on_every_worker() {
    let (_echo, proxy) = echo_behind_proxy("shutdown: {timeout: 100ms}").await;
    let mut clients = [Raw::connect(proxy.address).await, Raw::connect(proxy.address).await];
    for client in &mut clients {
        client.send("GET /?hold_body HTTP/1.0\r\nHost: a\r\n\r\n").await.until("\r\n\r\n").await;
    }
    proxy.signal(Signal::TERM);
    for mut client in clients {
        assert_eq!(client.0.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    }
}
