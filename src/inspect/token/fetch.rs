//! One GET of an issuer's JWKS, bounded in time and size.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use url::Position;

use crate::config::{JwksUrl, Trust, tls_problem};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 1 << 20;

pub async fn fetch(source: &JwksUrl) -> anyhow::Result<Bytes> {
    timeout(TIMEOUT, get(source)).await.map_err(|_| anyhow!("no answer in {TIMEOUT:?}"))?
}

async fn get(JwksUrl { url, ca_file }: &JwksUrl) -> anyhow::Result<Bytes> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let tcp = TcpStream::connect((host, url.port_or_known_default().unwrap_or_default())).await?;
    let socket = if url.scheme() == "https" {
        let settings = Trust::read(ca_file.as_deref()).and_then(|trust| trust.client_config(None, None));
        let connector = TlsConnector::from(Arc::new(settings.map_err(anyhow::Error::msg)?));
        let stream = connector.connect(ServerName::try_from(host.to_owned())?, tcp).await;
        Either::Right(stream.map_err(|why| tls_problem(&why).map_or(why.into(), anyhow::Error::msg))?)
    } else {
        Either::Left(tcp)
    };
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, url.authority())
        .header(ACCEPT, "application/json")
        .header(USER_AGENT, "tidegate")
        .body(Empty::<Bytes>::new())?;
    // It owns the sender, so the connection ends when it does.
    let exchange = async move {
        let response = sender.send_request(request).await?;
        ensure!(response.status() == StatusCode::OK, "status {}", response.status());
        let body = Limited::new(response.into_body(), MOST_BYTES).collect().await;
        Ok(body.map_err(|why| anyhow!(why)).context("the answer broke off, or is over 1 MiB")?.to_bytes())
    };
    tokio::join!(exchange, connection).0
}
