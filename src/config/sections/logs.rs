//! The `access_log` section.

use std::fmt::{self, Formatter};

use http::HeaderName;

use super::files::Files;
use super::prose::joined;
use crate::config::declare::*;
use crate::config::model::{AccessLog, Config, LogFormat, parse_header_name};

section!(AccessLogFields {
    to: Option<Node> = text().or_off(), "off, stdout or a file.";
    headers: Vec<HeaderName> = parsed(parse_header_name).list(), "Request headers to log. Credentials are masked.";
});

pub fn destination(fields: &AccessLogFields, files: &Files) -> Result<Option<AccessLog>> {
    fields.to.require()?;
    let Some(node) = fields.to.get()? else { return Ok(None) };
    match node.text()? {
        word if word.eq_ignore_ascii_case("stdout") => Ok(Some(AccessLog::Stdout)),
        word if node.flag().is_ok() || word.eq_ignore_ascii_case("stderr") => {
            Err(node.error("write off, stdout or the path of a file"))
        }
        _ => files.path(&node).map(AccessLog::File).map(Some),
    }
}

pub fn describe(f: &mut Formatter<'_>, config: &Config) -> fmt::Result {
    let with = match &config.logged_headers[..] {
        [] => String::new(),
        headers => format!(", with its {}", joined(headers, ", ")),
    };
    match &config.access_log {
        Some(AccessLog::Stdout) => writeln!(f, "Logs each request to stdout{with}.")?,
        Some(AccessLog::File(path)) => writeln!(f, "Logs each request to {}{with}.", path.display())?,
        None => {}
    }
    if config.log_format == LogFormat::Json {
        writeln!(f, "Diagnostics are JSON.")?;
    }
    Ok(())
}
