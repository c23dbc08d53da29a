//! Several logs as one stream of events in the order of their times.
//!
//! A server writes a line when a request ends, so times are a little out of order, and rotated
//! files or several replicas' come in any order. Each log is read some way ahead into a sorted
//! buffer, and the log with the earliest event goes next.
//!
//! The line of a stream that ran for hours may come after the clock has left its time far behind. To
//! judge all such lines at one instant would refuse them falsely, so they are set aside for the end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use memchr::memchr;

use super::event::{Event, Interpreter};
use super::line::Parser;
use super::report::Report;
use super::wrapping::{MAX_LINE_BYTES, Unwrapper};
use crate::clock::{Micros, SECOND};

const BUFFER_BYTES: usize = 64 << 10;
/// An event that is no further behind the clock is judged as if it came now.
const TOLERANCE: Micros = SECOND;
/// How many events are read ahead, in all logs together. As many late ones can be set aside.
const MAX_HELD: usize = 200_000;

pub struct Log {
    name: String,
    /// `None` once it has ended.
    reader: Option<Box<dyn BufRead>>,
    held: BTreeMap<Micros, Vec<Event>>,
    held_count: usize,
    unwrapper: Unwrapper,
    lines: u64,
}

impl Log {
    /// `input` is plain or gzip.
    pub fn new(name: String, input: impl Read + 'static) -> io::Result<Self> {
        const GZIP_FIRST_BYTE: u8 = 0x1f;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        let reader: Box<dyn BufRead> = match input.fill_buf()? {
            [GZIP_FIRST_BYTE, ..] => {
                Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(input)))
            }
            _ => Box::new(input),
        };
        Ok(Self {
            name,
            reader: Some(reader),
            held: BTreeMap::new(),
            held_count: 0,
            unwrapper: Unwrapper::default(),
            lines: 0,
        })
    }

    /// Whether there was another line. An overlong one is cut short.
    fn read_line(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        line.clear();
        let length = reader.take(MAX_LINE_BYTES as u64).read_until(b'\n', line)?;
        if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        self.lines += 1;
        self.unwrapper.unwrap(line);
        Ok(length > 0)
    }

    /// The file and number of the last line read.
    fn place(&self) -> String {
        format!("{}:{}", self.name, self.lines)
    }

    fn hold(&mut self, event: Event) {
        // A new latest time is likely to get as many events as the one before, and growing copies them.
        let before = self.held.last_key_value().filter(|(latest, _)| **latest < event.time);
        let expected = before.map_or(1, |(_, events)| events.len());
        self.held.entry(event.time).or_insert_with(|| Vec::with_capacity(expected)).push(event);
        self.held_count += 1;
    }

    fn earliest(&self) -> Option<Micros> {
        self.held.first_key_value().map(|(time, _)| *time)
    }
}

pub struct Merge<'a> {
    logs: Vec<Log>,
    by_earliest: BinaryHeap<Reverse<(Micros, usize)>>,
    released_up_to: Micros,
    interpreter: Interpreter<'a>,
    parser: Parser<'a>,
    line: Vec<u8>,
    requests: u64,
    late: u64,
    set_aside: Vec<Event>,
    skipped: u64,
    first_skipped: Option<String>,
    first_with_bare_cr: Option<String>,
    warnings: Vec<String>,
}

impl<'a> Merge<'a> {
    pub fn new(logs: Vec<Log>, parser: Parser<'a>, interpreter: Interpreter<'a>) -> Self {
        let mut merge = Self {
            logs,
            by_earliest: BinaryHeap::new(),
            released_up_to: 0,
            interpreter,
            parser,
            line: Vec::new(),
            requests: 0,
            late: 0,
            set_aside: Vec::new(),
            skipped: 0,
            first_skipped: None,
            first_with_bare_cr: None,
            warnings: Vec::new(),
        };
        (0..merge.logs.len()).for_each(|index| merge.read_ahead(index));
        merge
    }

    /// About `size` events, in the lists of one time each that held them. Empty when every log has ended.
    pub fn next_batch(&mut self, size: usize) -> Vec<Vec<Event>> {
        let (mut batch, mut count) = (Vec::new(), 0);
        while count < size
            && let Some(Reverse((time, index))) = self.by_earliest.pop()
        {
            let log = &mut self.logs[index];
            let events = log.held.remove(&time).unwrap_or_default();
            log.held_count -= events.len();
            count += events.len();
            batch.push(events);
            self.released_up_to = self.released_up_to.max(time);
            self.read_ahead(index);
        }
        batch
    }

    /// The events that came too late for their place, in order.
    pub fn take_late(&mut self) -> Vec<Event> {
        self.set_aside.sort_by_key(|event| event.time);
        std::mem::take(&mut self.set_aside)
    }

    fn read_ahead(&mut self, index: usize) {
        let share = MAX_HELD.div_ceil(self.logs.len());
        let log = &mut self.logs[index];
        while log.held_count < share {
            let has_line = log.read_line(&mut self.line).unwrap_or_else(|why| {
                self.warnings.push(format!("{} could not be read past line {}: {why}", log.name, log.lines));
                false
            });
            if !has_line {
                log.reader = None;
                break;
            }
            // Lines that end in CR alone arrive as one, which would pass for the first of them.
            if memchr(b'\r', self.line.trim_ascii()).is_some() {
                self.skipped += 1;
                self.first_with_bare_cr.get_or_insert_with(|| log.place());
                continue;
            }
            let Some(request) = self.parser.parse(&self.line) else {
                if !self.line.trim_ascii().is_empty() {
                    self.skipped += 1;
                    self.first_skipped.get_or_insert_with(|| log.place());
                }
                continue;
            };
            self.requests += 1;
            let Some(event) = self.interpreter.event(&request) else { continue };
            if event.time < self.released_up_to - TOLERANCE {
                self.late += 1;
                if self.set_aside.len() < MAX_HELD {
                    self.set_aside.push(event);
                }
            } else {
                log.hold(event);
            }
        }
        self.by_earliest.extend(log.earliest().map(|time| Reverse((time, index))));
    }

    /// Adds the counts and warnings that come from reading the logs.
    pub fn finish(self, report: &mut Report) {
        let Interpreter { not_evaluated, rejected, without_host, undecided, .. } = self.interpreter;
        report.requests = self.requests;
        report.rejected = rejected;
        report.undecided = undecided;
        report.skipped_lines = self.skipped;
        report.late_lines = self.late;
        for (limit, count) in report.limits.iter_mut().zip(not_evaluated) {
            limit.not_evaluated = count;
            if count == 0 {
                limit.why_not_evaluated = None;
            }
        }
        report.warnings = self.warnings;
        let mut warn = |text| report.warnings.push(text);
        if let Some(place) = self.first_skipped {
            warn(format!("{place} is the first line that is no request in a known format"));
        }
        if let Some(place) = self.first_with_bare_cr {
            warn(format!(
                "{place} is the first line skipped for a carriage return inside it; lines must end in LF or CRLF"
            ));
        }
        if self.late > 0 {
            warn(format!(
                "{} requests were logged long after they began, so up to {MAX_HELD} of them were judged apart from the \
                 rest; if logs were joined, name each as a file of its own",
                self.late
            ));
        }
        if undecided > 0 {
            warn(format!(
                "the log cannot answer a route's condition, `deny` or `allow` for {undecided} requests; they were \
                 judged as if that route or rule were not there. If it tests `port`, give one as in --host :443"
            ));
        }
        if without_host > 0 {
            warn(format!(
                "{without_host} requests name no host, so no route with a `host` took them; give one with --host"
            ));
        }
    }
}
