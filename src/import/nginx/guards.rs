//! What stands between a request and a location's answer, apart from limits.
//!
//! Routes cannot ask for a password or test an address, so a location that nginx guards is closed.
//! Guards are inherited as nginx inherits them, so that one on `http` or `server` closes every
//! location under it that does not lift it.

use super::directive::Directive;
use super::notes::Notes;
use super::scope::Scope;

/// A nested location does not inherit these from the one around it.
const NOT_INHERITED: [&str; 6] = ["break", "if", "limit_except", "rewrite", "set", "try_files"];

#[derive(PartialEq)]
pub enum Access {
    Open,
    /// `deny all`.
    Denied,
    /// Some requests pass, by a test that a route cannot make.
    Guarded,
}

/// Whether every directive that applies in `scope` is known. Each other one gets a note.
pub fn are_all_known(scope: &Scope<'_>, notes: &Notes) -> bool {
    let mut all_known = true;
    for (depth, level) in scope.levels().enumerate() {
        let applies = |directive: &&Directive| match directive.name.as_str() {
            _ if depth == 0 => true,
            "try_files" => false,
            name => !(level.is_location() && NOT_INHERITED.contains(&name)),
        };
        for directive in level.unknown().iter().copied().filter(applies) {
            all_known = false;
            notes.close(directive, why_unknown(directive));
        }
    }
    all_known
}

fn why_unknown(directive: &Directive) -> &'static str {
    match directive.name.as_str() {
        "include" => "its files cannot be read, and may hold a guard",
        "limit_rate" => "a limit cannot count bytes",
        name if name.contains("_by_lua") => "Lua is not translated",
        name if name.contains("real_ip") => "a client's address cannot depend on the route",
        _ => "it may refuse or change requests",
    }
}

/// nginx's access phase. Each guard gets a note.
pub fn access(scope: &Scope<'_>, notes: &Notes) -> Access {
    // `allow` and `deny` make one list, whose first match decides.
    let mut lists = scope.levels().map(|level| level.in_order(["allow", "deny"]));
    let rules = lists.find(|rules| !rules.is_empty()).unwrap_or_default();
    let can_be_overruled = scope.get("satisfy").is_some_and(|satisfy| satisfy.has("any"));
    if rules.first().is_some_and(|rule| rule.name == "deny" && rule.has("all")) && !can_be_overruled {
        return Access::Denied;
    }
    let mut reached = rules.into_iter().take_while(|rule| !(rule.name == "allow" && rule.has("all")));
    let by_address = reached.find(|rule| rule.name == "deny");
    let by_identity =
        ["auth_basic", "auth_request"].map(|name| scope.get(name).filter(|auth| !auth.has("off")));
    let mut access = Access::Open;
    for guard in by_identity.into_iter().chain([by_address]).flatten() {
        notes.close(guard, "Tidegate has no access control");
        access = Access::Guarded;
    }
    access
}
