//! The thread that empties the workers' buffers, and where it writes.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, Weak, mpsc};
use std::time::Duration;
use std::{mem, thread};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::buffer::{Buffer, Pending};
use crate::config;
use crate::telemetry::metrics::Metrics;

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// After a flush of this size the next comes sooner, so that batches fit the processor's cache.
const BUSY_BYTES: usize = 32 << 10;
const FLUSH_EVERY_WHILE_BUSY: Duration = Duration::from_millis(10);
/// How long a shutdown waits for a destination that has stalled.
const PATIENCE: Duration = Duration::from_secs(1);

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
        Buffer::new(pending, self.dropped.clone())
    }

    /// Writes what is waiting before the process ends, unless the destination has stalled.
    pub fn finish(self: &Arc<Self>) {
        let log = self.clone();
        let (done, flushed) = mpsc::channel();
        thread::spawn(move || {
            log.flush();
            done.send(())
        });
        if flushed.recv_timeout(PATIENCE).is_err() {
            tracing::warn!("the access log is stalled; its last lines are lost");
        }
    }

    /// Returns how many bytes were waiting.
    fn flush(&self) -> usize {
        let output = &mut *self.output.lock();
        if let Some(next) = self.next.lock().take() {
            output.sink = Some(next);
        }
        let Some(sink) = &mut output.sink else { return 0 };
        let (buffers, mut collected) = (self.buffers.lock().clone(), 0);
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
            collected += output.batch.len();
            output.batch.clear();
        }
        collected
    }
}

fn write_until_dropped(log: &Weak<AccessLog>) {
    while let Some(log) = log.upgrade() {
        let is_busy = log.flush() >= BUSY_BYTES;
        thread::sleep(if is_busy { FLUSH_EVERY_WHILE_BUSY } else { FLUSH_EVERY });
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
