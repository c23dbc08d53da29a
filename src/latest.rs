//! One worker's own view of the configuration, which is made anew at each reload.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use tokio::sync::watch;

use crate::replica::Snapshot;

/// Clones share everything.
pub struct Latest<V>(Rc<RefCell<Current<V>>>);

struct Current<V> {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    view: Rc<V>,
    renew: fn(&V, &Snapshot) -> Rc<V>,
}

impl<V: 'static> Latest<V> {
    /// Must be called in the worker's own local runtime.
    pub fn follow(
        mut snapshots: watch::Receiver<Arc<Snapshot>>,
        first: impl FnOnce(&Snapshot) -> Rc<V>,
        renew: fn(&V, &Snapshot) -> Rc<V>,
    ) -> Self {
        let snapshot = snapshots.borrow_and_update().clone();
        let current = Current { snapshots: snapshots.clone(), view: first(&snapshot), renew };
        let current = Rc::new(RefCell::new(current));
        tokio::task::spawn_local(follow_reloads(Rc::downgrade(&current), snapshots));
        Self(current)
    }

    pub fn get(&self) -> Rc<V> {
        let current = &mut *self.0.borrow_mut();
        if current.snapshots.has_changed().unwrap_or(false) {
            let snapshot = current.snapshots.borrow_and_update().clone();
            current.view = (current.renew)(&current.view, &snapshot);
        }
        current.view.clone()
    }
}

impl<V> Clone for Latest<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Without this an idle worker would keep an old snapshot, and its health checks, alive.
async fn follow_reloads<V: 'static>(
    current: Weak<RefCell<Current<V>>>,
    mut all: watch::Receiver<Arc<Snapshot>>,
) {
    while all.changed().await.is_ok()
        && let Some(current) = current.upgrade()
    {
        Latest(current).get();
    }
}
