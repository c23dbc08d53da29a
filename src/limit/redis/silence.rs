//! Times how long a server has said nothing.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::limit::wait_clock::WaitClock;

const STEPS: u32 = 16;
/// The runtime reads its sockets during any sleep, however short.
const SHORTEST_STEP: Duration = Duration::from_millis(1);

pub struct Silence {
    limit: Duration,
    step: Duration,
    clock: WaitClock,
    has_reached_limit: bool,
    timer: Pin<Box<Sleep>>,
}

impl Silence {
    pub fn new(limit: Duration) -> Self {
        let (step, timer) = (SHORTEST_STEP.max(limit / STEPS), Box::pin(sleep(SHORTEST_STEP)));
        Self { limit, step, clock: WaitClock::default(), has_reached_limit: false, timer }
    }

    /// Leaves the timer alone, because this happens for every reply.
    pub fn restart(&mut self, now: Instant) {
        (self.clock, self.has_reached_limit) = (WaitClock::default(), false);
        self.clock.step(now, self.step * 2);
    }

    /// Ends one step after the limit, so that a reply which is already in the socket comes first.
    /// Cancelling it loses nothing.
    pub async fn exceeded(&mut self) {
        loop {
            self.timer.as_mut().await;
            if self.has_reached_limit {
                return;
            }
            let now = Instant::now();
            let left = self.limit.saturating_sub(self.clock.step(now, self.step * 2));
            self.has_reached_limit = left.is_zero();
            self.timer.as_mut().reset(now + left.clamp(SHORTEST_STEP, self.step));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, timeout};

    use super::*;

    const LIMIT: Duration = Duration::from_millis(250);

    /// How many more milliseconds `silence` lasts.
    async fn rest_of(silence: &mut Silence) -> u128 {
        let started = Instant::now();
        silence.exceeded().await;
        started.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn each_reply_gives_the_server_the_whole_limit_again() {
        let mut silence = Silence::new(LIMIT);
        for _ in 0..10 {
            assert!(timeout(LIMIT * 4 / 5, silence.exceeded()).await.is_err());
            silence.restart(Instant::now());
        }
        assert!((250..255).contains(&rest_of(&mut silence).await));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_of_this_process_is_not_the_servers_silence() {
        for stall in [LIMIT - SHORTEST_STEP, LIMIT * 100] {
            let mut silence = Silence::new(LIMIT);
            silence.restart(Instant::now());
            advance(stall).await;
            assert!((215..255).contains(&rest_of(&mut silence).await));
        }
    }
}
