//! Boxing a large future without copying it.

use std::pin::Pin;

/// `Box::pin` builds a future on the stack and copies all of its room, though little is in use at first.
/// With the box made first, the compiler writes the few fields straight into it.
#[inline(always)]
pub fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
