//! The workers' buffers, and the thread that empties them.

use std::cell::RefCell;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::Line;
use crate::config;
use crate::telemetry::Metrics;

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// What one worker may have waiting: about 25,000 lines.
const BUFFER_BYTES: usize = 8 << 20;
/// How long a shutdown waits for a destination that has stalled.
const PATIENCE: Duration = Duration::from_secs(1);

type Pending = Arc<Mutex<Vec<u8>>>;

/// The process's access log. It is off until it is given a destination.
pub struct AccessLog {
    buffers: Mutex<Vec<Pending>>,
    /// The destination that the next flush moves to.
    next: Mutex<Option<Sink>>,
    output: Mutex<Output>,
    dropped: Counter,
    writer: Once,
}

#[derive(Default)]
struct Output {
    sink: Option<Sink>,
    /// Trades places with a worker's buffer, so neither is allocated again.
    batch: Vec<u8>,
    failing: bool,
}

impl AccessLog {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let dropped = Counter::default();
        metrics.register(|registry| {
            let help = "Access log lines lost to a slow or failing destination";
            registry.register("tidegate_access_log_dropped", help, dropped.clone());
        });
        Arc::new(Self {
            buffers: Mutex::default(),
            next: Mutex::default(),
            output: Mutex::default(),
            dropped,
            writer: Once::new(),
        })
    }

    /// Sends lines to `destination` from now on.
    pub fn open(self: &Arc<Self>, destination: &config::AccessLog) -> io::Result<()> {
        *self.next.lock() = Some(match destination {
            config::AccessLog::Stdout => Sink::Stdout,
            config::AccessLog::File(path) => Sink::File(append_to(path)?, path.clone()),
        });
        self.writer.call_once(|| {
            let log = Arc::downgrade(self);
            thread::spawn(move || write_until_dropped(&log));
        });
        Ok(())
    }

    /// A buffer for one more worker.
    pub fn buffer(&self) -> Buffer {
        let pending = Pending::default();
        self.buffers.lock().push(pending.clone());
        Buffer { pending, dropped: self.dropped.clone(), second: RefCell::default() }
    }

    /// Writes what is waiting before the process ends, unless the destination has stalled.
    pub fn finish(self: &Arc<Self>) {
        let (log, (done, flushed)) = (self.clone(), std::sync::mpsc::channel());
        thread::spawn(move || {
            log.flush();
            done.send(())
        });
        if flushed.recv_timeout(PATIENCE).is_err() {
            tracing::warn!("the access log is stalled; its last lines are lost");
        }
    }

    fn flush(&self) {
        let output = &mut *self.output.lock();
        output.sink = self.next.lock().take().or(output.sink.take());
        let Some(sink) = &mut output.sink else { return };
        let buffers = self.buffers.lock().clone();
        for pending in buffers {
            mem::swap(&mut *pending.lock(), &mut output.batch);
            if output.batch.is_empty() {
                continue;
            }
            sink.follow_rotation();
            let written = sink.write(&output.batch);
            if let Err(error) = &written {
                let lines = memchr::memchr_iter(b'\n', &output.batch).count();
                self.dropped.inc_by(lines as u64);
                if !output.failing {
                    tracing::warn!(%error, "cannot write the access log; dropping lines");
                }
            }
            output.failing = written.is_err();
            output.batch.clear();
        }
    }
}

fn write_until_dropped(log: &Weak<AccessLog>) {
    while let Some(log) = log.upgrade() {
        log.flush();
        thread::sleep(FLUSH_EVERY);
    }
}

enum Sink {
    Stdout,
    File(File, PathBuf),
}

impl Sink {
    /// Moves to a new file once logrotate has renamed ours. Until one opens, the old one serves.
    fn follow_rotation(&mut self) {
        let Self::File(file, path) = self else { return };
        let inode = |found: io::Result<fs::Metadata>| found.ok().map(|m| (m.dev(), m.ino()));
        if inode(fs::metadata(&path)) != inode(file.metadata())
            && let Ok(fresh) = append_to(path)
        {
            *file = fresh;
        }
    }

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(lines),
            Self::File(file, _) => file.write_all(lines),
        }
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}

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
