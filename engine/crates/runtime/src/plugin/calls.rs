//! Safe wrappers for a plugin's table, and the host's own table.

#![allow(unsafe_code)]

use std::sync::{Arc, PoisonError, RwLock};

use abi_stable::std_types::RStr;
use anyhow::Context;
use descant_backend::Functions;
use descant_checkpoint::formats::FileStamp;
use plugin_api::abi::{Answer, Handle, HostTable, Message, PluginRef};
use plugin_api::describe::SeparateVoice;
use plugin_api::protocol::{
    CUSTOM_OP, Described, Open, SEPARATE_VOICES, Service, Step, TaskResume,
};
use plugin_api::{Blueprint, Description, Error, Fields, Result, Rows};

use descant_checkpoint::{Tokenizer, WeightFiles};

#[derive(Clone)]
pub struct Plugin {
    table: PluginRef,
    pub description: Description,
    extensions: Vec<String>,
    /// Where it was loaded from.
    pub origin: String,
    /// Of its library.
    pub(crate) stamp: Option<FileStamp>,
}

/// A plugin's model for one checkpoint.
pub struct Instance {
    table: PluginRef,
    handle: Handle,
    /// The plugin holds a pointer to it.
    _services: Arc<Services>,
}

// SAFETY: the ABI lets any thread use a model, several at once.
unsafe impl Send for Instance {}
// SAFETY: as above.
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

    /// Its custom ops' CPU functions, which need no model.
    pub fn functions(&self) -> Functions {
        let table = self.table;
        Arc::new(move |name, inputs| {
            // SAFETY: this extension takes no model.
            let answer = unsafe {
                table.extension()(
                    Handle::default(),
                    CUSTOM_OP.into(),
                    Message::new(&name, inputs)?,
                )
            };
            answer
                .read::<()>()?
                .1
                .pop()
                .ok_or_else(|| Error::failed(format!("the custom op `{name}` gave nothing")))
        })
    }

    /// Empty for a plugin whose voices all share one set of weights.
    pub(crate) fn separate_voices(
        &self,
        files: Arc<WeightFiles>,
        options: &Fields,
    ) -> Result<Vec<SeparateVoice>> {
        if !self.extensions.iter().any(|name| name == SEPARATE_VOICES) {
            return Ok(Vec::new());
        }
        let services = Services {
            files,
            tokenizers: RwLock::default(),
        };
        let mut host = HostTable {
            context: (&raw const services).cast_mut().cast(),
            serve,
            log,
        };
        let options = Message::new(options, vec![])?;
        // SAFETY: this extension takes a host's table, and both the table and its services outlive the call.
        let answer = unsafe {
            self.table.extension()((&raw mut host).cast(), SEPARATE_VOICES.into(), options)
        };
        Ok(answer.read()?.0)
    }

    /// The inner error says that the plugin loaded, and that this engine cannot read its blueprint.
    pub(crate) fn load(
        &self,
        files: Arc<WeightFiles>,
        options: &Fields,
    ) -> Result<(Arc<Instance>, Result<Blueprint>)> {
        let services = Arc::new(Services {
            files,
            tokenizers: RwLock::default(),
        });
        let host = HostTable {
            context: Arc::as_ptr(&services).cast_mut().cast(),
            serve,
            log,
        };
        let mut handle = Handle::default();
        // SAFETY: the services live in the instance, until after `free_model`.
        let answer =
            unsafe { self.table.load()(host, Message::new(options, vec![])?, &mut handle) };
        let instance = Arc::new(Instance {
            table: self.table,
            handle,
            _services: services,
        });
        match answer.read() {
            Err(error) if handle.is_null() => Err(error),
            read => Ok((instance, read.map(|(blueprint, _)| blueprint))),
        }
    }
}

impl Instance {
    pub fn open(self: &Arc<Self>, open: &Open) -> Result<PluginTask> {
        let mut handle = Handle::default();
        // SAFETY: the model's handle is live.
        unsafe {
            self.table.open()(
                self.handle,
                Message::new(open, open.request.bulk())?,
                &mut handle,
            )
        }
        .read::<()>()?;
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
    pub fn poll(&mut self, grant: &TaskResume, rows: Vec<Rows>) -> Result<(Step, Vec<Rows>)> {
        // SAFETY: the handle is live, and borrowed exclusively.
        unsafe { self.instance.table.poll()(self.handle, Message::new(grant, rows)?) }.read()
    }
}

impl Drop for PluginTask {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { self.instance.table.close()(self.handle) }
    }
}

struct Services {
    files: Arc<WeightFiles>,
    tokenizers: RwLock<Vec<Tokenizer>>,
}

impl Services {
    fn answer(&self, service: Service) -> anyhow::Result<Message> {
        Ok(match service {
            Service::ReadText { path } => Message::new(&self.files.checkpoint.text(&path)?, vec![]),
            Service::CheckpointName => Message::new(&self.files.checkpoint.short_name(), vec![]),
            Service::ListFiles => Message::new(&self.files.checkpoint.list(), vec![]),
            Service::Mount { folder, checkpoint } => {
                Message::new(&self.files.checkpoint.mount(&folder, &checkpoint)?, vec![])
            }
            Service::ListTensors { file } => Message::new(&self.files.shapes(&file)?, vec![]),
            Service::ListIntegers { file } => Message::new(
                &descant_checkpoint::formats::read_integers(&self.files.path(&file)?)?,
                vec![],
            ),
            Service::ListOnnxNodes { file } => {
                let path = self.files.path(&file)?;
                let nodes = descant_checkpoint::formats::read_onnx_nodes(&path)
                    .with_context(|| path.display().to_string())?;
                Message::new(&nodes, vec![])
            }
            Service::Decode { tokenizer, ids } => {
                let tokenizers = self
                    .tokenizers
                    .read()
                    .unwrap_or_else(PoisonError::into_inner);
                Message::new(&tokenizers[tokenizer].decode(&ids), vec![])
            }
            Service::LoadTokenizer {
                folder,
                split_pattern,
                markup,
            } => {
                let tokenizer =
                    Tokenizer::load(&self.files.checkpoint, &folder, &split_pattern, &markup)?;
                let mut tokenizers = self
                    .tokenizers
                    .write()
                    .unwrap_or_else(PoisonError::into_inner);
                tokenizers.push(tokenizer);
                Message::new(&(tokenizers.len() - 1), vec![])
            }
            Service::Encode { tokenizer, spans } => {
                let tokenizers = self
                    .tokenizers
                    .read()
                    .unwrap_or_else(PoisonError::into_inner);
                Message::new(&tokenizers[tokenizer].encode(&spans)?, vec![])
            }
        }?)
    }
}

unsafe extern "C" fn serve(context: Handle, message: Message) -> Answer {
    // SAFETY: the context points to services that live for as long as the plugin may use the table.
    let services = unsafe { &*context.cast::<Services>() };
    Answer::guard("the host", || {
        services
            .answer(message.read()?.0)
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
