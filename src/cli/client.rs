//! `tidegate client`: the admin API's client endpoints, from a shell.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use url::Url;

use crate::admin::{ClientStatus, Query, Verb};
use crate::config::{Span, parse_duration};

const TOKEN_VARIABLE: &str = "TIDEGATE_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "If the admin port has a token, put it in TIDEGATE_ADMIN_TOKEN.")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The admin port of any one replica
    #[arg(long, global = true, value_name = "URL", value_parser = admin_address)]
    #[arg(default_value = "http://127.0.0.1:4290")]
    admin: String,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say what a client has left
    Show(Who),
    /// Give a client its whole budget back, and lift any ban
    Reset(Who),
    /// Refuse a client for a while
    Ban {
        #[command(flatten)]
        who: Who,
        /// How long the ban lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
        #[arg(value_parser = parse_duration)]
        span: Duration,
    },
    /// Lift a ban, but keep what the client has used; `reset` forgets both
    Unban(Who),
}

#[derive(clap::Args)]
struct Who {
    /// The limit's name
    limit: String,
    /// One value for each part of the limit's key; ip:ADDRESS for a client that sent none
    key: Vec<String>,
    /// The client's fingerprint, from the dashboard or the access log, in place of its key
    #[arg(long, value_name = "HEX", conflicts_with = "key")]
    fingerprint: Option<String>,
    /// Report against this plan's budget, where the key does not tell
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
}

/// The `HOST:PORT` of a URL whose `http://` may be left out.
fn admin_address(text: &str) -> Result<String, &'static str> {
    let authority = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    match Url::parse(&format!("http://{authority}")) {
        Ok(url) if !authority.contains(['/', '@', '?']) => {
            Ok(format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80)))
        }
        _ => Err("write http://HOST:PORT; the admin port speaks plain HTTP"),
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (verb, who, span) = match args.action {
        Action::Show(who) => (Verb::Show, who, None),
        Action::Reset(who) => (Verb::Reset, who, None),
        Action::Ban { who, span } => (Verb::Ban, who, Some(span)),
        Action::Unban(who) => (Verb::Unban, who, None),
    };
    let query = Query {
        limit: who.limit,
        key: who.key,
        fingerprint: who.fingerprint,
        plan: who.plan,
        ban_for: span.map(|span| format!("{}ms", span.as_millis())),
    };
    let status = ask(&args.admin, verb, &query)?;
    match args.json {
        true => super::print(format_args!("{}\n", serde_json::to_string(&status)?)),
        false => super::print(InWords(status)),
    }
}

fn ask(address: &str, verb: Verb, query: &Query) -> anyhow::Result<ClientStatus> {
    let mut request =
        Request::post(format!("/api/client/{}", verb.as_str())).header(CONTENT_TYPE, "application/json");
    if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
        request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
    }
    let request = request
        .body(serde_json::to_vec(query)?.into())
        .with_context(|| format!("{TOKEN_VARIABLE} cannot be sent in a header"))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let response = runtime
        .block_on(exchange(address, request))
        .with_context(|| format!("no answer from the admin port at {address} (see --admin)"))?;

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

/// One request on a connection of its own.
pub(super) async fn exchange(
    address: &str,
    mut request: Request<Full<Bytes>>,
) -> anyhow::Result<Response<Bytes>> {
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

struct InWords(ClientStatus);

impl fmt::Display for InWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(status) = self;
        let span = |seconds| Span(Duration::from_secs(seconds));
        writeln!(f, "limit        {}", status.name)?;
        if let Some(plan) = &status.plan {
            writeln!(f, "plan         {plan}")?;
        }
        writeln!(f, "fingerprint  {}", status.fingerprint)?;
        let whose = if status.local { ", on this replica" } else { "" };
        writeln!(f, "remaining    {} of {}{whose}", status.remaining, status.limit)?;
        if status.exempt {
            writeln!(f, "exempt       never counted, refused or banned")
        } else if status.banned {
            writeln!(f, "banned for   {}", span(status.retry_after))
        } else if status.retry_after > 0 {
            writeln!(f, "refused for  {}", span(status.retry_after))
        } else if status.reset > 0 {
            writeln!(f, "full in      {}", span(status.reset))
        } else {
            Ok(())
        }
    }
}
