//! Noticing silence without a timer operation or a clock read for each message.
//!
//! Progress only sets a flag. A timer that ticks several times in each limit looks at the flag, so
//! a silence is reported late by at most one tick, and never early.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

pub struct Watchdog {
    timer: Pin<Box<Sleep>>,
    /// The one that the timer holds.
    waker: Option<Waker>,
    tick: Duration,
    /// `None` if there was progress since the last tick.
    quiet_since: Option<Instant>,
}

impl Watchdog {
    /// For limits of about `limit` or more.
    pub fn new(limit: Duration) -> Self {
        let tick = (limit / 8).clamp(Duration::from_millis(1), Duration::from_secs(1));
        Self { timer: Box::pin(sleep(tick)), waker: None, tick, quiet_since: None }
    }

    pub fn feed(&mut self) {
        self.quiet_since = None;
    }

    pub fn poll_silence(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<()> {
        if !self.timer.is_elapsed() && self.waker.as_ref().is_some_and(|it| it.will_wake(cx.waker())) {
            return Poll::Pending;
        }
        self.waker = Some(cx.waker().clone());
        loop {
            // If tokio made this yield instead, the timer would not get the waker.
            ready!(pin!(unconstrained(self.timer.as_mut())).poll(cx));
            let now = Instant::now();
            if now - *self.quiet_since.get_or_insert(now) >= limit {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(now + self.tick);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::poll_fn;

    #[tokio::test(start_paused = true)]
    async fn silence_counts_from_the_last_progress() {
        let limit = Duration::from_secs(60);
        let mut watchdog = Watchdog::new(limit);
        let silence = poll_fn(|cx| watchdog.poll_silence(cx, limit));
        assert!(tokio::time::timeout(limit, silence).await.is_err());
        watchdog.feed();
        let fed = Instant::now();
        poll_fn(|cx| watchdog.poll_silence(cx, limit)).await;
        assert!((60..=61).contains(&fed.elapsed().as_secs()));
    }
}
