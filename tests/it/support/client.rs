//! Two small clients: one that speaks HTTP/1.1 properly, and one that sends any bytes.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::PATIENCE;

/// One request on a new connection. Await it for the whole [`Reply`].
pub struct Call {
    to: SocketAddr,
    from: Option<IpAddr>,
    head: http::request::Builder,
    body: Bytes,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn new(to: SocketAddr, method: &str, target: &str) -> Self {
        let head = Request::builder().method(method).uri(target);
        Self { to, from: None, head, body: Bytes::new() }
    }

    /// Adds a line, even if the name is there already.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head = self.head.header(name, value);
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Connects from another loopback address, such as `127.0.0.2`.
    pub fn from(mut self, address: &str) -> Self {
        self.from = Some(address.parse().unwrap());
        self
    }

    /// Returns at the response's head. Dropping the body hangs up.
    pub async fn stream(self) -> Response<Incoming> {
        let mut request = self.head.body(Full::new(self.body)).unwrap();
        let host = self.to.to_string().try_into().unwrap();
        request.headers_mut().entry(HOST).or_insert(host);
        let socket = TcpSocket::new_v4().unwrap();
        if let Some(from) = self.from {
            socket.bind((from, 0).into()).unwrap();
        }
        let socket = TokioIo::new(socket.connect(self.to).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        timeout(PATIENCE, sender.send_request(request)).await.expect("no response").unwrap()
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = Pin<Box<dyn Future<Output = Reply> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Reply::read(self.stream().await).await })
    }
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = timeout(PATIENCE, body.collect()).await.expect("the body never ended");
        Self { status: head.status.as_u16(), headers: head.headers, body: body.unwrap().to_bytes() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// A connection for bytes that a proper client would not send, or not at that pace.
pub struct Raw(pub TcpStream);

impl Raw {
    pub async fn connect(to: SocketAddr) -> Self {
        Self(TcpStream::connect(to).await.unwrap())
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).await.unwrap();
        self
    }

    /// Reads up to and including `marker`, or to the end of the connection.
    pub async fn until(&mut self, marker: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(marker.as_bytes()) {
            match timeout(PATIENCE, self.0.read_u8()).await.expect("silence") {
                Ok(byte) => text.push(byte),
                Err(_) => break,
            }
        }
        String::from_utf8_lossy(&text).into()
    }

    pub async fn until_closed(&mut self) -> String {
        self.until("\0never\0").await
    }

    /// Reads one response that is not chunked. `None` if the connection ends first.
    pub async fn status(&mut self) -> Option<u16> {
        let head = self.until("\r\n\r\n").await;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).await.ok()?;
        head.split(' ').nth(1)?.parse().ok()
    }
}
