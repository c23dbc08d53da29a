//! Sends one thread's jobs for one shard in batches, and sees each call through to a known result.
//!
//! While the worker is busy jobs gather, and the next call takes them all. There is no timer for that,
//! so on an idle worker a request waits one round trip. A few calls may be out at once. If those are
//! slow to return, one more goes on every tick, so that a distant store keeps nobody waiting for a call.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{FusedFuture, join_all};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::backlog::{BATCH, Backlog};
use super::job::{Job, Then, Trip, Unanswered};
use super::replies::Replies;
use super::store::{Call, CallId, Failure, Observed, Store};
use crate::clock::{duration, micros};

const PROMPT_CALLS: usize = 4;
/// With a call on every tick, the calls of one timeout still fit into the 64 places for replies.
const TICKS_IN_TIMEOUT: u32 = 50;
const MAX_GATHER: Duration = Duration::from_millis(1);
/// A busy worker often finds nothing to do for a microsecond. It is idle after so many looks in a row.
const IDLE_ROUNDS: u32 = 3;

/// Counts the work that this thread does besides asking for checks. It stands still on an idle thread.
pub type Activity = Arc<OnceLock<fn() -> u64>>;

pub struct Batcher {
    replies: Arc<Replies>,
    thread: usize,
    shard: usize,
    timeout: Duration,
    /// The calls that are out, in order.
    out: VecDeque<Out>,
    /// The calls whose reply was lost, in order.
    in_doubt: VecDeque<(Call, Vec<Then>)>,
    last_number: u64,
    /// A bit for each place for a reply that is in use.
    reply_places: u64,
    has_sent_in_this_tick: bool,
    /// How long the store has said nothing while calls were out.
    silence: Duration,
}

struct Out {
    /// One for each op.
    thens: Vec<Then>,
    is_recovery: bool,
}

enum Reply {
    Whole(Result<Vec<Observed>, Failure>),
    /// A result for each op, because their keys were not on one server.
    Apart(Vec<Result<Vec<Observed>, Failure>>),
}

impl Batcher {
    pub fn new(replies: Arc<Replies>, thread: usize, shard: usize) -> Self {
        Self {
            timeout: replies.remote.store.timeout(),
            replies,
            thread,
            shard,
            out: VecDeque::new(),
            in_doubt: VecDeque::new(),
            last_number: 0,
            reply_places: 0,
            has_sent_in_this_tick: false,
            silence: Duration::ZERO,
        }
    }

    pub async fn run(mut self, activity: Activity) {
        let remote = self.replies.remote.clone();
        let (store, backlog) = (&*remote.store, &remote.threads.backlogs(self.thread)[self.shard]);
        let tick_length = (self.timeout / TICKS_IN_TIMEOUT).max(Duration::from_millis(1));
        let (mut calls, mut gathering) =
            (FuturesOrdered::new(), pin!(gather(backlog, &activity, false).fuse()));
        let mut tick = pin!(sleep(Duration::ZERO));
        loop {
            if gathering.is_terminated() && self.may_send() {
                if self.out.is_empty() && tick.is_elapsed() {
                    tick.as_mut().reset(Instant::now() + tick_length);
                }
                while let Some((call, is_recovery)) = self.next_call(tick_length) {
                    calls.push_back(exchange(store, call, is_recovery));
                    if !is_recovery {
                        break;
                    }
                }
                let had_company = self.out.iter().map(|out| out.thens.len()).sum::<usize>() > 1;
                gathering.set(gather(backlog, &activity, had_company).fuse());
            }
            tokio::select! {
                biased;
                Some((call, reply)) = calls.next() => self.conclude(call, reply),
                () = &mut tick, if !self.out.is_empty() => {
                    // A tick that comes late means that this process stalled, which is not the store's time.
                    let now = Instant::now();
                    self.on_tick(tick_length + (now - tick.deadline()).min(tick_length));
                    tick.as_mut().reset(now + tick_length);
                }
                () = &mut gathering => {}
            }
            backlog.calls_out.store(self.out.len(), Relaxed);
        }
    }

