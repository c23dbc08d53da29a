//! The bytes of one request, in both directions, under the limits that count them.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::task::JoinSet;

use super::used::Used;
use crate::limit::Flow;

#[derive(Default)]
pub struct Transfer {
    /// These are charged before bytes pass.
    paced: Vec<Flow>,
    /// These are charged afterwards.
    counted: Vec<Flow>,
    used: Vec<Rc<Used>>,
    has_begun: Cell<bool>,
}

/// One direction of a [`Transfer`].
pub(super) struct Throttle {
    transfer: Rc<Transfer>,
    /// For each paced flow, the bytes that are paid for and have yet to pass.
    paid: Vec<u64>,
    /// Waits for the first flow that has none. It is a task, since a body that is not polled must not
    /// keep its place in line.
    turn: Option<JoinSet<u64>>,
}

impl Transfer {
    pub fn charge_to(&mut self, flow: Flow, used: Option<Rc<Used>>) {
        if flow.is_paced() { &mut self.paced } else { &mut self.counted }.push(flow);
        self.used.extend(used);
    }

    /// Counts bytes that pass with no throttle, and so are not slowed.
    pub fn add(&self, bytes: u64) {
        self.paced.iter().for_each(|flow| flow.add(bytes));
        self.count(bytes);
    }

    fn count(&self, bytes: u64) {
        if bytes > 0 {
            // Admission has charged the first byte.
            let unpaid = bytes - u64::from(!self.has_begun.replace(true));
            self.counted.iter().for_each(|flow| flow.add(unpaid));
            self.used.iter().for_each(|used| used.amount.update(|amount| amount + bytes));
        }
    }
}

impl Throttle {
    pub fn new(transfer: &Rc<Transfer>) -> Self {
        Self { transfer: transfer.clone(), paid: vec![0; transfer.paced.len()], turn: None }
    }

    /// How many of `wanted` bytes may pass now. It is zero only if `wanted` is.
    pub fn poll_allow(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<usize> {
        let mut allowed = wanted as u64;
        for (flow, paid) in self.transfer.paced.iter().zip(&mut self.paid) {
            while *paid == 0 && allowed > 0 {
                if let Some(turn) = &mut self.turn {
                    *paid = ready!(turn.poll_join_next(cx)).and_then(Result::ok).unwrap_or(allowed);
                    self.turn = None;
                } else if let Some(taken) = flow.try_take(allowed) {
                    *paid = taken;
                } else {
                    self.turn = Some(JoinSet::from_iter([flow.clone().take(allowed)]));
                }
            }
            allowed = allowed.min(*paid);
        }
        Poll::Ready(allowed as usize)
    }

    /// Notes that `bytes` have passed, which were allowed.
    pub fn passed(&mut self, bytes: usize) {
        self.paid.iter_mut().for_each(|paid| *paid -= bytes as u64);
        self.transfer.count(bytes as u64);
    }
}
