//! What is wrong with a file, where, and what to write in its place.

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// Reads `proxy.yaml:3: limits.login.rat: unknown key; did you mean `rate`?`. Holds no secret.
#[derive(Debug)]
pub struct ConfigError {
    pub file: PathBuf,
    /// From 1. `None` when the file as a whole is at fault.
    pub line: Option<usize>,
    /// Such as `routes[2].cost`. Empty when no key is at fault.
    pub key: String,
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if !self.key.is_empty() {
            write!(f, ": {}", self.key)?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for ConfigError {}

impl ConfigError {
    /// The file is filled in last, by [`in_file`](Self::in_file).
    pub(super) fn new(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { file: PathBuf::new(), line, key: String::new(), message: message.into() }
    }

    pub(crate) fn in_file(self, file: &Path) -> Self {
        Self { file: file.into(), ..self }
    }
}

/// `text` as a message may show it: short, on one line, and not at all if it may hold a password.
pub(super) fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    if text.contains('@') {
        return "this value".into();
    }
    let shown: String = text.chars().take(LONGEST).collect();
    let cut = if shown.len() < text.len() { "..." } else { "" };
    format!("`{}{cut}`", shown.replace(char::is_control, " "))
}

/// The choice that `word` is most likely a slip for.
pub(super) fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).collect::<String>().to_lowercase();
    choices
        .map(|choice| (strsim::jaro_winkler(&word, &choice.to_lowercase()), choice))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, choice)| choice)
}

/// The fix for a `word` that is none of `choices`.
pub(super) fn suggest<'a>(word: &str, choices: impl Iterator<Item = &'a str> + Clone) -> String {
    const LISTED: usize = 20;
    if let Some(choice) = nearest(word, choices.clone()) {
        return format!("did you mean `{choice}`?");
    }
    let mut listed: Vec<_> = choices.take(LISTED + 1).collect();
    if let Some(beyond) = listed.get_mut(LISTED) {
        *beyond = "...";
    }
    if listed.is_empty() { "none is defined".into() } else { format!("choose from {}", listed.join(", ")) }
}