    fn backlog(&self) -> &Backlog {
        &self.replies.remote.threads.backlogs(self.thread)[self.shard]
    }

    fn is_in_doubt(&self) -> bool {
        !self.in_doubt.is_empty() || self.out.front().is_some_and(|out| out.is_recovery)
    }

    fn may_send(&self) -> bool {
        self.out.len() < PROMPT_CALLS || !self.has_sent_in_this_tick
    }

    /// The next call to make, and whether it only asks for a lost reply.
    fn next_call(&mut self, tick_length: Duration) -> Option<(Call, bool)> {
        let remote = &self.replies.remote;
        let backlog = &remote.threads.backlogs(self.thread)[self.shard];
        let is_up = remote.store.is_up(self.shard);
        if !is_up || self.is_in_doubt() {
            backlog.turn_away(Duration::MAX, Unanswered::Away);
            let may_recover = is_up && self.out.front().is_none_or(|out| out.is_recovery);
            let (call, thens) = self.in_doubt.pop_front_if(|_| may_recover)?;
            self.out.push_back(Out { thens, is_recovery: true });
            return Some((call, true));
        }
        let reply_place = Some(self.reply_places.trailing_ones()).filter(|&place| place < u64::BITS)?;
        // Half of the time that a round trip leaves over is kept as a margin.
        let needed = (self.timeout + duration(remote.round_trip.load(Relaxed))) / 2;
        let jobs = backlog
            .next_batch(needed.min(self.timeout.saturating_sub(2 * tick_length)), remote.threads.count());
        if jobs.is_empty() {
            return None;
        }
        if backlog.len() > 0 {
            backlog.wake();
        }
        let (ops, thens) = jobs.into_iter().map(|job| (job.op, job.then)).unzip();
        self.out.push_back(Out { thens, is_recovery: false });
        self.reply_places |= 1 << reply_place;
        self.last_number += 1;
        self.has_sent_in_this_tick = true;
        let id = Some(CallId { number: self.last_number, reply_place });
        Some((Call { thread: self.thread, shard: self.shard, id, sent: remote.clock.now(), ops }, false))
    }

    /// Tells the requests whose time is up that the store is busy. Their checks are still seen through.
    fn on_tick(&mut self, elapsed: Duration) {
        self.has_sent_in_this_tick = false;
        self.silence += elapsed;
        let now = self.backlog().advance(elapsed);
        // After this much silence the store is about to be found away, and `on_store_failure` will apply.
        if (self.timeout * 17 / 20..self.timeout * 23 / 20).contains(&self.silence) {
            return;
        }
        let is_up = self.replies.remote.is_up(self.shard);
        self.turn_away(now, if is_up { Unanswered::Busy } else { Unanswered::Away });
    }

    /// Gives `why` as the answer to the checks whose deadline is no later than `moment`, sent or not.
    fn turn_away(&mut self, moment: Duration, why: Unanswered) {
        self.backlog().turn_away(moment, why);
        let waiters = self.out.iter_mut().flat_map(|out| &mut out.thens).filter_map(Then::waiter);
        waiters.filter(|waiter| waiter.deadline <= moment).for_each(|waiter| waiter.answer(Err(why)));
    }

