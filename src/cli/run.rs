//! `tidegate run`: serves, from a file or from a few flags.

use std::path::Path;

use clap::builder::ArgPredicate;
use clap::error::ErrorKind;
use serde_json::json;

use super::ConfigFile;
use crate::config::{
    ANY_DOMAIN, Attribute, Config, ConfigError, DEFAULT_ADMIN, DEFAULT_DECIDER, DEFAULT_LISTEN, Dialect,
    Loaded,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "With no file")]
#[group(conflicts_with = "path", requires_all = ["purpose", "rate"])]
struct Flags {
    /// The service to forward every request to
    #[arg(long, value_name = "URL", group = "purpose")]
    upstream: Option<String>,
    /// Forward nothing, and decide for another proxy: forward_auth, nginx or envoy
    #[arg(long, value_name = "DIALECT", group = "purpose")]
    decide: Option<String>,
    /// What each client may send, such as 100/min
    #[arg(long)]
    rate: Option<String>,
    /// What tells clients apart, such as header:x-api-key; repeat it for several parts. With `--decide envoy`
    /// the default is entry:remote_address
    #[arg(long, default_value = <&str>::from(Attribute::Ip))]
    #[arg(default_value_if("decide", "envoy", "entry:remote_address"))]
    key: Vec<String>,
    /// Where to serve; with --decide the default port is 8081
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_LISTEN)]
    #[arg(default_value_if("decide", ArgPredicate::IsPresent, DEFAULT_DECIDER))]
    listen: Vec<String>,
    /// Where to serve health, metrics and the dashboard, or off
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADMIN)]
    admin: String,
    /// The Redis through which replicas share counts
    #[arg(long, value_name = "URL", default_value = "off")]
    redis: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (config, file) = if args.flags.rate.is_some() {
        let loaded = args.flags.load().unwrap_or_else(|error| usage_error(&error).exit());
        (super::report_warnings(loaded), None)
    } else if let Ok(false) = args.file.path.try_exists() {
        anyhow::bail!(
            "{} does not exist; name a file with -c, serve with none by --upstream URL --rate 100/min, or try `tidegate demo`",
            args.file.path.display()
        );
    } else {
        let Loaded { config, warnings } = Config::load(&args.file.path)?;
        // As diagnostics, so that they are in the file's `log_format`.
        crate::telemetry::init_logs(config.log_format);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        (config, Some(args.file.path))
    };
    crate::server::run(config, file, |_| ())
}

impl Flags {
    /// Writes the file that the flags stand for, so that they pass the same checks.
    fn load(&self) -> Result<Loaded, ConfigError> {
        let mut file = json!({
            "listen": self.listen,
            "admin": self.admin,
            "redis": self.redis,
            "limits": {"default": {"key": self.key, "rate": self.rate}},
        });
        if let Some(dialect) = &self.decide {
            file["listen"] = self.listen.iter().map(|it| json!({"address": it, "decide": dialect})).collect();
            match dialect.eq_ignore_ascii_case(Dialect::Envoy.into()) {
                true => file["limits"]["default"]["domain"] = ANY_DOMAIN.into(),
                false => file["routes"] = json!({"limits": "default"}),
            }
        } else {
            // Here only a URL will do. On the route, it could be taken for a name.
            file["upstreams"] = json!({"upstream": self.upstream});
            file["routes"] = json!({"upstream": "upstream", "limits": "default"});
        }
        let mut loaded = Config::parse(&file.to_string().replace('$', "$$"), Path::new("flags"))?;
        let config = &mut loaded.config;
        config.sources.clear();
        let Some(upstream) = config.upstreams.first_mut() else { return Ok(loaded) };
        let server = &upstream.servers[0];
        upstream.name = server.to_string();
        // Named after the upstream, two services on one Redis keep separate counts.
        config.limits[0].name = match &server.socket {
            Some(socket) => socket.display().to_string(),
            None => format!("{}:{}{}", server.host, server.port, server.path),
        };
        Ok(loaded)
    }
}

/// Each flag has the name of the key that it fills. A fault in the limit as a whole is in its key.
fn usage_error(error: &ConfigError) -> clap::Error {
    let flag = error.key.rsplit('.').next().and_then(|key| key.split('[').next()).unwrap_or_default();
    let flag = match flag {
        "address" => "listen",
        "default" => "key",
        flag => flag,
    };
    clap::Error::raw(ErrorKind::ValueValidation, format!("--{flag}: {}\n", error.message))
}
