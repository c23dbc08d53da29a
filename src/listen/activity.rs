//! Timing out a client that is idle, slow to send a head, or not reading.
//!
//! The socket and the requests set flags in an [`Activity`] as they go. At each tick
//! [`Timeouts`] reads them. Time spent waiting for the service never counts against the client.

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
    /// A request or a response advanced since the last tick.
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
pub enum ClientState {
    Busy,
    /// Nothing has happened for a whole tick, and no request is in flight.
    Quiet,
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

pub struct Timeouts {
    idle_timeout: Duration,
    waiting: Option<(Awaiting, Instant)>,
}

impl Timeouts {
    pub fn new(idle_timeout: Duration) -> Self {
        Self { idle_timeout, waiting: None }
    }

    pub fn check(&mut self, activity: &Activity, now: Instant) -> ClientState {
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
                return ClientState::Busy;
            }
        };
        match awaiting {
            Awaiting::Request if waited >= self.idle_timeout => ClientState::IdleTooLong,
            Awaiting::Request => ClientState::Quiet,
            Awaiting::RestOfHead if waited >= limits::SLOW_HEAD => ClientState::SlowHead,
            Awaiting::Reader if waited >= limits::STALLED_READER => ClientState::StalledReader,
            _ => ClientState::Busy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the client is timed out, if it is within an hour.
    fn gives_up(each_second: impl Fn(&Activity, u64)) -> Option<(u64, ClientState)> {
        let (activity, mut timeouts, start) =
            (Activity::default(), Timeouts::new(Duration::from_secs(75)), Instant::now());
        (0..3600).find_map(|second| {
            each_second(&activity, second);
            let state = timeouts.check(&activity, start + Duration::from_secs(second));
            (!matches!(state, ClientState::Busy | ClientState::Quiet)).then_some((second, state))
        })
    }

    #[test]
    fn idle_time_counts_from_the_last_request() {
        let state = gives_up(|it, second| it.moved.set(second == 50));
        assert_eq!(state, Some((125, ClientState::IdleTooLong)));
    }

    #[test]
    fn a_head_is_timed_from_its_first_byte() {
        let state = gives_up(|it, second| it.head_begun.set(second >= 70));
        assert_eq!(state, Some((80, ClientState::SlowHead)));
    }

    #[test]
    fn a_slow_reader_is_kept_until_it_stops() {
        let state = gives_up(|it, second| {
            it.write_blocked.set(true);
            it.moved.set(second <= 300 && second % 50 == 0);
        });
        assert_eq!(state, Some((360, ClientState::StalledReader)));
    }

    #[test]
    fn waiting_for_the_service_is_not_idleness() {
        let state = gives_up(|it, second| {
            it.in_flight.add((second == 0).into());
            it.awaiting_service.add((second == 0).into());
        });
        assert_eq!(state, None);
    }
}
