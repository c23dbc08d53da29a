//! One statement of an nginx configuration, and where it was written.

use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

/// The directives that forward a request.
pub const PASSES: [&str; 2] = ["proxy_pass", "grpc_pass"];

pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Vec<Directive>,
    pub file: Rc<Path>,
    pub line: usize,
}

impl Directive {
    /// Empty when there is no such argument.
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    /// The value in a `name=value` argument.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn has(&self, word: &str) -> bool {
        self.args.iter().any(|arg| arg == word)
    }

    /// The variable that a `set` gives a value: in lower case, without its `$`.
    pub fn variable(&self) -> String {
        self.arg(0).trim_start_matches('$').to_lowercase()
    }

    /// Stops the import at this directive.
    pub fn error(&self, why: impl Display) -> anyhow::Error {
        anyhow::anyhow!("{}:{}: {}: {why}", self.file.display(), self.line, self.name)
    }
}

/// A size such as `2m` in Tidegate's units. `None` for zero, which to nginx means no limit.
pub fn size(written: &str) -> Option<String> {
    let size = written.to_ascii_uppercase();
    let unit = if size.ends_with(['K', 'M', 'G']) { "iB" } else { "B" };
    (size.trim_end_matches(['K', 'M', 'G']).parse() != Ok(0_u64)).then(|| size + unit)
}
