//! Calls to a replica's admin port.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use url::Url;

const TOKEN_VARIABLE: &str = "TIDEGATE_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct AdminPort {
    address: String,
    runtime: Runtime,
}

/// The `HOST:PORT` of a URL whose `http://` may be left out.
pub fn admin_address(text: &str) -> Result<String, &'static str> {
    let authority = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    match Url::parse(&format!("http://{authority}")) {
        Ok(url) if !authority.contains(['/', '@', '?']) => {
            Ok(format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80)))
        }
        _ => Err("write http://HOST:PORT; the admin port speaks plain HTTP"),
    }
}

impl AdminPort {
    pub fn at(address: String) -> anyhow::Result<Self> {
        Ok(Self { address, runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()? })
    }

    pub fn call<T: DeserializeOwned>(&self, verb: &str, query: &impl Serialize) -> anyhow::Result<T> {
        let mut request =
            Request::post(format!("/api/client/{verb}")).header(CONTENT_TYPE, "application/json");
        if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let request = request
            .body(serde_json::to_vec(query)?.into())
            .with_context(|| format!("{TOKEN_VARIABLE} cannot be sent in a header"))?;

        let address = &self.address;
        let response = self.runtime.block_on(exchange(address, request)).map_err(|error| {
            // Only a failure to connect is a bare I/O error. After that the call may have been carried out.
            let is_unknown = !matches!(verb, "show" | "list") && !error.is::<std::io::Error>();
            let outcome = if is_unknown { "outcome unknown: " } else { "" };
            error.context(format!("{outcome}no answer from the admin port at {address} (see --admin)"))
        })?;

        let stranger = || anyhow!("{address} is not Tidegate's admin port (see --admin)");
        match response.status() {
            StatusCode::OK => serde_json::from_slice(response.body()).map_err(|_| stranger()),
            StatusCode::UNAUTHORIZED => bail!("{TOKEN_VARIABLE} must hold the value of admin.token"),
            _ => {
                let problem = serde_json::from_slice::<serde_json::Value>(response.body());
                let problem = problem.unwrap_or_default();
                bail!("{}", problem["detail"].as_str().ok_or_else(stranger)?)
            }
        }
    }
}

/// One request on a connection of its own.
pub async fn exchange(address: &str, mut request: Request<Full<Bytes>>) -> anyhow::Result<Response<Bytes>> {
    request.headers_mut().insert(HOST, address.parse()?);
    let exchange = async {
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    tokio::time::timeout(TIMEOUT, exchange).await?
}
