//! One worker's end of the log, which never waits for the destination.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::line::Line;

/// What one worker may have waiting: about 25,000 lines.
const BUFFER_BYTES: usize = 8 << 20;

/// Whole lines that the writer has yet to collect.
pub(super) type Pending = Arc<Mutex<Vec<u8>>>;

/// Where one worker's lines wait.
pub struct Buffer {
    pending: Pending,
    dropped: Counter,
    second: RefCell<Option<Second>>,
}

/// A second of the wall clock, read and formatted once for all the lines in it.
struct Second {
    began: Instant,
    opening: String,
}

impl Second {
    fn around(now: Instant) -> Self {
        let wall = Timestamp::try_from(SystemTime::now()).unwrap_or_default();
        let past = Duration::from_nanos(wall.subsec_nanosecond().unsigned_abs().into());
        Self {
            began: now.checked_sub(past).unwrap_or(now),
            opening: format!("{{\"time\":\"{}", wall.strftime("%Y-%m-%dT%H:%M:%S")),
        }
    }
}

impl Buffer {
    pub(super) fn new(pending: Pending, dropped: Counter) -> Self {
        Self { pending, dropped, second: RefCell::default() }
    }

    /// Begins the line of a request that is arriving `now`.
    pub fn begin(&self, now: Instant) -> Line {
        let mut second = self.second.borrow_mut();
        second.take_if(|second| (now - second.began).as_secs() > 0);
        let second = second.get_or_insert_with(|| Second::around(now));
        let mut line = Line(Vec::with_capacity(512));
        line.0.extend_from_slice(second.opening.as_bytes());
        line.thousandths((now - second.began).subsec_millis());
        line.0.extend_from_slice(b"Z\"");
        line
    }

    pub fn end(&self, line: &Line) {
        let mut pending = self.pending.lock();
        if pending.len() + line.0.len() > BUFFER_BYTES {
            self.dropped.inc();
        } else {
            pending.extend_from_slice(&line.0);
            pending.extend_from_slice(b"}\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::access_log::writer::AccessLog;
    use crate::telemetry::metrics::Metrics;

    #[test]
    fn lines_that_nobody_collects_are_dropped_and_counted() {
        let metrics = Metrics::default();
        let buffer = AccessLog::new(&metrics).buffer();
        for _ in 0..10 {
            buffer.end(&Line(vec![b'x'; BUFFER_BYTES / 8 + 1]));
        }
        let page = metrics.encode();
        assert!(page.contains("tidegate_access_log_dropped_total 3\n"));
    }
}
