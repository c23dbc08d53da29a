//! One connection to one Redis server.
//!
//! fred's own retries would send a script twice, and its one routing task lets a dead shard stall
//! the others. So each server gets a plain client that tries once and never reconnects, and
//! `node` and `topology` decide when and where to connect again.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fred::clients::Client;
use fred::error::{Error as FredError, ErrorKind};
use fred::interfaces::ClientLike;
use fred::types::config::{Config, ConnectionConfig, ServerConfig, TcpConfig};
use fred::types::{ClusterHash, ConnectHandle, CustomCommand};
pub use fred::types::{Value, config::Server};

use super::SetupError;
use super::script::Script;
use crate::config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Where Redis is, and how to log in.
pub struct Endpoint {
    pub kind: Kind,
    pub seeds: Vec<Server>,
    login: Config,
}

pub enum Kind {
    Standalone,
    Cluster,
    Sentinel { service: String, username: Option<String>, password: Option<String> },
}

pub struct Connection {
    client: Client,
    task: ConnectHandle,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the slot has moved")]
    Moved,
    #[error("the key is on its way to {0}")]
    Ask(Server),
    #[error("the keys are on two servers")]
    TryAgain,
    #[error(transparent)]
    Setup(SetupError),
    /// Redis answered that it did nothing.
    #[error("{0}")]
    Rejected(String),
    /// The command may or may not have run.
    #[error("{0}")]
    Broken(String),
}

impl Endpoint {
    pub fn new(config: &config::Redis) -> Result<Self, SetupError> {
        let mut login =
            Config::from_url(&config.url.0).map_err(|error| SetupError::Url(error.details().into()))?;
        if let Some(path) = &config.ca_file {
            let trust =
                trusting(path).map_err(|error| SetupError::CaFile(path.clone(), error.to_string()))?;
            login.tls = Some(trust.into());
        }
        let (kind, seeds) = match login.server.clone() {
            ServerConfig::Centralized { server } => (Kind::Standalone, vec![server]),
            ServerConfig::Clustered { hosts, .. } => (Kind::Cluster, hosts),
            ServerConfig::Sentinel { hosts, service_name, username, password } => {
                (Kind::Sentinel { service: service_name, username, password }, hosts)
            }
        };
        Ok(Self { kind, seeds, login })
    }

    pub async fn connect(&self, server: &Server) -> Result<Connection, CallError> {
        Connection::open(server, self.login.clone()).await
    }

    /// Connects to a server that is asked where the data is. Sentinels have a login of their own.
    pub async fn connect_to_guide(&self, server: &Server) -> Result<Connection, CallError> {
        let mut login = self.login.clone();
        if let Kind::Sentinel { username, password, .. } = &self.kind {
            (login.username, login.password, login.database) = (username.clone(), password.clone(), None);
        }
        Connection::open(server, login).await
    }
}

fn trusting(ca_file: &Path) -> anyhow::Result<rustls::ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(config::crypto_provider())
        .with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(config::read_roots(ca_file)?).with_no_client_auth())
}

impl Connection {
    async fn open(server: &Server, mut login: Config) -> Result<Self, CallError> {
        // A URL keeps the brackets around an IPv6 address.
        let server = Server::new(server.host.trim_matches(['[', ']']), server.port);
        login.server = ServerConfig::Centralized { server };
        let settings = ConnectionConfig {
            connection_timeout: CONNECT_TIMEOUT,
            internal_command_timeout: CONNECT_TIMEOUT,
            max_command_attempts: 1,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let client = Client::new(login, None, Some(settings), None);
        let task = client.init().await?;
        Ok(Self { client, task })
    }

    pub fn is_closed(&self) -> bool {
        self.task.is_finished() || !self.client.is_connected()
    }

    pub async fn command(&self, name: &'static str, arguments: Vec<Value>) -> Result<Value, CallError> {
        Ok(self.send(name, arguments, false).await?)
    }

    /// With `asking`, the server may use a slot that it is still importing.
    pub async fn eval(
        &self,
        script: &Script,
        keys: &[Bytes],
        arguments: &[Bytes],
        asking: bool,
    ) -> Result<Value, CallError> {
        let words = |script: &Bytes| {
            let head = [Value::Bytes(script.clone()), Value::Integer(keys.len() as i64)];
            head.into_iter()
                .chain(keys.iter().chain(arguments).cloned().map(Value::Bytes))
                .collect::<Vec<_>>()
        };
        match self.send("EVALSHA", words(&script.sha), asking).await {
            Err(error) if error.details().starts_with("NOSCRIPT") => {
                Ok(self.send("EVAL", words(&script.source), asking).await?)
            }
            result => Ok(result?),
        }
    }

    /// fred's futures take 7 kB, which every caller would copy if they were not boxed.
    async fn send(&self, name: &'static str, words: Vec<Value>, asking: bool) -> Result<Value, FredError> {
        match asking {
            true => Box::pin(self.send_asking(name, words)).await,
            false => Box::pin(self.client.custom(named(name), words)).await,
        }
    }

    async fn send_asking(&self, name: &'static str, words: Vec<Value>) -> Result<Value, FredError> {
        let together = self.client.pipeline();
        let () = together.custom(named("ASKING"), Vec::<Value>::new()).await?;
        let () = together.custom(named(name), words).await?;
        together.last().await
    }
}

impl Drop for Connection {
    /// A frozen server would never answer QUIT.
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn named(command: &'static str) -> CustomCommand {
    CustomCommand::new_static(command, ClusterHash::Random, false)
}

impl From<FredError> for CallError {
    fn from(error: FredError) -> Self {
        let details = error.details();
        let mut words = details.split(' ');
        match words.next().unwrap_or_default() {
            "MOVED" => Self::Moved,
            "ASK" => words.nth(1).and_then(parse_server).map_or(Self::Moved, Self::Ask),
            "TRYAGAIN" => Self::TryAgain,
            "CROSSSLOT" => Self::Setup(SetupError::IsCluster),
            _ if details.contains("cluster support disabled") => Self::Setup(SetupError::IsNotCluster),
            _ if *error.kind() == ErrorKind::Auth || details.contains("AUTH") => {
                Self::Setup(SetupError::Password(details.into()))
            }
            // Redis's error codes are capitals, and it checks these before a script's first write.
            code if code.len() > 2 && code.bytes().all(|byte| byte.is_ascii_uppercase()) => {
                Self::Rejected(details.into())
            }
            _ if details.is_empty() => Self::Broken(error.kind().to_str().into()),
            _ => Self::Broken(details.into()),
        }
    }
}

fn parse_server(address: &str) -> Option<Server> {
    let (host, port) = address.rsplit_once(':')?;
    Some(Server::new(host, port.parse().ok()?))
}
