//! One request's way through a server, in the order of nginx's phases: the server's script, the choice
//! of a location, the location's script, limits, access, and the upstream.

use super::action::Action;
use super::condition::{Expected, PATH, Test};
use super::directive::PASSES;
use super::locations::{Entry, Kind, Location};
use super::request::{Request, Target};
use super::scope::Scope;
use super::script::{Flow, Script};
use super::upstreams::Upstreams;
use super::{answer, files, forward, guards, headers, limits};

/// nginx answers 500 when it has looked for a location this many times more.
const MOST_REWRITES: usize = 10;

/// `None`, with a note of the cause, if this way cannot be carried over.
pub fn serve(entries: &[Entry], upstreams: &mut Upstreams, request: &mut Request) -> Option<Action> {
    let (server, notes) = (request.site.scope, request.site.notes);
    let mut script = Script::new(server.clone());
    if let Flow::Answer(action) = script.run(server, request)? {
        return answered(action, server, request);
    }
    for rewrites in 0..=MOST_REWRITES {
        let &Entry { location, adds_slash, .. } = find(entries, request)?;
        let scope = &location.scope;
        if location.kind == Kind::WidenedRegex {
            notes.close(
                location.directive,
                "a route cannot match as this expression does, and takes a wider one",
            );
            return None;
        }
        let is_rewritten = rewrites > 0 || script.searches_again || request.is_path_final;
        if !scope.is_location() && request.site.file_server.is_some() && scope.get("root").is_some() {
            return content(location, scope, entries, upstreams, request);
        }
        if !scope.is_location() || (scope.get("internal").is_some() && !is_rewritten) {
            return answered(Action::status(404), scope, request);
        }
        if adds_slash {
            let target = Target { path: location.path.as_str().into(), ..request.target.clone() };
            let redirect = notes.or_close(location.directive, answer::redirect(301, target, request))?;
            return answered(redirect, scope, request);
        }
        // The other methods get the settings inside `limit_except`, and none of the location's script.
        script = Script::new(guards::for_method(scope, request));
        if let Flow::Answer(action) = script.run(&script.scope.clone(), request)? {
            if !scope.own("return").is_empty() {
                for limit in scope.in_order(&["limit_req", "limit_conn"]) {
                    notes.skip(limit, "nginx runs `return` before any limit, so it had no effect");
                }
            }
            return answered(action, &script.scope, request);
        }
        if !script.searches_again {
            return content(location, &script.scope, entries, upstreams, request);
        }
        guards::are_all_known(&script.scope, notes).then_some(())?;
    }
    Some(Action::status(500))
}

fn find<'e, 'l, 'a>(entries: &'e [Entry<'l, 'a>], request: &mut Request) -> Option<&'e Entry<'l, 'a>> {
    let path = request.target.path.clone();
    let entry = if path.as_attribute() == Some(PATH) {
        let entry = &entries[request.way.choose(entries.len())];
        for pattern in entry.patterns.iter().filter(|pattern| pattern.source != "^/") {
            request.way.assume(Test::new(PATH, Expected::Matches(pattern.clone())));
        }
        entry
    } else {
        let mut undecided = entries.iter().filter_map(|entry| {
            let fits: Vec<_> = entry.patterns.iter().map(|pattern| request.fits(&path, pattern)).collect();
            (!fits.contains(&Ok(false))).then(|| (entry, fits.iter().all(Result::is_ok)))
        });
        let (entry, is_sure) = undecided.next().or(entries.last().map(|last| (last, true)))?;
        if !is_sure {
            request.site.notes.add(
                entry.location.directive,
                "only some results of a `rewrite` come here, so all its routes answer 501",
            );
            return None;
        }
        entry
    };
    entry.patterns.iter().for_each(|pattern| request.capture(&path, pattern));
    Some(entry)
}

fn answered(action: Action, scope: &Scope<'_>, request: &mut Request) -> Option<Action> {
    let status = action.own_status();
    let headers = headers::of_response(scope, None, status, request);
    // Whatever an unknown directive did, a refusal lets nothing further.
    let is_safe = status >= Some(400) || guards::are_all_known(scope, request.site.notes);
    Some(action.with("response_headers", headers.filter(|_| is_safe)?))
}

fn content(
    location: &Location,
    scope: &Scope<'_>,
    entries: &[Entry],
    upstreams: &mut Upstreams,
    request: &mut Request,
) -> Option<Action> {
    let notes = request.site.notes;
    if !guards::admits(scope, request)? {
        return answered(Action::status(403), scope, request);
    }
    let is_known = guards::are_all_known(scope, notes);
    let charges = limits::charges(scope, request);
    let passes = [scope, &location.scope].map(|level| level.in_order(&PASSES)).concat();
    let prefix = (!location.is_regex()).then_some(location.path.as_str());
    let action = match (passes.first(), scope.own("try_files").first()) {
        (None, _) => files::serve(location.directive, scope, entries, request)?,
        (Some(pass), None) => forward::forward(pass, prefix, scope, upstreams, request)?,
        (Some(_), Some(tries)) => {
            notes.close(tries, "a route cannot look for a file");
            return None;
        }
    };
    Some(Action { charges: charges.filter(|_| is_known)?, ..action })
}
