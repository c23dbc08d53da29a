//! Times a wait for Redis, leaving out the stalls of this process.
//!
//! An ordinary clock would blame Redis for a stall, during which a call may be unsent or its reply
//! unread. So this one runs in short steps, and a step that ends late counts for no more than its limit.

use std::time::Duration;

use tokio::time::Instant;

/// Starts at zero, and stopped.
#[derive(Default)]
pub struct WaitClock {
    before_step: Duration,
    step: Option<Step>,
}

struct Step {
    began: Instant,
    longest: Duration,
}

impl WaitClock {
    pub fn read(&self) -> Duration {
        self.at(Instant::now)
    }

    /// Begins a step that counts for `longest` at most. Returns the time so far.
    pub fn step(&mut self, now: Instant, longest: Duration) -> Duration {
        (self.before_step, self.step) = (self.at(|| now), Some(Step { began: now, longest }));
        self.before_step
    }

    pub fn stop(&mut self) {
        (self.before_step, self.step) = (self.read(), None);
    }

    fn at(&self, now: impl FnOnce() -> Instant) -> Duration {
        let in_step = self.step.as_ref().map(|step| (now() - step.began).min(step.longest));
        self.before_step + in_step.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_counts_neither_a_stall_nor_the_time_that_it_is_stopped() {
        let (mut clock, millis) = (WaitClock::default(), Duration::from_millis);
        clock.step(Instant::now(), millis(10));
        advance(millis(3)).await;
        assert_eq!(clock.read(), millis(3));
        advance(millis(500)).await;
        assert_eq!(clock.step(Instant::now(), millis(10)), millis(10));
        advance(millis(4)).await;
        clock.stop();
        advance(millis(5)).await;
        assert_eq!(clock.read(), millis(14));
    }
}
