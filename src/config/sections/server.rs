//! How an upstream's server is written. The text is never echoed: a URL may hold a password or a token.

use std::collections::HashSet;
use std::os::unix::net::SocketAddr;

use http::uri::PathAndQuery;
use url::{Host, Position, Url};

use crate::config::declare::*;
use crate::config::model::Server;

/// As opposed to the name of an upstream.
pub fn is_url(text: &str) -> bool {
    text.contains("://") || text.starts_with("unix:/")
}

pub fn servers(list: Vec<Node>) -> Result<Vec<Server>> {
    let servers: Vec<_> = list.iter().map(server).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    for (server, node) in servers.iter().zip(&list) {
        if !seen.insert(server) {
            return Err(node.error("this server is listed twice; keep one"));
        } else if server.path != servers[0].path {
            return Err(node.error("the servers of one upstream must have the same path"));
        }
    }
    Ok(servers)
}

pub fn server(node: &Node) -> Result<Server> {
    let text = node.text()?;
    text.strip_prefix("unix:").map_or_else(|| by_url(text), by_socket).map_err(|why| node.error(why))
}

/// `/run/app.sock`, or `/run/app.sock:/v2` with a path.
fn by_socket(text: &str) -> Result<Server, &'static str> {
    let (socket, path) = text.find(":/").map_or((text, "/"), |at| (&text[..at], &text[at + 1..]));
    if !socket.starts_with('/') || socket.ends_with(['/', ':']) {
        return Err("a socket is named by its whole path; write it like unix:/run/app.sock");
    }
    SocketAddr::from_pathname(socket).map_err(|_| "this path is too long for a Unix socket")?;
    Ok(Server {
        host: "localhost".into(),
        port: 80,
        tls: false,
        socket: Some(socket.into()),
        path: prefix(path)?,
    })
}

fn by_url(text: &str) -> Result<Server, &'static str> {
    const MALFORMED: &str = "not an upstream's URL; write it like http://127.0.0.1:3000, \
        https://api.internal/v2 or unix:/run/app.sock";
    if !text.contains("://") {
        return Err("the URL lacks http:// or https://; write it like http://127.0.0.1:3000");
    }
    let url =
        Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or(MALFORMED)?;
    if url.authority().contains('@') {
        return Err("an upstream's URL takes no user or password; set Authorization in `request_headers`");
    }
    let host = match url.host().ok_or(MALFORMED)? {
        Host::Ipv6(address) => address.to_string(),
        Host::Domain(name) if name.contains(['$', '"', '{', '}', ',', '*']) => return Err(MALFORMED),
        // nginx's way to name a socket.
        Host::Domain("unix") if text.contains("://unix:/") => return Err(MALFORMED),
        host => host.to_string(),
    };
    let port = url.port_or_known_default().filter(|port| *port != 0).ok_or(MALFORMED)?;
    Ok(Server {
        host,
        port,
        tls: url.scheme() == "https",
        socket: None,
        path: prefix(&url[Position::BeforePath..])?,
    })
}

fn prefix(path: &str) -> Result<String, &'static str> {
    if path.contains(['?', '#']) {
        return Err("an upstream's URL takes no query, as requests keep their own; end it with its path");
    }
    if path.contains('$') || path.parse::<PathAndQuery>().is_err() {
        return Err("an upstream's path is fixed text; percent-encode any space or dollar sign");
    }
    Ok(path.trim_end_matches('/').into())
}
