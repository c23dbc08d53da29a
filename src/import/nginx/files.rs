//! Locations that nginx served from disk. Tidegate serves no files, so they go to a server that does,
//! behind the same limits and guards.

use super::action::Action;
use super::directive::Directive;
use super::locations::Entry;
use super::request::Request;
use super::scope::Scope;
use super::{guards, headers};

/// What a location could do to a request that `try_files` sent there, and a file server would not.
const GUARDS: &str =
    "allow auth_basic auth_request deny grpc_pass if limit_conn limit_except limit_rate limit_req
    proxy_pass return rewrite";

pub fn serve(
    location: &Directive,
    scope: &Scope<'_>,
    entries: &[Entry],
    request: &mut Request,
) -> Option<Action> {
    let notes = request.site.notes;
    let url = notes
        .or_close(location, request.site.file_server.ok_or("it has no upstream, and no --files names one"))?;
    if let Some(tries) = scope.own("try_files").first() {
        let fallback = tries.args.last().and_then(|last| last.split('?').next()).unwrap_or_default();
        let is_fixed = fallback.starts_with('/') && !fallback.contains('$');
        let picked = entries
            .iter()
            .find(|entry| is_fixed && entry.patterns.iter().all(|pattern| pattern.matches(fallback)));
        let adds_no_guard = |other: &Scope<'_>| {
            let is_passed =
                |guard: &&Directive| scope.all(&guard.name).iter().any(|own| std::ptr::eq(*own, *guard));
            let mut guards = GUARDS.split_ascii_whitespace().flat_map(|name| other.all(name));
            guards.all(is_passed) && guards::are_all_known(other, notes)
        };
        if !fallback.starts_with('=') && !picked.is_some_and(|entry| adds_no_guard(&entry.location.scope)) {
            notes.close(tries, "it falls back to a location that does more than serve files");
            return None;
        }
    }
    let action = notes.or_close(location, Action::forwarding(&request.target))?;
    let headers = headers::of_response(scope, None, None, request)?;
    Some(action.with("upstream", url.into()).with("response_headers", headers))
}
