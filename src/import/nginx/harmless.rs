//! The directives that are known to guard nothing.
//!
//! Any module can add a way to refuse a request, so no list of guards is ever complete. The import
//! lists the harmless directives instead, and takes every other one for a guard.

use super::directive::Directive;
use super::notes::Notes;

/// Another part of the import reads these, and reports the forms that it cannot carry over.
const READ: &str = "add_header allow auth_basic auth_request break client_max_body_size deny grpc_hide_header
    grpc_pass grpc_set_header if internal limit_conn limit_conn_dry_run limit_conn_status limit_conn_zone
    limit_except limit_rate limit_rate_after proxy_redirect rewrite underscores_in_headers
    limit_req limit_req_dry_run limit_req_status limit_req_zone listen location proxy_connect_timeout
    proxy_hide_header proxy_pass proxy_read_timeout proxy_set_header proxy_ssl_verify real_ip_header
    real_ip_recursive return server server_name server_tokens set_real_ip_from ssl ssl_certificate
    ssl_certificate_key try_files upstream";

/// Dropped with no note. They tune nginx itself, ask for what Tidegate always does, or act only
/// through another directive. A `*` stands for any text.
const NEEDLESS: &str = "auth_basic_user_file auth_request_set daemon default_type error_log events http2
    load_module master_process pid postpone_output read_ahead proxy_http_version satisfy sendfile ssl_client_certificate ssl_crl
    ssl_verify_depth tcp_nodelay tcp_nopush types user worker_* *_buffer_size *_buffering *_buffers
    *_buffers_size *_hash_bucket_size *_hash_max_size *_log_level *_temp_path";

/// Dropped with a note. Without them, no request gets further than it did.
const LOST: &str = "absolute_redirect access_log aio alias autoindex brotli brotli_* charset charset_types
    chunked_transfer_encoding client_body_timeout client_header_timeout directio error_page etag expires
    fastcgi_index fastcgi_param geoip2 geoip_city geoip_country grpc_connect_timeout grpc_read_timeout
    grpc_send_timeout gunzip gzip gzip_* http2_push_preload if_modified_since ignore_invalid_headers index
    init_by_lua* init_worker_by_lua* keepalive_* lingering_* log_by_lua* log_format
    log_not_found log_subrequest lua_package_* lua_shared_dict merge_slashes open_file_cache*
    open_log_file_cache port_in_redirect proxy_cache proxy_cache_background_update proxy_cache_bypass
    proxy_cache_key proxy_cache_lock* proxy_cache_methods proxy_cache_min_uses proxy_cache_path
    proxy_cache_revalidate proxy_cache_use_stale proxy_cache_valid proxy_cookie_domain proxy_cookie_path
    proxy_ignore_client_abort proxy_ignore_headers proxy_max_temp_file_size proxy_next_upstream*
    proxy_no_cache proxy_pass_header proxy_send_timeout proxy_socket_keepalive
    proxy_ssl_protocols proxy_ssl_server_name proxy_ssl_session_reuse proxy_temp_file_write_size
    reset_timedout_connection resolver resolver_timeout root scgi_param send_timeout sendfile_max_chunk
    server_name_in_redirect split_clients ssl_ciphers ssl_dhparam ssl_early_data ssl_ecdh_curve
    ssl_prefer_server_ciphers ssl_protocols ssl_session_cache ssl_session_ticket* ssl_session_timeout
    ssl_stapling* ssl_trusted_certificate uwsgi_param";

/// These do nothing with this one argument.
const SWITCHED_OFF: [(&str, &str); 7] = [
    ("access_log", "off"),
    ("gzip", "off"),
    ("modsecurity", "off"),
    ("proxy_intercept_errors", "off"),
    ("proxy_pass_request_headers", "on"),
    ("ssl_reject_handshake", "off"),
    ("ssl_verify_client", "off"),
];

#[derive(PartialEq)]
enum Kind {
    /// Carried over, or not needed.
    Covered,
    /// Lost, but it guards nothing.
    Harmless,
    Unknown,
}

fn kind(directive: &Directive) -> Kind {
    let name = directive.name.as_str();
    match name {
        // Whatever reads the variable is judged by itself.
        "map" | "geo" if directive.args.last().is_some_and(|name| !is_built_in(name)) => Kind::Covered,
        "set" if !is_built_in(directive.arg(0)) => Kind::Covered,
        _ if lists(READ, name) || lists(NEEDLESS, name) => Kind::Covered,
        _ if SWITCHED_OFF.contains(&(name, directive.arg(0))) => Kind::Covered,
        _ if lists(LOST, name) => Kind::Harmless,
        _ => Kind::Unknown,
    }
}

/// Whether setting `variable` changes what nginx does, or what a zone's key reads.
fn is_built_in(variable: &str) -> bool {
    lists("$limit_rate $args $arg_* $cookie_* $http_*", &variable.to_lowercase())
}

fn lists(patterns: &str, name: &str) -> bool {
    patterns.split_ascii_whitespace().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => pattern == name,
    })
}

/// The directives of one block that the import neither carries over nor knows to be harmless.
pub fn unknown_in(block: &[Directive], is_location: bool) -> Vec<&Directive> {
    let is_unknown = |directive: &&Directive| {
        kind(directive) == Kind::Unknown || (is_location && directive.name.contains("real_ip"))
    };
    block.iter().filter(is_unknown).collect()
}

/// Notes the directives that are dropped with no harm.
pub fn note_dropped(file: &[Directive], notes: &Notes) {
    let has_http = file.iter().any(|directive| directive.name == "http");
    note_in(file, has_http, notes);
}

/// What stands outside `http`, such as a `stream` block, has no say in a request.
fn note_in(block: &[Directive], is_outside_http: bool, notes: &Notes) {
    for directive in block {
        match (directive.name.as_str(), kind(directive)) {
            ("http" | "server" | "location" | "if" | "limit_except", _) => {
                note_in(&directive.block, false, notes)
            }
            ("access_log" | "log_format", Kind::Harmless) => {
                notes.skip(directive, "set `access_log` for a log in JSON")
            }
            (_, Kind::Covered) => {}
            (_, Kind::Unknown) if !is_outside_http => {}
            _ => notes.add(directive, "not carried over"),
        }
    }
}
