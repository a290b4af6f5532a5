//! The ABI's functions for any [`Model`].

#![allow(unsafe_code)]

use std::sync::Arc;

use abi_stable::library::{
    __call_root_module_loader, CheckTypeLayout, LibHeader, RootModuleResult,
};
use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::std_types::RStr;

use super::host::HostGuard;
use super::log;
use super::model::Model;
use super::task::RunningTask;
use crate::abi::{Answer, Handle, HostTable, Message, Plugin, PluginRef};
use crate::protocol::{CUSTOM_OP, Described, Open, SEPARATE_VOICES, VOICE_CATALOGUE};
use crate::{Blueprint, Error};

/// Who the error for a panic names.
const CULPRIT: &str = "the plugin";

/// What a shared library exports. It has its own copy of `tracing`, whose events it forwards to the
/// host.
///
/// `abi_stable`'s attribute for this would make every plugin depend on that crate by name.
pub const fn exported_header<M: Model>() -> LibHeader {
    extern "C" fn construct<M: Model>() -> RootModuleResult {
        __call_root_module_loader(table::<M, true>)
    }
    // SAFETY: the constructor gives a `PluginRef`, as the header says.
    unsafe { LibHeader::from_constructor::<PluginRef>(construct::<M>, CheckTypeLayout::Yes) }
}

/// The table of a plugin that is linked into the host, and so shares its `tracing`.
pub fn linked_table<M: Model>() -> PluginRef {
    table::<M, false>()
}

fn table<M: Model, const FORWARD_LOGS: bool>() -> PluginRef {
    Plugin {
        describe: describe::<M>,
        load: load::<M, FORWARD_LOGS>,
        open: open::<M>,
        poll,
        close: free::<RunningTask>,
        free_model: free::<LoadedModel<M>>,
        extension: extension::<M, FORWARD_LOGS>,
    }
    .leak_into_prefix()
}

/// What a model's handle points to. Fields drop in order, so the model's destructor can still use
/// the host, and a clone of the model that outlives the handle cannot.
struct LoadedModel<M> {
    model: Arc<M>,
    _host: HostGuard,
}

/// The host's table, as something that threads can share.
struct SharedTable(HostTable);

// SAFETY: the ABI lets any thread call the host's table.
unsafe impl Send for SharedTable {}
// SAFETY: the ABI lets several threads call the host's table at once.
unsafe impl Sync for SharedTable {}

impl SharedTable {
    /// # Safety
    /// The table must still be valid.
    unsafe fn serve(&self, message: Message) -> Answer {
        // SAFETY: the caller promises that the context is alive.
        unsafe { (self.0.serve)(self.0.context, message) }
    }
}

/// # Safety
/// The table must stay valid until the guard has been dropped.
unsafe fn connect(table: HostTable) -> HostGuard {
    let table = SharedTable(table);
    // SAFETY: the guard drops this closure, after waiting for its calls to end.
    HostGuard::new(move |message| unsafe { table.serve(message) })
}

fn into_handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)).cast()
}

extern "C" fn describe<M: Model>() -> Answer {
    Answer::guard(CULPRIT, || {
        let described = Described {
            description: M::describe(),
            extensions: vec![SEPARATE_VOICES.into(), VOICE_CATALOGUE.into()],
        };
        Message::new(&described, vec![])
    })
}

unsafe extern "C" fn load<M: Model, const FORWARD_LOGS: bool>(
    host: HostTable,
    options: Message,
    handle: &mut Handle,
) -> Answer {
    Answer::guard(CULPRIT, || {
        if FORWARD_LOGS {
            log::forward_to(host.log);
        }
        // SAFETY: the table is valid until `free_model` returns, which drops the guard. If loading
        // fails or panics, the guard is dropped before this function returns.
        let guard = unsafe { connect(host) };
        let (options, _) = options.read()?;
        let mut blueprint = Blueprint::default();
        let model = M::load(guard.host(), &options, &mut blueprint)?;
        let answer = Message::new(&blueprint, vec![])?;
        *handle = into_handle(LoadedModel {
            model: Arc::new(model),
            _host: guard,
        });
        Ok(answer)
    })
}

unsafe extern "C" fn open<M: Model>(
    model: Handle,
    message: Message,
    handle: &mut Handle,
) -> Answer {
    // SAFETY: the host passes a live handle from `load`.
    let loaded = unsafe { &*model.cast::<LoadedModel<M>>() };
    Answer::guard(CULPRIT, || {
        let (Open { stage, request }, bulk) = message.read()?;
        let request = request.with_bulk(&bulk)?;
        let task = RunningTask::open(|io| loaded.model.clone().open(stage, request, io))?;
        *handle = into_handle(task);
        Message::new(&(), vec![])
    })
}

unsafe extern "C" fn poll(task: Handle, message: Message) -> Answer {
    // SAFETY: the host passes a live handle from `open`, on one thread at a time.
    let task = unsafe { &mut *task.cast::<RunningTask>() };
    Answer::guard(CULPRIT, || {
        let (answer, rows) = message.read()?;
        let (step, rows) = task.resume(answer, rows)?;
        Message::new(&step, rows)
    })
}

unsafe extern "C" fn free<T>(handle: Handle) {
    // SAFETY: the host passes a handle from `into_handle::<T>`, once.
    let value = unsafe { Box::from_raw(handle.cast::<T>()) };
    // The panic hook has reported a panicking destructor, and there is nobody else to tell.
    let _ = Error::catch(CULPRIT, || {
        drop(value);
        Ok(())
    });
}

unsafe extern "C" fn extension<M: Model, const FORWARD_LOGS: bool>(
    handle: Handle,
    name: RStr<'_>,
    message: Message,
) -> Answer {
    Answer::guard(CULPRIT, || match name.as_str() {
        CUSTOM_OP => {
            let (op, inputs): (String, _) = message.read()?;
            Message::new(&(), vec![M::custom_op(&op, &inputs)?])
        }
        SEPARATE_VOICES | VOICE_CATALOGUE => {
            // SAFETY: this extension's handle points to a table, which is valid until the extension
            // returns.
            let table = unsafe { *handle.cast::<HostTable>() };
            if FORWARD_LOGS {
                log::forward_to(table.log);
            }
            // SAFETY: the guard is dropped before the extension returns.
            let guard = unsafe { connect(table) };
            if name == VOICE_CATALOGUE {
                return Message::new(&M::voice_catalogue(guard.host())?, vec![]);
            }
            let (options, _) = message.read()?;
            let voices = M::separate_voices(guard.host(), &options)?;
            Message::new(&voices, vec![])
        }
        _ => Err(Error::failed(format!(
            "the plugin has no extension `{name}`"
        ))),
    })
}
