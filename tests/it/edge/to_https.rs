//! A listener that redirects to HTTPS.

use super::echo_behind_proxy;
use crate::support::Raw;

#[tokio::test]
async fn every_request_is_redirected_unless_a_trusted_proxy_had_it_over_https() {
    let listen = "listen: {address: 127.0.0.1:0, redirect_to_https: true}\ntrusted_proxies: 127.0.0.2";
    let (echo, proxy) = echo_behind_proxy(listen).await;
    for (host, location) in [("a.test", "https://a.test//a?b=c"), ("[::1]:8080", "https://[::1]//a?b=c")] {
        let reply =
            proxy.request("POST", "//a?b=c").header("host", host).header("x-forwarded-proto", "https").await;
        assert_eq!((reply.status, reply.header("location")), (308, Some(location)));
    }
    assert_eq!(
        Raw::connect(proxy.address).await.send("GET / HTTP/1.0\r\n\r\n").await.status().await,
        Some(400)
    );
    assert!(echo.seen().is_empty());
    assert_eq!(proxy.get("/").from("127.0.0.2").header("x-forwarded-proto", "https").await.status, 200);
}