    fn conclude(&mut self, call: Call, reply: Reply) {
        let Some(Out { mut thens, is_recovery }) = self.out.pop_front() else { return };
        let (replies, remote) = (&*self.replies, &*self.replies.remote);
        let (shard, backlog) =
            (&remote.shards[self.shard], &remote.threads.backlogs(self.thread)[self.shard]);
        self.silence = Duration::ZERO;
        if !is_recovery {
            let checks = thens.iter_mut().zip(&call.ops);
            backlog.conclude(checks.filter_map(|(then, op)| Some((then.waiter()?.source, op.weight()))));
        }
        if matches!(reply, Reply::Whole(Err(Failure::InDoubt))) {
            // The flag goes up first, so that no request finds the shard up again in between.
            shard.doubts.fetch_or(1 << self.thread, Relaxed);
            thens.iter_mut().filter_map(Then::waiter).for_each(|waiter| waiter.answer(Err(Unanswered::Away)));
            self.in_doubt.push_back((call, thens));
            return self.turn_away(Duration::MAX, Unanswered::Away);
        }
        self.reply_places &= !call.id.map_or(0, |id| 1 << id.reply_place);

        let mut received = remote.clock.now();
        if is_recovery {
            received = received.min(call.sent + micros(self.timeout));
        } else if !matches!(reply, Reply::Whole(Err(_))) {
            remote.round_trip.store((received - call.sent).max(1), Relaxed);
            shard.up_until.store(received, Relaxed);
        }
        let trip = Trip { sent: call.sent, received, waited_until: backlog.advance(Duration::ZERO) };
        let jobs = call.ops.into_iter().zip(thens).map(|(op, then)| Job { op, then });
        match reply {
            Reply::Whole(Ok(observed)) => {
                let mut observed = observed.into_iter();
                jobs.for_each(|job| replies.answered(job, &mut observed, trip));
            }
            Reply::Whole(Err(failure)) => jobs.for_each(|job| fail(replies, job, failure)),
            Reply::Apart(results) => jobs.zip(results).for_each(|(job, result)| match result {
                Ok(observed) => replies.answered(job, &mut observed.into_iter(), trip),
                Err(failure) => fail(replies, job, failure),
            }),
        }
        // After an outage, what did not run has to go before any check.
        if self.out.is_empty() && (is_recovery || !remote.store.is_up(self.shard)) {
            backlog.resume();
        }
        if is_recovery && !self.is_in_doubt() {
            shard.doubts.fetch_and(!(1 << self.thread), Relaxed);
        }
        if backlog.len() > 0 {
            backlog.wake();
        }
    }
}

fn fail(replies: &Replies, job: Job, failure: Failure) {
    match failure {
        // It may have run and cannot be asked about. Running it twice would be worse than not at all.
        Failure::InDoubt | Failure::Unreadable if job.must_run() => {}
        Failure::Away | Failure::InDoubt => replies.not_run(job, Unanswered::Away),
        Failure::NotReady | Failure::Unreadable => replies.not_run(job, Unanswered::Busy),
        Failure::KeysApart => replies.not_run(job, Unanswered::KeysApart),
    }
}

async fn exchange(store: &dyn Store, call: Call, is_recovery: bool) -> (Call, Reply) {
    let result = match is_recovery {
        false => store.run(&call).await,
        true => match store.recover(&call).await {
            Ok(observed) => observed.ok_or(Failure::NotReady),
            Err(Failure::Unreadable) => Err(Failure::Unreadable),
            Err(_) => Err(Failure::InDoubt),
        },
    };
    if !matches!(result, Err(Failure::KeysApart)) {
        return (call, Reply::Whole(result));
    }
    // The key of the reply may be on the other server too, so these calls go without one.
    let alone =
        call.ops.iter().map(async |op| store.run(&Call { id: None, ops: vec![op.clone()], ..call }).await);
    let results = Box::pin(join_all(alone)).await;
    (call, Reply::Apart(results))
}

/// Waits for a job, then lets others join it for as long as the worker has requests to read or answer.
/// If the last job had no company, the worker is idle and this one goes at once.
async fn gather(backlog: &Backlog, activity: &Activity, had_company: bool) {
    backlog.woken().await;
    if !had_company {
        return;
    }
    let progress = || (backlog.len(), activity.get().map(|count| count()));
    let (started, mut before, mut idle_rounds) = (Instant::now(), progress(), 0);
    while idle_rounds < IDLE_ROUNDS && backlog.len() < BATCH / 2 && started.elapsed() < MAX_GATHER {
        tokio::task::yield_now().await;
        let after = progress();
        idle_rounds = if after == before { idle_rounds + 1 } else { 0 };
        before = after;
    }
}
