//! Listeners and the admin port, and how addresses, networks and origins are written.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::Url;

use super::files::Files;
use crate::config::declare::*;
use crate::config::model::{Admin, Clients, DEFAULT_ADMIN, DEFAULT_LISTEN, Dialect, Listener, Secret};

section!(ListenerFields {
    address: SocketAddr = text().read_by(address).or(DEFAULT_LISTEN), "IP:PORT.";
    tls: Option<Vec<CertificateFields>> = CertificateFields::mapping().one_or_more().or_off(),
        "Certificates, chosen by SNI.";
    proxy_protocol: bool = flag(), "Expect a PROXY protocol header from trusted proxies.";
    decide: Option<Dialect> = choice(Dialect::Nginx).optional(), "Answers another proxy's questions, and forwards nothing.";
    redirect_to_https: bool = flag(), "Answers every request with a 308 to its https:// address.";
});

section!(CertificateFields {
    cert: Node = text(), "A PEM file with the certificate and its chain.";
    key: Node = text(), "A PEM file with the private key.";
});

section!(AdminFields {
    address: SocketAddr = text().read_by(address).or(DEFAULT_ADMIN), "IP:PORT.";
    token: Option<Secret> = text().read_by(token).optional(),
        "Guards the dashboard and API. They need one off loopback.";
});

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

pub fn listeners(list: &[ListenerFields], clients: &Clients, files: &mut Files) -> Result<Vec<Listener>> {
    let mut taken = HashSet::new();
    let listeners = list.iter().map(|fields| {
        let (address, proxy_protocol) = (fields.address.get()?, fields.proxy_protocol.get()?);
        if clients.trusted_proxies.is_empty() {
            forbid(
                &[&fields.proxy_protocol],
                "without `trusted_proxies`; list the load balancers that send it",
            )?;
        }
        if address.port() != 0 && !taken.insert(address) {
            return Err(fields.node.error("this address is listed twice; keep one"));
        }
        let tls =
            fields.tls.get()?.into_iter().flatten().map(|pair| files.certificate(&pair.cert, &pair.key));
        let tls: Vec<_> = tls.collect::<Result<_>>()?;
        if !tls.is_empty() {
            forbid(&[&fields.redirect_to_https], "with `tls`; put it on the clear-text listener")?;
        }
        let decide = fields.decide.get()?;
        if decide.is_some() {
            forbid(&[&fields.redirect_to_https], "with `decide`; remove one")?;
        }
        Ok(Listener {
            address,
            tls,
            decide,
            proxy_protocol,
            redirect_to_https: fields.redirect_to_https.get()?,
        })
    });
    listeners.collect()
}

fn address(node: &Node) -> Result<SocketAddr> {
    let text = node.text()?.trim();
    text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
        let written_port = text.rsplit(':').next().and_then(|port| port.parse().ok());
        let port: u16 = written_port.unwrap_or(8080);
        node.error(format!(
            "not an IP address and port; write 127.0.0.1:{port} for this machine alone, \
             or 0.0.0.0:{port} or \"[::]:{port}\" for all"
        ))
    })
}

/// A clash with `listen` is reported `at` whichever of the two keys is written.
pub fn admin(
    fields: &AdminFields,
    listen: &[Listener],
    at: &Node,
    warnings: &mut Vec<ConfigError>,
) -> Result<Admin> {
    let admin = Admin { address: fields.address.get()?, token: fields.token.get()? };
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
    Ok(admin)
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
pub fn origin(text: &str) -> Result<String, &'static str> {
    match Url::parse(text) {
        _ if text == "*" => Ok(text.into()),
        Ok(url) if url.has_host() && is_bare(&url) && !text.contains('*') => {
            Ok(url.as_str().trim_end_matches('/').to_ascii_lowercase())
        }
        _ => Err("is not an origin; write it like https://app.example.com, or \"*\" for all"),
    }
}

/// Whether `url` is no more than a scheme, host and port.
fn is_bare(url: &Url) -> bool {
    matches!(&url[url::Position::BeforePath..], "" | "/") && !url.authority().contains('@')
}
