//! Whether something answers, kept so that each change is logged once however many calls meet it.

use std::mem::{discriminant, replace};

use parking_lot::Mutex;

use super::error::{CallError, SetupError};

#[derive(Default)]
pub struct Status(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Untried,
    Up,
    Away,
    Misconfigured(SetupError),
}

impl Status {
    /// Returns whether this is news. A mistake in the set-up is news even during an outage.
    pub fn fail(&self, error: &CallError) -> bool {
        let mut state = self.0.lock();
        *state = match (&*state, error) {
            (State::Misconfigured(known), CallError::Setup(new))
                if discriminant(known) == discriminant(new) =>
            {
                return false;
            }
            (_, CallError::Setup(mistake)) => State::Misconfigured(mistake.clone()),
            (State::Away | State::Misconfigured(_), _) => return false,
            _ => State::Away,
        };
        true
    }

    /// Returns whether this is news.
    pub fn succeed(&self) -> bool {
        !matches!(replace(&mut *self.0.lock(), State::Up), State::Up)
    }

    pub fn is_failing(&self) -> bool {
        matches!(*self.0.lock(), State::Away | State::Misconfigured(_))
    }

    pub fn mistake(&self) -> Option<SetupError> {
        match &*self.0.lock() {
            State::Misconfigured(mistake) => Some(mistake.clone()),
            _ => None,
        }
    }
}
