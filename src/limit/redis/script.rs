//! The scripts in `lua/`, as Redis runs them. Redis has no `require`, so each one is replaced by the
//! file that it names.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bytes::Bytes;
use regex::Regex;

pub const LIMIT_SOURCE: &str = include_str!("../../../lua/limit.lua");

/// Each comes before the modules that it requires.
const MODULES: [(&str, &str); 11] = [
    ("clock", include_str!("../../../lua/clock.lua")),
    ("state", include_str!("../../../lua/state.lua")),
    ("update", include_str!("../../../lua/update.lua")),
    ("step_back", include_str!("../../../lua/step_back.lua")),
    ("terms", include_str!("../../../lua/terms.lua")),
    ("bucket", include_str!("../../../lua/bucket.lua")),
    ("measured", include_str!("../../../lua/measured.lua")),
    ("window", include_str!("../../../lua/window.lua")),
    ("counter", include_str!("../../../lua/counter.lua")),
    ("slices", include_str!("../../../lua/slices.lua")),
    ("log", include_str!("../../../lua/log.lua")),
];

pub static LIMIT: LazyLock<Script> = LazyLock::new(|| Script::new(LIMIT_SOURCE));

pub struct Script {
    pub source: Bytes,
    pub sha: Bytes,
}

impl Script {
    pub fn new(main: &str) -> Self {
        let source = MODULES.iter().fold(main.to_owned(), |source, (name, module)| {
            source.replace(&format!("require('{name}')"), &format!("(function()\n{module}end)()"))
        });
        // A distant Redis is sent the source with each call, so comments and indentation stay behind.
        let code = source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
        let source = with_state_in_variables(&Vec::from_iter(code).join("\n"));
        Self { sha: fred::util::sha1_hash(&source).into(), source: source.into() }
    }
}

/// A script has one table called `state`. Its fields become variables, which Lua reaches faster.
fn with_state_in_variables(source: &str) -> String {
    let field = Regex::new(r"\bstate\.(\w+)").expect("the pattern is valid");
    let names = BTreeSet::from_iter(field.captures_iter(source).map(|found| format!("state_{}", &found[1])));
    let declarations = String::from_iter(names.iter().map(|name| format!("local {name}\n")));
    declarations + &field.replace_all(source, "state_$1")
}
