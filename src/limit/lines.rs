//! The requests on this replica that wait for a concurrency slot, in a line for each key.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};

use super::rule::StateId;

#[derive(Default)]
pub struct Lines(Mutex<HashMap<StateId, Arc<Line>>>);

#[derive(Default)]
struct Line {
    /// Tokio's lock is handed over in order of arrival.
    front: tokio::sync::Mutex<()>,
    freed: Notify,
}

/// A request's place in a line. The last to leave removes the line.
pub struct InLine<'a> {
    lines: &'a Lines,
    key: StateId,
    line: Arc<Line>,
}

impl Lines {
    pub fn has_line(&self, key: StateId) -> bool {
        self.0.lock().contains_key(&key)
    }

    pub fn join(&self, key: StateId) -> InLine<'_> {
        InLine { lines: self, key, line: self.0.lock().entry(key).or_default().clone() }
    }

    pub fn slot_freed(&self, key: StateId) {
        if let Some(line) = self.0.lock().get(&key) {
            line.freed.notify_one();
        }
    }
}

impl InLine<'_> {
    /// The request is first for as long as it keeps the guard. Cancelling this gives up its place.
    pub async fn reach_front(&self) -> MutexGuard<'_, ()> {
        self.line.front.lock().await
    }

    pub async fn slot_freed(&self) {
        self.line.freed.notified().await;
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        // Let go under the lock, so that of two who leave at once, one sees that it is the last.
        drop(std::mem::take(&mut self.line));
        if lines.get(&self.key).is_some_and(|line| Arc::strong_count(line) == 1) {
            lines.remove(&self.key);
        }
    }
}
