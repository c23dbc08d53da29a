//! One worker's own view of the configuration, which is made anew at each reload.
//!
//! Cloning an `Arc` or a `Bytes` that other workers also clone moves its count between cores. So
//! each worker has its own copy of whatever a request clones.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use tokio::sync::watch;

use crate::admission::{Recorder, Responder, Rulebook, Sinks};
use crate::inspect::Inspector;
use crate::limit::Limiter;
use crate::replica::{Replica, Snapshot};

pub struct View<W> {
    pub rulebook: Arc<Rulebook>,
    pub inspector: Inspector,
    pub limiter: Limiter,
    pub recorder: Rc<Recorder>,
    pub responder: Responder,
    pub way_in: W,
}

/// What only forwarding needs of a configuration, or only deciding.
pub trait WayIn: Sized + 'static {
    fn new(snapshot: &Snapshot, before_reload: Option<&Self>) -> Self;
}

/// Clones share everything.
pub struct Latest<W>(Rc<RefCell<Current<W>>>);

struct Current<W> {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    view: Rc<View<W>>,
}

impl<W: WayIn> View<W> {
    fn new(snapshot: &Snapshot, limiter: Limiter, sinks: Rc<Sinks>, old: Option<&W>) -> Rc<Self> {
        let (config, rulebook) = (snapshot.config(), snapshot.rulebook.clone());
        Rc::new(Self {
            inspector: Inspector::new(rulebook.clone(), snapshot.issuers.clone()),
            recorder: Recorder::new(rulebook.clone(), sinks),
            responder: Responder::new(config.rate_limit_headers, config.limits.len()),
            way_in: W::new(snapshot, old),
            rulebook,
            limiter,
        })
    }
}

impl<W: WayIn> Latest<W> {
    /// Must be called in the worker's own local runtime.
    pub fn follow(replica: &Replica) -> Self {
        let mut snapshots = replica.snapshots();
        let snapshot = snapshots.borrow_and_update().clone();
        let view = View::new(&snapshot, replica.limiter.clone(), replica.sinks(), None);
        let current = Rc::new(RefCell::new(Current { snapshots: snapshots.clone(), view }));
        tokio::task::spawn_local(follow_reloads(Rc::downgrade(&current), snapshots));
        Self(current)
    }

    pub fn get(&self) -> Rc<View<W>> {
        let Current { snapshots, view } = &mut *self.0.borrow_mut();
        if snapshots.has_changed().unwrap_or(false) {
            let snapshot = snapshots.borrow_and_update().clone();
            *view =
                View::new(&snapshot, view.limiter.clone(), view.recorder.sinks.clone(), Some(&view.way_in));
        }
        view.clone()
    }
}

impl<W> Clone for Latest<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Without this an idle worker would keep an old snapshot, and its health checks, alive.
async fn follow_reloads<W: WayIn>(
    current: Weak<RefCell<Current<W>>>,
    mut all: watch::Receiver<Arc<Snapshot>>,
) {
    while all.changed().await.is_ok()
        && let Some(current) = current.upgrade()
    {
        Latest(current).get();
    }
}
