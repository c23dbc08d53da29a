//! What the import could not carry over. Notes name directives but not their arguments, which may be secret.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use super::syntax::Directive;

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

    /// Says why the routes that `at` applies to are closed.
    pub fn closes(&self, at: &Directive, why: impl Display) {
        self.left_out(at, format_args!("{why}, so its routes answer 501"));
    }

    /// The value of `result`, or a note of why the routes that `at` applies to are closed.
    pub fn require<T>(&self, at: &Directive, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.closes(at, why)).ok()
    }

    pub fn into_lines(self) -> Vec<String> {
        let notes = self.0.into_inner().into_iter();
        notes.map(|(file, line, text)| format!("{}:{line}: {text}", file.display())).collect()
    }
}
