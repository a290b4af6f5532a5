//! Moves requests along. Each device has one [`Scheduler`] thread, which polls the [`Task`]s of
//! its stages and batches their calls. The tasks of one request meet in its [`RequestState`].

mod batch;
mod call;
mod event_loop;
mod handle;
mod kv_budget;
mod pacer;
mod port;
mod request_state;
mod stage;
mod stats;
mod task;
mod workers;

pub use event_loop::Scheduler;
pub use handle::SchedulerHandle;
pub use kv_budget::KvBudget;
pub use pacer::Pacer;
pub use request_state::RequestState;
pub use stage::{Callable, Limits, Stage};
pub use stats::{BATCH_WIDTHS, StageCounters, StageGauges, StageStats};
pub use task::Task;
