//! What can go wrong with Redis, and how its errors are recognised.

use std::path::PathBuf;

use fred::error::{Error as FredError, ErrorKind};
use fred::types::config::Server;

use crate::config::tls_problem;

/// How Redis and its relatives say that a command is forbidden or missing.
const REFUSALS: [&str; 6] = [
    "NOPERM",
    "can't run this command",
    "no permissions",
    "not allowed from script",
    "Unknown Redis command",
    "unknown command",
];

/// A mistake in how Redis is set up, which waiting will not mend. None holds the password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the Redis URL is not valid: {0}")]
    Url(String),
    #[error("cannot use the Redis ca_file {}: {}", .0.display(), .1)]
    CaFile(PathBuf, String),
    #[error("cannot use the Redis password_file {}: {}", .0.display(), .1)]
    PasswordFile(PathBuf, String),
    #[error("TLS with Redis failed: {0}")]
    Tls(String),
    #[error("Redis refused the user name or password (authentication failed: {0})")]
    Password(String),
    #[error(
        "Redis refuses a command that limits need; docs/redis.md has the ACL rule and the services that work ({0})"
    )]
    Command(String),
    #[error("this Redis is a cluster: write redis-cluster://HOST:PORT in place of redis://HOST:PORT")]
    IsCluster,
    #[error("this Redis is not a cluster: write redis://HOST:PORT in place of redis-cluster://HOST:PORT")]
    IsNotCluster,
    #[error("Sentinel watches no primary named {0:?}: check sentinelServiceName")]
    UnknownService(String),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("Redis is unavailable")]
pub struct StoreError;

/// What became of a change when Redis did not answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeError {
    NotMade,
    Unknown,
}

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("Redis stopped answering, or is moving these keys")]
    Away(#[from] StoreError),
    #[error(transparent)]
    Refused(SetupError),
}

/// Why a command that was sent to one server has no reply.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("the slot has moved to {0}")]
    Moved(Server),
    #[error("the key is on its way to {0}")]
    Ask(Server),
    #[error("the keys are on two servers")]
    TryAgain,
    #[error("the keys are in two slots")]
    CrossSlot,
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// Redis answered that it did nothing.
    #[error("{0}")]
    Rejected(String),
    /// The command may or may not have run.
    #[error("{0}")]
    Broken(String),
}

impl CallError {
    /// Classifies an error that came of talking to `server`.
    pub fn new(error: &FredError, server: &Server) -> Self {
        let details = error.details();
        let mut words = details.split(' ');
        let code = words.next().unwrap_or_default();
        match (code, words.nth(1).and_then(|address| redirect_target(address, server))) {
            ("MOVED", Some(target)) => Self::Moved(target),
            ("ASK", Some(target)) => Self::Ask(target),
            ("TRYAGAIN", _) => Self::TryAgain,
            _ if matches!(error.kind(), ErrorKind::IO | ErrorKind::Tls) => match tls_problem(error) {
                Some(problem) => SetupError::Tls(problem.into()).into(),
                None => Self::Broken(io_message(details).into()),
            },
            // While its slot moves, a key that the script has just deleted counts as moved.
            _ if details.contains("non local key") => Self::TryAgain,
            _ if details.contains("CROSSSLOT") => Self::CrossSlot,
            _ if details.contains("cluster support disabled") => SetupError::IsNotCluster.into(),
            _ if *error.kind() == ErrorKind::Auth || details.contains("AUTH") => {
                // A server that lacks AUTH repeats its arguments, and one of them is the password.
                SetupError::Password(details.split(", with args").next().unwrap_or_default().into()).into()
            }
            _ if REFUSALS.iter().any(|words| details.contains(words)) => {
                SetupError::Command(details.into()).into()
            }
            // Redis's error codes are capitals, and it checks these before a script's first write.
            _ if code.len() > 2 && code.bytes().all(|byte| byte.is_ascii_uppercase()) => {
                Self::Rejected(details.into())
            }
            _ if details.is_empty() => Self::Broken(error.kind().to_str().into()),
            _ => Self::Broken(details.into()),
        }
    }

    pub fn closed() -> Self {
        Self::Broken("the connection closed".into())
    }
}

/// A redirect with no host means another port on the host that sent it.
fn redirect_target(address: &str, sender: &Server) -> Option<Server> {
    let (host, port) = address.rsplit_once(':')?;
    Some(Server::new(if host.is_empty() { &sender.host } else { host }, port.parse().ok()?))
}

/// fred keeps only the debug text of an I/O error, in which the readable part is quoted.
fn io_message(debug: &str) -> &str {
    debug.split('"').nth(1).unwrap_or(debug)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(error: impl Into<FredError>) -> CallError {
        CallError::new(&error.into(), &Server::new("redis.example", 6379))
    }

    fn reply(text: &'static str) -> CallError {
        classify(FredError::new(ErrorKind::Unknown, text))
    }

    #[test]
    fn a_redirect_names_an_address_of_any_kind_or_only_a_port() {
        for (text, host) in [
            ("MOVED 1 10.0.0.1:7000", "10.0.0.1"),
            ("MOVED 1 ::1:7000", "::1"),
            ("ASK 1 :7000", "redis.example"),
        ] {
            let (CallError::Moved(target) | CallError::Ask(target)) = reply(text) else { panic!("{text}") };
            assert_eq!(target, Server::new(host, 7000));
        }
    }

    #[test]
    fn messages_are_readable_and_hold_no_password() {
        let refused = std::io::Error::new(std::io::ErrorKind::ConnectionRefused, "Connection refused");
        assert_eq!(classify(refused).to_string(), "Connection refused");
        let echo = reply("ERR unknown command 'AUTH', with args beginning with: 'hunter2'").to_string();
        assert!(echo.contains("password") && !echo.contains("hunter2"), "{echo}");
    }
}
