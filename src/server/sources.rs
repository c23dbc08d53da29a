//! Telling that a configuration's files have changed.
//!
//! Editors rename over a file and Kubernetes swaps a symlink two levels above it, and file events
//! are easily lost across both. Looking at what each path leads to now sees every kind of change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The state of some files at one moment.
#[derive(Clone, PartialEq)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    identity: (u64, u64),
    length: u64,
    /// Unlike the time of modification, no tool can set this back.
    changed: (i64, i64),
}

impl Stamps {
    pub fn take(paths: &[PathBuf]) -> Self {
        Self(paths.iter().map(|path| (path.clone(), stamp(path))).collect())
    }

    pub fn retake(&self) -> Self {
        Self(self.0.iter().map(|(path, _)| (path.clone(), stamp(path))).collect())
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    // A pipe, such as standard input, can be read only once.
    file.is_file().then(|| Stamp {
        identity: (file.dev(), file.ino()),
        length: file.len(),
        changed: (file.ctime(), file.ctime_nsec()),
    })
}
