//! Holding a request until its turn, or until a slot is free.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::attempt::Attempt;
use super::caller::Source;
use super::decision::Decision;
use super::fair::{Precedence, Urgency};
use super::lines::{InLine, Lines, Position};
use super::reading::Shed;
use super::redis::Redis;
use super::rule::{Claim, StateId};
use super::seats::Seats;
use crate::clock::{duration, micros};

/// Nothing announces a slot that another replica frees, so the front of a line asks this often.
const SLOT_POLL: Duration = Duration::from_millis(20);
/// How long the line of a replica that has died keeps a slot free.
const URGENCY_LIFE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Queue {
    seats: Seats,
    lines: Arc<Lines>,
}

/// A request of which at least one claim may wait.
pub(super) struct Waiter<'a, F> {
    pub claims: &'a [Claim<'a>],
    /// One for each claim, or none at all.
    pub precedences: &'a [Option<Precedence>],
    pub source: Source,
    pub redis: Option<&'a Arc<Redis>>,
    pub new_attempt: F,
}

/// How a stay in one line ends.
enum Stay<'a> {
    Decided(Attempt<'a>),
    /// The slot of this other claim is what the request lacks.
    Moved(usize),
    Shed(Shed),
}

impl Queue {
    pub fn waiting(&self) -> u64 {
        self.seats.taken() as u64
    }

    pub async fn acquire<'a>(&self, waiter: Waiter<'_, impl Fn() -> Attempt<'a>>) -> Decision {
        // The seat comes first, because a turn that has been taken cannot always be given back.
        let seat = self.seats.take(waiter.keys(), waiter.source);
        let mut attempt = self.wait_for_slots(&waiter, seat.is_some()).await;
        let turn = attempt.turn();
        if turn > 0 {
            attempt.count_arrival();
            sleep(duration(turn)).await;
        }
        attempt.finish()
    }

    async fn wait_for_slots<'a>(
        &self,
        waiter: &Waiter<'_, impl Fn() -> Attempt<'a>>,
        has_seat: bool,
    ) -> Attempt<'a> {
        let new_attempt = || match has_seat {
            true => (waiter.new_attempt)(),
            false => (waiter.new_attempt)().without_waiting(),
        };
        let has_line =
            |claim: &Claim<'_>| claim.rule.waits_for_slots() && self.lines.has_line(claim.state_id());
        let line_ahead = waiter.claims.iter().position(has_line);
        // With others in line, only learn whether another rule refuses: a free slot is theirs.
        let first = if line_ahead.is_some() { new_attempt().without_charging() } else { new_attempt() };
        let first = first.run().await;
        let Some(mut blocker) = first.blocking_slot().or(line_ahead.filter(|_| !first.is_stopped())) else {
            return self.hold_slots(waiter, first);
        };

        let join =
            |at: usize| self.lines.join(waiter.claims[at].state_id(), waiter.precedence(at), waiter.source);
        let (started, mut in_line) = (Instant::now(), join(blocker));
        if !has_seat && !in_line.displace() {
            return first.shed(blocker, Shed::QueueFull);
        }
        let _seat = (!has_seat).then(|| self.seats.take_over(waiter.keys(), waiter.source));
        drop(first);
        loop {
            let deadline = started + duration(waiter.claims[blocker].rule.max_wait);
            match self.stay(waiter, &in_line, blocker, deadline, &new_attempt).await {
                Stay::Decided(mut attempt) => {
                    attempt.note_wait(blocker, micros(started.elapsed()));
                    return self.hold_slots(waiter, attempt);
                }
                // At the front of this line, it would hold up those who lack nothing else.
                Stay::Moved(other) => (blocker, in_line) = (other, join(other)),
                Stay::Shed(why) => {
                    drop(in_line);
                    return new_attempt().without_charging().run().await.shed(blocker, why);
                }
            }
        }
    }

    async fn stay<'a>(
        &self,
        waiter: &Waiter<'_, impl Sized>,
        in_line: &InLine<'_>,
        blocker: usize,
        deadline: Instant,
        new_attempt: &impl Fn() -> Attempt<'a>,
    ) -> Stay<'a> {
        loop {
            let wake_at = match in_line.position() {
                Position::Dropped => return Stay::Shed(Shed::QueueFull),
                Position::Behind => deadline,
                Position::Front { to_spare } => {
                    let look = async || new_attempt().without_charging().run().await.remaining(blocker);
                    if to_spare == 0 || look().await > to_spare {
                        let attempt = new_attempt().run().await;
                        match attempt.blocking_slot() {
                            None => return Stay::Decided(attempt),
                            Some(other) if other != blocker && Instant::now() < deadline => {
                                return Stay::Moved(other);
                            }
                            Some(_) => self.compare_with_fleet(waiter, in_line, blocker),
                        }
                    }
                    deadline.min(Instant::now() + SLOT_POLL)
                }
            };
            if Instant::now() >= deadline {
                return Stay::Shed(Shed::MaxWait);
            }
            let _ = timeout_at(wake_at, in_line.changed()).await;
        }
    }

    fn hold_slots<'a>(&self, waiter: &Waiter<'_, impl Sized>, mut attempt: Attempt<'a>) -> Attempt<'a> {
        attempt.hold_slots(|at| {
            self.lines.hold(waiter.claims[at].state_id(), waiter.precedence(at), waiter.source)
        });
        attempt
    }

    fn compare_with_fleet(&self, waiter: &Waiter<'_, impl Sized>, in_line: &InLine<'_>, blocker: usize) {
        let claim = waiter.claims[blocker];
        if let Some(redis) = waiter.redis.filter(|_| claim.rule.is_shared())
            && waiter.precedence(blocker).is_some_and(|precedence| precedence.is_fleet_wide)
            && in_line.begin_comparing()
        {
            let topic = format!("line:{}:{}", claim.rule.state_name, claim.client);
            tokio::spawn(exchange_urgency(redis.clone(), topic, self.lines.clone(), claim.state_id()));
        }
    }
}

impl<F> Waiter<'_, F> {
    fn keys(&self) -> impl Iterator<Item = StateId> {
        self.claims.iter().filter(|claim| claim.rule.max_wait > 0).map(Claim::state_id)
    }

    fn precedence(&self, claim: usize) -> Option<Precedence> {
        *self.precedences.get(claim)?
    }
}

/// Runs for as long as the line has anyone in it. With no word from Redis, a line gives way to nobody.
async fn exchange_urgency(redis: Arc<Redis>, topic: String, lines: Arc<Lines>, key: StateId) {
    let mut rivals = Vec::new();
    while let Some(urgency) = lines.compare(key, rivals) {
        let (_, notes) =
            tokio::join!(redis.post(&topic, urgency.to_note(), URGENCY_LIFE), redis.read(&topic));
        let others = notes.into_iter().flatten().filter(|(author, _)| *author != redis.replica_id());
        rivals = others.filter_map(|(_, note)| Urgency::from_note(&note)).collect();
        if lines.compare(key, rivals.clone()).is_none() {
            break;
        }
        sleep(SLOT_POLL).await;
    }
    let _ = redis.post(&topic, Vec::new(), Duration::ZERO).await;
}
