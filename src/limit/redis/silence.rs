//! Times how long a server has said nothing.
//!
//! One timer would blame the server for a stall of this process, during which a command may be unsent
//! or its reply unread. So the silence is added up in short steps, and a step that ends late counts
//! for little more than one that ends on time.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const STEPS: u32 = 16;
/// The runtime reads its sockets during any sleep, however short.
const SHORTEST_STEP: Duration = Duration::from_millis(1);

pub struct Silence {
    limit: Duration,
    length: Duration,
    counted_until: Instant,
    step: Pin<Box<Sleep>>,
}

impl Silence {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            length: Duration::ZERO,
            counted_until: Instant::now(),
            step: Box::pin(sleep(SHORTEST_STEP)),
        }
    }

    /// Leaves the timer alone, because this happens for every reply.
    pub fn restart(&mut self, now: Instant) {
        (self.length, self.counted_until) = (Duration::ZERO, now);
    }

    /// Ends one step after the limit, so that a reply which is already in the socket comes first.
    /// Cancelling it loses nothing.
    pub async fn exceeded(&mut self) {
        let step = SHORTEST_STEP.max(self.limit / STEPS);
        loop {
            self.step.as_mut().await;
            if self.length >= self.limit {
                return;
            }
            let now = Instant::now();
            self.length += (now - self.counted_until).min(step * 2);
            self.counted_until = now;
            self.step.as_mut().reset(now + self.limit.saturating_sub(self.length).clamp(SHORTEST_STEP, step));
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
            advance(stall).await;
            assert!((215..255).contains(&rest_of(&mut silence).await));
        }
    }
}
