//! What would these limits have done to that traffic?
//!
//! Access logs go through the real router and limiter, on the logs' own clock and with no Redis.
//! One thread reads, routes and orders the requests; another judges them and keeps the score.

mod clients;
mod event;
mod fields;
mod formats;
mod judge;
mod line;
mod merge;
mod report;
mod used;
mod wrapping;

use std::sync::mpsc;

use anyhow::anyhow;

use crate::admission::Rulebook;
use crate::config::Config;
use event::{Event, Interpreter};
use judge::Judge;
use line::Parser;
pub use merge::Log;
use merge::Merge;
pub use report::Report;

/// `host` stands in where a line names none.
pub fn replay(config: Config, logs: Vec<Log>, host: &str) -> anyhow::Result<Report> {
    const BATCH: usize = 2048;
    const BATCHES_AHEAD: usize = 8;
    let rulebook = &Rulebook::new(config)?;
    let (batches, received) = mpsc::sync_channel::<Vec<Vec<Event>>>(BATCHES_AHEAD);
    std::thread::scope(|scope| {
        let judge = scope.spawn(move || {
            let mut judge = Judge::new(rulebook);
            for batch in received {
                batch.iter().flatten().for_each(|event| judge.judge(event));
            }
            judge
        });
        let interpreter = Interpreter::new(rulebook, host);
        let parser = Parser::new(&rulebook.config().clients, interpreter.reads_headers);
        let mut merge = Merge::new(logs, parser, interpreter);
        loop {
            let batch = merge.next_batch(BATCH);
            if batch.is_empty() || batches.send(batch).is_err() {
                break;
            }
        }
        drop(batches);
        let mut judge = judge.join().map_err(|_| anyhow!("the limiter failed"))?;
        judge.judge_apart(merge.take_late());
        let mut report = judge.into_report();
        merge.finish(&mut report);
        Ok(report)
    })
}
