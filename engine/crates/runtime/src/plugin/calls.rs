//! Safe wrappers for a plugin's table, and the host's own table.

#![allow(unsafe_code)]

use std::sync::Arc;

use abi_stable::std_types::RStr;
use descant_backend::Functions;
use descant_checkpoint::formats::FileStamp;
use descant_checkpoint::{Checkpoint, WeightFiles, WeightOverrides};
use plugin_api::abi::{Answer, Handle, HostTable, Message, PluginRef};
use plugin_api::describe::SeparateVoice;
use plugin_api::protocol::{
    CUSTOM_OP, Described, Open, SEPARATE_VOICES, Step, TaskResume, VOICE_CATALOGUE,
};
use plugin_api::published::PublishedVoice;
use plugin_api::{Blueprint, Description, Error, Fields, Result, Rows};
use serde::de::DeserializeOwned;

use super::services::Services;

/// A plugin whose library has been loaded, or that is linked into the engine.
#[derive(Clone)]
pub struct Plugin {
    table: PluginRef,
    /// What the plugin says of itself, before it has seen a checkpoint.
    pub description: Description,
    extensions: Vec<String>,
    /// The path of the plugin's library, or "the engine itself".
    pub origin: String,
    /// The version of the library's file. A plugin that is linked in has none.
    pub(crate) stamp: Option<FileStamp>,
}

/// A plugin's model for one checkpoint.
pub struct Instance {
    table: PluginRef,
    handle: Handle,
    /// The plugin holds a pointer to these services.
    _services: Arc<Services>,
}

// SAFETY: the ABI lets any thread use a model.
unsafe impl Send for Instance {}
// SAFETY: the ABI lets several threads use one model at once.
unsafe impl Sync for Instance {}

/// One request's control loop in one stage.
pub struct PluginTask {
    instance: Arc<Instance>,
    handle: Handle,
}

// SAFETY: the ABI lets a task move between threads, and `poll` takes it exclusively.
unsafe impl Send for PluginTask {}

impl Plugin {
    pub(super) fn new(table: PluginRef, origin: String, stamp: Option<FileStamp>) -> Result<Self> {
        let Described {
            description,
            extensions,
        } = table.describe()().read()?.0;
        Ok(Self {
            table,
            description,
            extensions,
            origin,
            stamp,
        })
    }

    /// The CPU functions of the plugin's custom ops, which need no model.
    pub fn functions(&self) -> Functions {
        let table = self.table;
        Arc::new(move |name, inputs| {
            let message = Message::new(&name, inputs)?;
            // SAFETY: this extension takes no model.
            let answer = unsafe { table.extension()(Handle::default(), CUSTOM_OP.into(), message) };
            let ((), mut outputs) = answer.read()?;
            outputs
                .pop()
                .ok_or_else(|| Error::failed(format!("the custom op `{name}` gave nothing")))
        })
    }

    /// The checkpoint's voices that have weights of their own. Most plugins have none.
    pub(crate) fn separate_voices(
        &self,
        files: Arc<WeightFiles>,
        options: &Fields,
    ) -> Result<Vec<SeparateVoice>> {
        self.list_voices(SEPARATE_VOICES, files, options)
    }

    /// Every voice of the checkpoint that can be downloaded. Most plugins have no such list.
    pub fn voice_catalogue(&self, checkpoint: Checkpoint) -> Result<Vec<PublishedVoice>> {
        let weight_files = &self.description.weight_files;
        let files = WeightFiles::new(checkpoint, weight_files, &WeightOverrides::default());
        self.list_voices(VOICE_CATALOGUE, Arc::new(files), &Fields::default())
    }

    /// Calls one of the two extensions that list voices. A plugin that lacks it has none.
    fn list_voices<T: DeserializeOwned>(
        &self,
        extension: &str,
        files: Arc<WeightFiles>,
        options: &Fields,
    ) -> Result<Vec<T>> {
        if !self.extensions.iter().any(|name| name == extension) {
            return Ok(Vec::new());
        }
        let services = Services::new(files);
        let mut host = host_table(&services);
        let options = Message::new(options, vec![])?;
        // SAFETY: both extensions take a host table. The table and its services outlive the call.
        let answer =
            unsafe { self.table.extension()((&raw mut host).cast(), extension.into(), options) };
        Ok(answer.read()?.0)
    }

    /// Has the plugin load a checkpoint. The inner error means that the plugin succeeded, but that
    /// this engine cannot read its blueprint.
    pub(crate) fn load(
        &self,
        files: Arc<WeightFiles>,
        options: &Fields,
    ) -> Result<(Arc<Instance>, Result<Blueprint>)> {
        let services = Arc::new(Services::new(files));
        let host = host_table(&services);
        let options = Message::new(options, vec![])?;
        let mut handle = Handle::default();
        // SAFETY: the services live in the instance, until after `free_model`.
        let answer = unsafe { self.table.load()(host, options, &mut handle) };
        let instance = Arc::new(Instance {
            table: self.table,
            handle,
            _services: services,
        });
        match answer.read() {
            Err(error) if handle.is_null() => Err(error),
            Err(error) => Ok((instance, Err(error))),
            Ok((blueprint, _)) => Ok((instance, Ok(blueprint))),
        }
    }
}

impl Instance {
    /// Has the plugin check a request, and make its control loop for one stage.
    pub fn open(self: &Arc<Self>, open: &Open) -> Result<PluginTask> {
        let mut handle = Handle::default();
        let message = Message::new(open, open.request.bulk())?;
        // SAFETY: the model's handle is live.
        let answer = unsafe { self.table.open()(self.handle, message, &mut handle) };
        answer.read::<()>()?;
        Ok(PluginTask {
            instance: self.clone(),
            handle,
        })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: every task holds the instance, so none is left.
            unsafe { self.table.free_model()(self.handle) }
        }
    }
}

impl PluginTask {
    /// Resumes the control loop, and runs it until it asks the engine for something.
    pub fn poll(&mut self, resume: &TaskResume, rows: Vec<Rows>) -> Result<(Step, Vec<Rows>)> {
        let message = Message::new(resume, rows)?;
        // SAFETY: the handle is live, and borrowed exclusively.
        let answer = unsafe { self.instance.table.poll()(self.handle, message) };
        answer.read()
    }
}

impl Drop for PluginTask {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { self.instance.table.close()(self.handle) }
    }
}

/// The table through which a plugin calls the engine. The plugin must not use it once `services`
/// has been dropped.
fn host_table(services: &Services) -> HostTable {
    HostTable {
        context: std::ptr::from_ref(services).cast_mut().cast(),
        serve,
        log,
    }
}

unsafe extern "C" fn serve(context: Handle, message: Message) -> Answer {
    // SAFETY: the context points to services that live for as long as the plugin may use the table.
    let services = unsafe { &*context.cast::<Services>() };
    Answer::guard("the host", || {
        let (service, _) = message.read()?;
        services
            .answer(service)
            .map_err(|error| Error::failed(format!("{error:#}")))
    })
}

extern "C" fn log(level: u8, line: RStr<'_>) {
    match level {
        1 => tracing::error!(target: "plugin", "{line}"),
        2 => tracing::warn!(target: "plugin", "{line}"),
        3 => tracing::info!(target: "plugin", "{line}"),
        4 => tracing::debug!(target: "plugin", "{line}"),
        _ => tracing::trace!(target: "plugin", "{line}"),
    }
}
