//! Moves requests along. Each device has one [`Driver`] thread, which polls the tasks of its stages and batches their
//! calls. A request's tasks meet in its [`Flow`].

mod batch;
mod call;
mod driver;
mod flow;
mod pacer;
mod reply;
mod room;
mod stage;
mod task;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use driver::{Driver, Inbox};
pub use flow::Flow;
pub use pacer::Pacer;
pub use reply::{Event, Reply};
pub(crate) use reply::{Started, log_refusal};
pub use room::Room;
pub use stage::{BATCH_WIDTHS, Callable, Limits, Stage, StageStats};
pub use task::Task;

/// What these locks guard stays usable after a panic, and one request's panic must not fail the next.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
