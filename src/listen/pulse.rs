//! One timer for all of a worker's connections.
//!
//! Arming a timer for each request costs more than parsing it. Instead each connection looks at
//! its own activity once a beat, and between beats pays one comparison for each poll.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

const BEAT: Duration = Duration::from_secs(1);
const BEAT_WHILE_DRAINING: Duration = Duration::from_millis(200);

/// When this many more connections hold buffers, an early beat parks those that have gone quiet.
const SURGE: usize = 1000;

#[derive(Default)]
pub struct Pulse {
    /// Connections that are not parked, and the fewest that there have been since the last beat.
    awake: Cell<usize>,
    fewest_awake: Cell<usize>,
    beats: Cell<u64>,
    draining: Cell<bool>,
    stopped: Cell<bool>,
    listeners: Notify,
}

impl Pulse {
    /// Beats on this thread's runtime until `drain` resolves, and faster from then on.
    pub fn start(drain: impl Future<Output = ()> + 'static) -> Rc<Self> {
        let pulse = Rc::<Self>::default();
        let heart = pulse.clone();
        tokio::task::spawn_local(async move {
            tokio::select! {
                () = heart.beat_every(BEAT) => {}
                () = drain => heart.draining.set(true),
            }
            heart.beat_every(BEAT_WHILE_DRAINING).await;
        });
        pulse
    }

    async fn beat_every(&self, period: Duration) {
        loop {
            sleep(period).await;
            self.beat();
        }
    }

    fn beat(&self) {
        self.fewest_awake.set(self.awake.get());
        self.beats.update(|beats| beats + 1);
        self.listeners.notify_waiters();
    }

    /// Counts a connection as holding buffers while `serving` runs.
    pub(super) async fn while_awake<T>(&self, serving: impl Future<Output = T>) -> T {
        self.awake.update(|awake| awake + 1);
        if self.awake.get() >= self.fewest_awake.get() + SURGE {
            self.beat();
        }
        let output = serving.await;
        self.awake.update(|awake| awake - 1);
        self.fewest_awake.update(|fewest| fewest.min(self.awake.get()));
        output
    }

    /// Ends every connection now, and gives their tasks a moment to drop what they hold.
    pub async fn stop(&self) {
        self.stopped.set(true);
        self.beat();
        sleep(Duration::from_millis(10)).await;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.get()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.get()
    }

    /// The time of the next beat. Must stay on the task that first polls it.
    pub(super) async fn next(&self) -> Instant {
        let seen = self.beats.get();
        let mut notified = pin!(self.listeners.notified());
        let mut is_registered = false;
        poll_fn(|cx| {
            if self.beats.get() != seen {
                return Poll::Ready(Instant::now());
            }
            if !std::mem::replace(&mut is_registered, true) {
                let _ = notified.as_mut().poll(cx);
            }
            Poll::Pending
        })
        .await
    }
}
