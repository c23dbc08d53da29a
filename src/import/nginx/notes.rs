//! What the import could not carry over. Notes name directives but not their arguments, which may be secret.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use super::directive::Directive;

#[derive(Default)]
pub struct Notes(RefCell<BTreeSet<(PathBuf, usize, String)>>);

impl Notes {
    pub fn add(&self, at: &Directive, text: impl Display) {
        let text = format!("{}: {text}", at.name).replace(char::is_control, " ");
        self.0.borrow_mut().insert((at.file.to_path_buf(), at.line, text));
    }

    pub fn skip(&self, at: &Directive, why: impl Display) {
        self.add(at, format_args!("not carried over: {why}"));
    }

    /// The value of `result`, or a note of why `at` is left out.
    pub fn or_skip<T>(&self, at: &Directive, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.skip(at, why)).ok()
    }

    /// Says why the routes that `at` applies to are closed.
    pub fn close(&self, at: &Directive, why: impl Display) {
        self.skip(at, format_args!("{why}, so its routes answer 501"));
    }

    /// The value of `result`, or a note of why the routes that `at` applies to are closed.
    pub fn or_close<T>(&self, at: &Directive, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.close(at, why)).ok()
    }

    pub fn lines(&self) -> Vec<String> {
        self.0
            .borrow()
            .iter()
            .map(|(file, line, text)| format!("{}:{line}: {text}", file.display()))
            .collect()
    }
}
