//! The ABI's functions for any [`Model`].

#![allow(unsafe_code)]

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use abi_stable::library::{
    __call_root_module_loader, CheckTypeLayout, LibHeader, RootModuleResult,
};
use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::std_types::RStr;

use super::{Host, Io, Model, Task, log};
use crate::abi::{Answer, Handle, HostTable, Message, Plugin, PluginRef};
use crate::protocol::{CUSTOM_OP, Described, Open, SEPARATE_VOICES, Step, TaskYield};
use crate::{Blueprint, Error};

const CULPRIT: &str = "the plugin";

/// What a shared library exports. It has its own copy of `tracing`, whose events it forwards to the host.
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
        close: free::<Running>,
        free_model: free::<Arc<M>>,
        extension: extension::<M, FORWARD_LOGS>,
    }
    .leak_into_prefix()
}

struct Running {
    task: Task,
    io: Io,
}

fn into_handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)).cast()
}

extern "C" fn describe<M: Model>() -> Answer {
    Answer::guard(CULPRIT, || {
        let described = Described {
            description: M::describe(),
            extensions: vec![SEPARATE_VOICES.into()],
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
        // SAFETY: the ABI keeps the host's table valid for as long as the model lives.
        let host = unsafe { Host::new(host) };
        let mut blueprint = Blueprint::default();
        let model = M::load(&host, &options.read()?.0, &mut blueprint)?;
        let answer = Message::new(&blueprint, vec![])?;
        *handle = into_handle(Arc::new(model));
        Ok(answer)
    })
}

unsafe extern "C" fn open<M: Model>(
    model: Handle,
    message: Message,
    handle: &mut Handle,
) -> Answer {
    // SAFETY: the host passes a live handle from `load`.
    let model = unsafe { &*model.cast::<Arc<M>>() };
    Answer::guard(CULPRIT, || {
        let (Open { stage, request }, bulk) = message.read()?;
        let io = Io::new();
        let task = model
            .clone()
            .open(stage, request.with_bulk(&bulk)?, io.share())?;
        *handle = into_handle(Running { task, io });
        Message::new(&(), vec![])
    })
}

unsafe extern "C" fn poll(task: Handle, grant: Message) -> Answer {
    // SAFETY: the host passes a live handle from `open`, on one thread at a time.
    let Running { task, io } = unsafe { &mut *task.cast::<Running>() };
    Answer::guard(CULPRIT, || {
        io.exchange().granted = Some(grant.read()?);
        let progress = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let mut exchange = io.exchange();
        let (wants, rows) = match progress {
            Poll::Ready(finish) => (TaskYield::Finish(finish?), vec![]),
            Poll::Pending => exchange
                .wanted
                .take()
                .ok_or_else(|| Error::failed("the plugin awaited something other than its Io"))?,
        };
        let released = std::mem::take(&mut exchange.released);
        let warnings = std::mem::take(&mut exchange.warnings);
        Message::new(
            &Step {
                wants,
                released,
                warnings,
            },
            rows,
        )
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
        SEPARATE_VOICES => {
            // SAFETY: this extension's handle points to a table, which is valid until the extension returns.
            let table = unsafe { *handle.cast::<HostTable>() };
            if FORWARD_LOGS {
                log::forward_to(table.log);
            }
            // SAFETY: the plugin may not keep this host, so it ends before its table does.
            let host = unsafe { Host::new(table) };
            Message::new(&M::separate_voices(&host, &message.read()?.0)?, vec![])
        }
        _ => Err(Error::failed(format!(
            "the plugin has no extension `{name}`"
        ))),
    })
}
