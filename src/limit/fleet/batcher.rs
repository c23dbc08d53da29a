//! Sends one thread's jobs for one shard in batches, and sees each call through to a known result.
//!
//! While the worker is busy jobs gather, and the next call takes them all. There is no timer for that,
//! so on an idle worker a request waits one round trip. A few calls may be out at once, but a near store
//! gets one batch at a time. If those are slow to return, one more goes on every tick, so that a distant
//! store keeps nobody waiting for a call.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Instant, Sleep, sleep};

use super::backlog::{BATCH, Backlog};
use super::job::{Job, Then, Trip, Unanswered};
use super::replies::Replies;
use super::store::{Call, CallId, Failure, Observed, Store};
use crate::clock::{duration, micros};

const PROMPT_CALLS: usize = 4;
/// With a call on every tick, the calls of one timeout still fit into the 64 places for replies.
const TICKS_IN_TIMEOUT: u32 = 50;
/// While the store is prompt, this many ticks pass as one. A timer that is always about to fire makes the
/// kernel set the processor's alarm for each sleep, and a quiet replica sleeps three times in a request.
const CALM_TICKS: u32 = 6;
/// A round trip within this is too short to be worth a second call meanwhile.
const NEAR: Duration = Duration::from_millis(1);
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
    tick_length: Duration,
    /// The calls that are out, in order.
    out: VecDeque<Out>,
    /// The calls whose reply was lost, in order.
    in_doubt: VecDeque<(Call, Vec<Then>)>,
    last_number: u64,
    /// A bit for each place for a reply that is in use.
    reply_places: u64,
    has_sent_in_this_tick: bool,
    /// On the backlog's clock: the last reply, or the first of the calls that are out if that was later.
    silent_since: Duration,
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
        let timeout = replies.remote.store.timeout();
        Self {
            timeout,
            tick_length: (timeout / TICKS_IN_TIMEOUT).max(Duration::from_millis(1)),
            replies,
            thread,
            shard,
            out: VecDeque::new(),
            in_doubt: VecDeque::new(),
            last_number: 0,
            reply_places: 0,
            has_sent_in_this_tick: false,
            silent_since: Duration::ZERO,
        }
    }

    pub async fn run(mut self, activity: Activity) {
        let remote = self.replies.remote.clone();
        let (store, backlog) = (&*remote.store, &remote.threads.backlogs(self.thread)[self.shard]);
        let (mut calls, mut gathering) = (FuturesOrdered::new(), pin!(gather(backlog, &activity, false)));
        let mut tick = pin!(sleep(Duration::ZERO));
        loop {
            tokio::select! {
                biased;
                Some((call, reply)) = calls.next() => self.conclude(call, reply),
                () = &mut tick, if !self.out.is_empty() => self.on_tick(tick.as_mut()),
                () = &mut gathering, if self.may_send() => {
                    let was_idle = self.out.is_empty();
                    while let Some((call, is_recovery)) = self.next_call() {
                        calls.push_back(exchange(store, call, is_recovery));
                        if !is_recovery {
                            break;
                        }
                    }
                    let now = self.set_tick(tick.as_mut(), Duration::ZERO);
                    self.silent_since = if was_idle { now } else { self.silent_since };
                    gathering.set(gather(backlog, &activity, self.has_company_out()));
                }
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

    fn has_company_out(&self) -> bool {
        self.out.iter().map(|out| out.thens.len()).sum::<usize>() > 1
    }

    /// `Duration::MAX` before the first reply.
    fn round_trip(&self) -> Duration {
        let last = self.replies.remote.round_trip.load(Relaxed);
        if last > 0 { duration(last) } else { Duration::MAX }
    }

    /// A busy worker's stragglers would otherwise make a small call behind each large one.
    fn has_enough_out(&self) -> bool {
        self.out.len() >= PROMPT_CALLS || self.round_trip() <= NEAR && self.has_company_out()
    }

    fn may_send(&self) -> bool {
        !self.has_enough_out() || !self.has_sent_in_this_tick
    }

    /// The next call to make, and whether it only asks for a lost reply.
    fn next_call(&mut self) -> Option<(Call, bool)> {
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
        let jobs = backlog.next_batch(
            needed.min(self.timeout.saturating_sub(2 * self.tick_length)),
            remote.threads.count(),
        );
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

    /// Brings the next tick as near as it has to be after this much `silence`, and runs the backlog's
    /// clock until a little after it. Returns that clock's time.
    fn set_tick(&self, tick: Pin<&mut Sleep>, silence: Duration) -> Duration {
        let is_calm = !self.has_enough_out() && self.round_trip().max(silence) < self.tick_length;
        let (now, pause) = (Instant::now(), self.tick_length * if is_calm { CALM_TICKS } else { 1 });
        if tick.is_elapsed() || tick.deadline() > now + pause {
            tick.reset(now + pause);
        }
        self.backlog().run_clock(now, pause + self.tick_length)
    }

    /// Tells the requests whose time is up that the store is busy. Their checks are still seen through.
    fn on_tick(&mut self, tick: Pin<&mut Sleep>) {
        self.has_sent_in_this_tick = false;
        let silence = self.backlog().read_clock() - self.silent_since;
        let now = self.set_tick(tick, silence);
        // After this much silence the store is about to be found away, and `on_store_failure` will apply.
        if (self.timeout * 17 / 20..self.timeout * 23 / 20).contains(&silence) {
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
        self.silent_since = backlog.read_clock();
        if self.out.is_empty() {
            backlog.rest_clock();
        }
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
        let trip = Trip { sent: call.sent, received, waited_until: self.silent_since };
        replies.prepare_for(&call.ops);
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
    while idle_rounds < IDLE_ROUNDS && before.0 < BATCH / 2 && started.elapsed() < MAX_GATHER {
        tokio::task::yield_now().await;
        let after = progress();
        idle_rounds = if after == before { idle_rounds + 1 } else { 0 };
        before = after;
    }
}
