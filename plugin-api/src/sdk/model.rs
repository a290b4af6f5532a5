//! The trait that a plugin implements.

use std::sync::Arc;

use super::host::Host;
use super::io::Io;
use super::task::Task;
use crate::describe::SeparateVoice;
use crate::published::PublishedVoice;
use crate::{Blueprint, Description, Error, Fields, Request, Result, Rows, StageId};

/// A family of models. One value serves all the requests to a deployed model, from any thread.
///
/// Export it with [`export_plugin!`](crate::export_plugin). A panic in any method becomes an
/// [`Error`].
pub trait Model: Send + Sync + Sized + 'static {
    /// The family's name, checkpoints and settings. It is called whenever the engine looks for a
    /// plugin, so it must be quick.
    fn describe() -> Description;

    /// The voices that each have weights of their own, the default first. The host calls
    /// [`Self::load`] for each when it is first used, so this should read only small files. `host`
    /// stops working when this returns.
    fn separate_voices(_host: &Host, _options: &Fields) -> Result<Vec<SeparateVoice>> {
        Ok(Vec::new())
    }

    /// Every voice that can be downloaded, for a checkpoint that has a
    /// [`Catalogue`](crate::published::Catalogue). `host` stops working when this returns.
    fn voice_catalogue(_host: &Host) -> Result<Vec<PublishedVoice>> {
        Ok(Vec::new())
    }

    /// Once for each deployed model, or for each of its separate voices. Declares weights, state,
    /// programs, stages and ports.
    fn load(host: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self>;

    /// For each request and stage. Checks the request and returns its control loop. An error here
    /// refuses the request before any stage runs.
    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task>;

    /// The body of each [`Body::Function`](crate::op::Body::Function), for one sequence. Like a
    /// kernel, it knows only its inputs, so the host can test it with no checkpoint.
    fn custom_op(name: &str, _inputs: &[Rows]) -> Result<Rows> {
        Err(Error::failed(format!(
            "the plugin has no function for the custom op `{name}`"
        )))
    }
}
