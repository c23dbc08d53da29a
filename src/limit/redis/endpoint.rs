//! Where Redis is, and how to log in.
//!
//! The password and the client certificate are read from their files for each new connection, so that
//! they can be rotated while the proxy runs.

use std::borrow::Cow;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fred::types::config::{Config, Server, ServerConfig};
use percent_encoding::percent_decode_str;
use url::Url;

use super::connection::Connection;
use super::error::{CallError, SetupError};
use crate::config::{self, Certificate, Trust};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

pub struct Endpoint {
    pub kind: Kind,
    /// The servers in the URL. The first is its host.
    pub seeds: Vec<Server>,
    config: config::Redis,
    login: Login,
    /// `None` without TLS.
    trust: Option<Arc<Trust>>,
}

pub enum Kind {
    /// One address, which may be a server or the front of a sharded service.
    Standalone,
    Cluster,
    Sentinel {
        service: String,
        login: Login,
    },
}

#[derive(Clone)]
pub struct Login {
    username: Option<String>,
    password: Option<String>,
    database: Option<u8>,
}

impl Endpoint {
    pub fn new(config: &config::Redis) -> Result<Self, SetupError> {
        let url = config::parse_redis_url(&config.url.0).map_err(|why| SetupError::Url(why.into()))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = Login {
            username: Some(url.username()).filter(|name| !name.is_empty()).map(decoded),
            password: url.password().map(decoded),
            database: url.path().trim_start_matches('/').parse().ok().filter(|&number| number != 0),
        };
        let parameter = |name| parameters(&url, name).next().map(Cow::into_owned);
        let (kind, default_port) = match parameter("sentinelServiceName") {
            Some(service) => {
                let (username, password) = (parameter("sentinelUsername"), parameter("sentinelPassword"));
                (
                    Kind::Sentinel { service, login: Login { username, password, database: None } },
                    SENTINEL_PORT,
                )
            }
            None if url.scheme().ends_with("cluster") => (Kind::Cluster, REDIS_PORT),
            None => (Kind::Standalone, REDIS_PORT),
        };
        let mut seeds = vec![server(url.host_str().unwrap_or_default(), url.port().unwrap_or(default_port))];
        seeds.extend(parameters(&url, "node").filter_map(|node| {
            let (host, port) = node.rsplit_once(':')?;
            Some(server(host, port.parse().ok()?))
        }));
        let trust = config::is_redis_tls(&url).then(|| Trust::read(config.ca_file.as_deref())).transpose();
        let trust =
            trust.map_err(|why| SetupError::CaFile(config.ca_file.clone().unwrap_or_default(), why))?;
        Ok(Self { kind, seeds, config: config.clone(), login, trust })
    }

    pub fn timeout(&self) -> Duration {
        self.config.timeout
    }

    /// Connects to a server that holds data.
    pub async fn connect(&self, server: &Server) -> Result<Connection, CallError> {
        let mut login = self.login.clone();
        if let Some(file) = &self.config.password_file {
            login.password = Some(read_password(file)?);
        }
        self.open(server, login).await
    }

    /// Connects to a server to ask it where the data is. Sentinels have a login of their own.
    pub async fn connect_for_discovery(&self, server: &Server) -> Result<Connection, CallError> {
        match &self.kind {
            Kind::Sentinel { login, .. } => self.open(server, login.clone()).await,
            _ => self.connect(server).await,
        }
    }

    async fn open(&self, server: &Server, login: Login) -> Result<Connection, CallError> {
        let Login { username, password, database } = login;
        let (mut server, mut tls) = (server.clone(), None);
        if let Some(trust) = &self.trust {
            // Managed clusters announce addresses, under a certificate for the name in the URL. A
            // certificate for the address itself will also do.
            let address = server.host.parse::<IpAddr>().ok();
            server.tls_server_name = address.map(|_| self.seeds[0].host.clone());
            let files = self.config.cert.clone().zip(self.config.key.clone());
            let identity = files.map(|(cert, key)| Certificate { cert, key });
            tls = Some(trust.client_config(identity.as_ref(), address).map_err(SetupError::Tls)?.into());
        }
        let place = ServerConfig::Centralized { server: server.clone() };
        let config = Config { server: place, username, password, database, tls, ..Config::default() };
        Connection::open(server, config, self.timeout()).await
    }
}

fn parameters<'a>(url: &'a Url, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
    url.query_pairs().filter(move |(key, _)| key == name).map(|(_, value)| value)
}

/// A URL has brackets around an IPv6 address.
fn server(host: &str, port: u16) -> Server {
    Server::new(host.trim_matches(['[', ']']), port)
}

fn read_password(file: &Path) -> Result<String, SetupError> {
    let text = config::text_file(file, config::MAX_PASSWORD_FILE_MIB)
        .map_err(|why| SetupError::PasswordFile(file.into(), why.to_string()))?;
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_servers_by_name_or_by_address() {
        let url = "redis-sentinel://u%40:p%2F@[::1]/2?node=[::2]:1&sentinelServiceName=main&node=b:2";
        let Endpoint { seeds, login, .. } = Endpoint::new(&config::Redis::at(url)).unwrap();
        assert_eq!(seeds, [("::1", 26379), ("::2", 1), ("b", 2)].map(|(host, port)| Server::new(host, port)));
        assert_eq!((login.username, login.password), (Some("u@".into()), Some("p/".into())));
        assert_eq!(login.database, Some(2));
    }
}
