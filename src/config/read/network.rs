//! Addresses: where to listen, and whose word to take for who a client is.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use url::Url;

use super::files::Files;
use super::response::header_name;
use crate::config::error::{Mistake, Result};
use crate::config::vocabulary::{ADMIN, CERTIFICATE, LISTENER};
use crate::config::yaml::{Fields, Node};
use crate::config::{Admin, Clients, Listener, Secret};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);
const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4290);
const MAX_CLIENT_IP_SKIP: u64 = 16;

pub fn clients(top: Fields<'_>) -> Result<Clients> {
    let trusted_proxies = top.list("trusted_proxies", network)?;
    if trusted_proxies.is_empty() {
        top.forbid(
            &["client_ip_header", "client_ip_skip"],
            "without `trusted_proxies`; list the proxies that set it",
        )?;
    }
    Ok(Clients {
        trusted_proxies,
        client_ip_header: top.read("client_ip_header", header_name)?,
        client_ip_skip: top.or("client_ip_skip", 0, |node| node.number(0, MAX_CLIENT_IP_SKIP))?,
        ipv6_prefix: top.or("ipv6_prefix", 64, |node| node.number(1, 128))?,
    })
}

/// The text is not echoed: it may be a client key in the wrong list.
pub fn network(node: &Node) -> Result<IpNet> {
    parse_network(node.text()?.trim()).ok_or_else(|| {
        node.error("not an address or a network; write it like 203.0.113.7, 10.0.0.0/8 or 2001:db8::/32")
    })
}

/// An IPv4-mapped network becomes its IPv4 form, as client addresses do.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let network: IpNet = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(prefix)) => {
            IpNet::new(address, prefix).ok().map(|network| network.trunc())
        }
        _ => Some(network.trunc()),
    }
}

pub fn listeners(top: Fields<'_>, clients: &Clients, files: &mut Files) -> Result<Vec<Listener>> {
    let mut taken = HashSet::new();
    top.or("listen", vec![plain(DEFAULT_LISTEN)], |list| {
        list.one_or_more(|node| {
            let listener = listener(node, clients, files)?;
            if listener.address.port() != 0 && !taken.insert(listener.address) {
                return Err(node.error("this address is listed twice; keep one"));
            }
            Ok(listener)
        })
    })
}

fn plain(address: SocketAddr) -> Listener {
    Listener { address, tls: Vec::new(), proxy_protocol: false }
}

fn listener(node: &Node, clients: &Clients, files: &mut Files) -> Result<Listener> {
    if !node.is_map() {
        return address(node).map(plain);
    }
    let fields = node.fields(&LISTENER)?;
    let proxy_protocol = fields.flag("proxy_protocol")?;
    if clients.trusted_proxies.is_empty() {
        fields
            .forbid(&["proxy_protocol"], "without `trusted_proxies`; list the load balancers that send it")?;
    }
    let tls = fields
        .read_enabled("tls", |list| list.one_or_more(|node| files.certificate(node.fields(&CERTIFICATE)?)))?;
    Ok(Listener {
        address: fields.or("address", DEFAULT_LISTEN, address)?,
        tls: tls.unwrap_or_default(),
        proxy_protocol,
    })
}

fn address(node: &Node) -> Result<SocketAddr> {
    let text = node.text()?.trim();
    text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
        let written_port = text.rsplit(':').next().and_then(|port| port.parse().ok());
        let port = written_port.unwrap_or(DEFAULT_LISTEN.port());
        node.error(format!(
            "not an IP address and port; write 127.0.0.1:{port} for this machine alone, \
             or 0.0.0.0:{port} or \"[::]:{port}\" for all"
        ))
    })
}

pub fn admin(top: Fields<'_>, listen: &[Listener], warnings: &mut Vec<Mistake>) -> Result<Option<Admin>> {
    let written = top.get("admin");
    let admin = match written {
        None => Admin { address: DEFAULT_ADMIN, token: None },
        Some(node) if node.is_off() => return Ok(None),
        Some(node) if node.is_map() => {
            let fields = node.fields(&ADMIN)?;
            Admin {
                address: fields.or("address", DEFAULT_ADMIN, address)?,
                token: fields.read("token", token)?,
            }
        }
        Some(node) => Admin { address: address(node)?, token: None },
    };
    let at = written.or(top.get("listen")).unwrap_or(top.node);
    if admin.address.port() != 0 && listen.iter().any(|listener| listener.address == admin.address) {
        return Err(
            at.error(format!("`listen` and `admin` are both {}; give one another port", admin.address))
        );
    }
    if admin.token.is_none() && !admin.address.ip().to_canonical().is_loopback() {
        warnings.push(at.error(
            "off loopback with no `token`: health and metrics are served, but the dashboard and API refuse",
        ));
    }
    Ok(Some(admin))
}

fn token(node: &Node) -> Result<Secret> {
    let token = node.text()?.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(node.error(
            "a token is printable ASCII with no spaces, and is not empty; try `openssl rand -hex 24`",
        ));
    }
    Ok(Secret(token.into()))
}

/// As a browser would send it in `Origin`.
pub fn origin(node: &Node) -> Result<String> {
    node.parsed(|text| match Url::parse(text) {
        _ if text == "*" => Ok(text.into()),
        Ok(url) if url.has_host() && is_bare(&url) && !text.contains('*') => {
            Ok(url.as_str().trim_end_matches('/').to_ascii_lowercase())
        }
        _ => Err("is not an origin; write it like https://app.example.com, or \"*\" for all"),
    })
}

/// Whether `url` is no more than a scheme, host and port.
pub fn is_bare(url: &Url) -> bool {
    matches!(&url[url::Position::BeforePath..], "" | "/") && !url.authority().contains('@')
}
