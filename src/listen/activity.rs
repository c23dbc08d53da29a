//! Whose turn it is on a connection, and whether the client is taking too long over its own.
//!
//! The socket and the requests leave marks in an [`Activity`] as they go. At each beat
//! [`Patience`] reads them. Time spent waiting for the service never counts against the client.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use tokio::time::Instant;

use super::limits;

/// Used by one thread only. The fields are atomic because hyper wants a socket that it may upgrade
/// to be `Send`, and use plain loads and stores, which cost no more than a `Cell`.
#[derive(Default)]
pub struct Activity {
    /// Requests whose response has not ended.
    pub in_flight: Count,
    /// Those of them that wait for the service, not for the client to read.
    pub awaiting_service: Count,
    /// A request or a response advanced since the last beat.
    pub moved: Flag,
    pub write_blocked: Flag,
    pub head_begun: Flag,
    /// The last request had a body, which may still be arriving.
    pub had_body: Flag,
    /// A head had both `Content-Length` and `Transfer-Encoding`.
    pub ambiguous: Flag,
    /// The bytes are no longer HTTP/1.
    pub opaque: Flag,
    /// The last request was HTTP/1.0, whose response may have no framing to show a cut.
    pub unframed: Flag,
    /// hyper is being asked to finish, but the socket must stay open.
    pub parking: Flag,
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Default)]
pub struct Count(AtomicU32);

impl Count {
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, change: i32) {
        self.0.store(self.get().wrapping_add_signed(change), Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Busy,
    /// Nothing has happened for a whole beat, and nothing is owed by either side.
    Resting,
    IdleTooLong,
    SlowHead,
    StalledReader,
    /// The process is out of time to drain.
    Stopped,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Awaiting {
    #[default]
    Service,
    Request,
    RestOfHead,
    Reader,
}

pub struct Patience {
    idle_timeout: Duration,
    waiting: Option<(Awaiting, Instant)>,
}

impl Patience {
    pub fn new(idle_timeout: Duration) -> Self {
        Self { idle_timeout, waiting: None }
    }

    pub fn judge(&mut self, activity: &Activity, now: Instant) -> Verdict {
        let is_serving = activity.in_flight.get() > 0;
        let awaiting = match (is_serving, activity.awaiting_service.get()) {
            _ if activity.write_blocked.get() => Awaiting::Reader,
            (true, 0) => Awaiting::Reader,
            (true, _) => Awaiting::Service,
            (false, _) if activity.head_begun.get() => Awaiting::RestOfHead,
            (false, _) => Awaiting::Request,
        };
        let waited = match self.waiting {
            Some((before, since)) if before == awaiting && !activity.moved.get() => now - since,
            _ => {
                activity.moved.set(false);
                self.waiting = Some((awaiting, now));
                return Verdict::Busy;
            }
        };
        match awaiting {
            Awaiting::Request if waited >= self.idle_timeout => Verdict::IdleTooLong,
            Awaiting::Request => Verdict::Resting,
            Awaiting::RestOfHead if waited >= limits::SLOW_HEAD => Verdict::SlowHead,
            Awaiting::Reader if waited >= limits::STALLED_READER => Verdict::StalledReader,
            _ => Verdict::Busy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which patience runs out, if it does within an hour.
    fn gives_up(each_second: impl Fn(&Activity, u64)) -> Option<(u64, Verdict)> {
        let (activity, mut patience, start) =
            (Activity::default(), Patience::new(Duration::from_secs(75)), Instant::now());
        (0..3600).find_map(|second| {
            each_second(&activity, second);
            let verdict = patience.judge(&activity, start + Duration::from_secs(second));
            (!matches!(verdict, Verdict::Busy | Verdict::Resting)).then_some((second, verdict))
        })
    }

    #[test]
    fn idle_time_counts_from_the_last_request() {
        let verdict = gives_up(|it, second| it.moved.set(second == 50));
        assert_eq!(verdict, Some((125, Verdict::IdleTooLong)));
    }

    #[test]
    fn a_head_is_timed_from_its_first_byte() {
        let verdict = gives_up(|it, second| it.head_begun.set(second >= 70));
        assert_eq!(verdict, Some((80, Verdict::SlowHead)));
    }

    #[test]
    fn a_slow_reader_is_kept_until_it_stops() {
        let verdict = gives_up(|it, second| {
            it.write_blocked.set(true);
            it.moved.set(second <= 300 && second % 50 == 0);
        });
        assert_eq!(verdict, Some((360, Verdict::StalledReader)));
    }

    #[test]
    fn waiting_for_the_service_is_not_idleness() {
        let verdict = gives_up(|it, second| {
            it.in_flight.add((second == 0).into());
            it.awaiting_service.add((second == 0).into());
        });
        assert_eq!(verdict, None);
    }
}
