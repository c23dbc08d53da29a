//! What the import could not carry over. Notes name directives but not their arguments, which may be secret.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use super::syntax::Directive;

/// Whoever reads one of these reports the forms of it that are lost.
const CARRIED: &[&str] = &[
    "add_header",
    "client_max_body_size",
    "geo",
    "grpc_pass",
    "internal",
    "limit_conn",
    "limit_conn_dry_run",
    "limit_conn_status",
    "limit_conn_zone",
    "limit_req",
    "limit_req_dry_run",
    "limit_req_status",
    "limit_req_zone",
    "listen",
    "map",
    "proxy_connect_timeout",
    "proxy_hide_header",
    "proxy_pass",
    "proxy_read_timeout",
    "proxy_set_header",
    "proxy_ssl_verify",
    "real_ip_header",
    "real_ip_recursive",
    "return",
    "server_name",
    "set_real_ip_from",
    "ssl_certificate",
    "ssl_certificate_key",
    "upstream",
];

/// They tune nginx's own process, or ask for what Tidegate always does.
const NEEDLESS: &[&str] = &[
    "daemon",
    "default_type",
    "error_log",
    "events",
    "http2",
    "load_module",
    "master_process",
    "pid",
    "proxy_http_version",
    "sendfile",
    "server_tokens",
    "tcp_nodelay",
    "tcp_nopush",
    "types",
    "user",
];
const NEEDLESS_ENDINGS: &[&str] = &[
    "_buffer_size",
    "_buffering",
    "_buffers",
    "_hash_bucket_size",
    "_hash_max_size",
    "_log_level",
    "_temp_path",
];

const ACCESS_CONTROL: &[&str] =
    &["allow", "auth_basic", "auth_request", "deny", "limit_except", "ssl_verify_client"];

#[derive(Default)]
pub struct Notes(RefCell<BTreeSet<(PathBuf, usize, String)>>);

impl Notes {
    pub fn add(&self, at: &Directive, text: impl Display) {
        let text = format!("{}: {text}", at.name).replace(char::is_control, " ");
        self.0.borrow_mut().insert((at.file.to_path_buf(), at.line, text));
    }

    pub fn left_out(&self, at: &Directive, why: impl Display) {
        self.add(at, format_args!("not carried over: {why}"));
    }

    /// The value of `result`, or a note of why `at` is left out.
    pub fn keep<T>(&self, at: &Directive, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.left_out(at, why)).ok()
    }

    /// Notes every directive that no other part of the import reads.
    pub fn add_unknown(&self, block: &[Directive]) {
        for directive in block {
            match directive.name.as_str() {
                "http" | "server" | "location" => self.add_unknown(&directive.block),
                name if CARRIED.contains(&name)
                    || NEEDLESS.contains(&name)
                    || name.starts_with("worker_") => {}
                name if NEEDLESS_ENDINGS.iter().any(|ending| name.ends_with(ending)) => {}
                "access_log" | "auth_basic" | "gzip" | "proxy_redirect" if directive.args == ["off"] => {}
                "deny" if denies_all(block) => {}
                name if ACCESS_CONTROL.contains(&name) => {
                    self.left_out(directive, "Tidegate has no access control, so WHAT THIS GUARDS IS OPEN")
                }
                "access_log" | "log_format" => self.left_out(directive, "set `access_log` for a log in JSON"),
                name if name.contains("_by_lua") => {
                    self.left_out(directive, "Lua is not translated; write any limit in it under `limits`")
                }
                _ => self.add(directive, "not carried over"),
            }
        }
    }

    pub fn into_lines(self) -> Vec<String> {
        let notes = self.0.into_inner().into_iter();
        notes.map(|(file, line, text)| format!("{}:{line}: {text}", file.display())).collect()
    }
}

/// Whether `block` is a location's and its first access rule shuts everyone out.
pub fn denies_all(block: &[Directive]) -> bool {
    let has = |name: &str| block.iter().any(|directive| directive.name == name);
    let first_rule = block.iter().find(|directive| ["allow", "deny"].contains(&directive.name.as_str()));
    first_rule.is_some_and(|rule| rule.name == "deny" && rule.has("all"))
        && !has("location")
        && !has("server")
}
