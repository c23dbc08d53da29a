//! Upstreams with a path, and on a Unix socket.

use tempfile::TempDir;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixListener};

use super::forwarding_to;
use crate::support::{Echo, Proxy};

#[tokio::test]
async fn an_upstreams_path_goes_in_front_and_comes_off_its_redirects() {
    let echo = Echo::start().await;
    let proxy = Proxy::start(&forwarding_to(&format!("{}/v2/", echo.url), "")).await;
    assert_eq!(proxy.get("/a/../../b?c").await.json()["target"], "/v2/b?c");
    for (inner, outer) in [("/v2/a?b", "/a?b"), ("/v2", ""), ("/v20", "/v20")] {
        let reply =
            proxy.get(&format!("/?header=location:{}{inner}", echo.url)).header("host", "a.test").await;
        assert_eq!(reply.header("location"), Some(&*format!("http://a.test{outer}")));
    }
}

#[tokio::test]
async fn a_fallback_has_its_own_path() {
    let echo = Echo::start().await;
    let url = &echo.url;
    let breaker =
        format!("{{error_count: 0, min_requests: 1, open_for: 1h, fallback: {{upstream: '{url}/old'}}}}");
    let proxy =
        Proxy::start(&forwarding_to(&format!("{{servers: {url}/new, circuit_breaker: {breaker}}}"), ""))
            .await;
    proxy.statuses(2, "/a?status=500").await;
    assert_eq!(echo.seen(), ["/new/a?status=500", "/old/a?status=500"]);
}

#[tokio::test]
async fn a_unix_socket_serves_in_either_protocol_once_it_is_there() {
    let echo = Echo::start().await;
    for (protocol, version) in [("http1", "HTTP/1.1"), ("http2", "HTTP/2.0")] {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("app.sock");
        let upstream = format!("{{servers: 'unix:{}:/v2', protocol: {protocol}}}", socket.display());
        let proxy = Proxy::start(&forwarding_to(&upstream, "")).await;
        assert_eq!(proxy.get("/").await.status, 502);

        let (listener, address) = (UnixListener::bind(socket).unwrap(), echo.url.replace("http://", ""));
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(&address).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
            }
        });
        let seen = proxy.request("POST", "/a").body(vec![b'x'; 1 << 20]).await.json();
        assert!(seen["target"].as_str().unwrap().ends_with("/v2/a"));
        assert_eq!((seen["version"].as_str(), seen["length"].as_u64()), (Some(version), Some(1 << 20)));
    }
}
