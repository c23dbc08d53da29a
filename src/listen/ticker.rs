//! One timer for all of a worker's connections.
//!
//! Arming a timer for each request costs more than parsing it. Instead each connection looks at
//! its own activity once a tick, and between ticks pays one comparison for each poll.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

const TICK: Duration = Duration::from_secs(1);
const TICK_WHILE_DRAINING: Duration = Duration::from_millis(200);

/// When this many more connections hold buffers, an early tick parks those that have gone quiet.
const SURGE: usize = 1000;

#[derive(Default)]
pub struct Ticker {
    /// Connections that are not parked, and the fewest that there have been since the last tick.
    awake: Cell<usize>,
    fewest_awake: Cell<usize>,
    ticks: Cell<u64>,
    pub(super) draining: Cell<bool>,
    pub(super) closes_idle: Cell<bool>,
    pub(super) stopped: Cell<bool>,
    connections: Notify,
}

impl Ticker {
    /// Ticks on this thread's runtime until `drain` resolves, and faster from then on. Its output
    /// is how much longer idle connections stay open.
    pub fn start(drain: impl Future<Output = Duration> + 'static) -> Rc<Self> {
        let ticker = Rc::<Self>::default();
        let ticking = ticker.clone();
        tokio::task::spawn_local(async move {
            let idle_grace = tokio::select! {
                () = ticking.tick_every(TICK) => return,
                idle_grace = drain => idle_grace,
            };
            ticking.draining.set(true);
            let _ = timeout(idle_grace, ticking.tick_every(TICK_WHILE_DRAINING)).await;
            ticking.closes_idle.set(true);
            ticking.tick_every(TICK_WHILE_DRAINING).await;
        });
        ticker
    }

    async fn tick_every(&self, period: Duration) {
        loop {
            sleep(period).await;
            self.tick();
        }
    }

    fn tick(&self) {
        self.fewest_awake.set(self.awake.get());
        self.ticks.update(|ticks| ticks + 1);
        self.connections.notify_waiters();
    }

    /// Counts a connection as holding buffers while `serving` runs.
    pub(super) async fn while_awake<T>(&self, serving: impl Future<Output = T>) -> T {
        self.awake.update(|awake| awake + 1);
        if self.awake.get() >= self.fewest_awake.get() + SURGE {
            self.tick();
        }
        let output = serving.await;
        self.awake.update(|awake| awake - 1);
        self.fewest_awake.update(|fewest| fewest.min(self.awake.get()));
        output
    }

    /// Ends every connection now, and gives their tasks a moment to drop what they hold.
    pub async fn stop(&self) {
        self.stopped.set(true);
        self.tick();
        sleep(Duration::from_millis(10)).await;
    }

    /// The time of the next tick. Must stay on the task that first polls it.
    pub(super) async fn next(&self) -> Instant {
        let seen = self.ticks.get();
        let mut notified = pin!(self.connections.notified());
        let mut is_registered = false;
        poll_fn(|cx| {
            if self.ticks.get() != seen {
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
