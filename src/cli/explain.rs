//! `tidegate explain`: what would happen to one request, and why.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Method, Request, Uri};

use super::explanation::Explanation;
use crate::admission::{Head, Rulebook};
use crate::inspect::{Inspector, Issuers};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: super::ConfigFile,
    /// The request's method [default: GET, or POST with --data]
    #[arg(short = 'X', long = "request", value_parser = method)]
    method: Option<Method>,
    /// The request's body, or @FILE to read it from
    #[arg(short = 'd', long, allow_hyphen_values = true)]
    data: Option<String>,
    /// A request header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The address that the connection comes from
    #[arg(long, default_value = "203.0.113.1")]
    ip: IpAddr,
    /// Explain one of Envoy's descriptors in this domain
    #[arg(long, conflicts_with_all = ["method", "headers", "data", "ip"])]
    domain: Option<String>,
    /// A URL, or a path alone; with --domain, a descriptor such as user=ann,path=/cart
    url: String,
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let rulebook = Arc::new(Rulebook::new(args.file.load()?)?);
    if let Some(domain) = &args.domain {
        return super::print(super::explain_descriptor::explain(&rulebook, domain, &args.url)?);
    }
    let (url, peer) = (url(&args.url)?, args.ip.to_canonical());
    let mut request = request(&args, &url)?;
    let sent: Vec<_> = request.headers().keys().cloned().collect();
    let arrival = rulebook.header_filter.apply(request.headers_mut(), peer);
    let dropped = sent.into_iter().filter(|name| !request.headers().contains_key(name)).collect();
    let tls = url.scheme_str() == Some("https");
    let listeners = rulebook.config().listen.iter().filter(|listener| listener.tls.is_empty() != tls);
    let port =
        url.port_u16().or(listeners.chain(&rulebook.config().listen).next().map(|it| it.address.port()));
    let head = Head { tls, port: port.unwrap_or_default(), ..Head::of(&request, arrival.address) };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _entered = runtime.enter();
    let inspector = Inspector::new(rulebook.clone(), Issuers::new(&rulebook.config().issuers, None)?);
    let mut attributes = rulebook.attributes(&head, None);
    let token = runtime.block_on(inspector.verify_token(&attributes));
    // The route says how large a body may be, unless it takes the body to find the route.
    let _ = rulebook.route(&mut attributes);
    inspector.supply_body(&attributes, body(args.data.as_deref())?.into());
    super::print(Explanation {
        rulebook: &rulebook,
        routed: rulebook.route(&mut attributes),
        request: attributes,
        token,
        peer,
        address_unreadable: arrival.address_unreadable,
        dropped,
    })
}

fn body(data: Option<&str>) -> anyhow::Result<Vec<u8>> {
    match data.and_then(|data| data.strip_prefix('@')) {
        Some(file) => std::fs::read(file).with_context(|| format!("cannot read {file}")),
        None => Ok(data.unwrap_or_default().into()),
    }
}

fn url(written: &str) -> anyhow::Result<Uri> {
    let has_scheme = written.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
    let url = match has_scheme || written.starts_with('/') {
        true => written.to_owned(),
        false => format!("http://{written}"),
    };
    url.parse().context("the URL is not valid")
}

/// The request that `curl` would send. Errors do not repeat the input, which may hold a key.
fn request(args: &Args, url: &Uri) -> anyhow::Result<Request<()>> {
    let mut request = Request::new(());
    *request.method_mut() =
        args.method.clone().unwrap_or(if args.data.is_some() { Method::POST } else { Method::GET });
    *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    for (position, line) in args.headers.iter().enumerate() {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            let name = HeaderName::try_from(name.trim()).ok()?;
            Some((name, HeaderValue::try_from(value.trim()).ok()?))
        });
        let problem = || format!("-H number {} is not of the form 'Name: value'", position + 1);
        let (name, value) = parsed.with_context(problem)?;
        request.headers_mut().append(name, value);
    }
    if let Some(authority) = url.authority() {
        let host = authority.as_str().try_into()?;
        request.headers_mut().entry(HOST).or_insert(host);
    }
    Ok(request)
}
