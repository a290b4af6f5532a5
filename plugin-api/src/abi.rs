//! The binary interface: one table each way, checked by `abi_stable` at load.
//!
//! Compatibility: the tables stay as they are. The interface grows through
//! [`protocol`](crate::protocol), through the blueprint, and through named extensions. No function
//! may unwind.

#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::c_void;

pub use abi_stable::library::LibHeader;
use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RResult, RStr, RString, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Data, Error, Result, Rows};

/// The name under which a plugin exports its [`LibHeader`].
pub const HEADER_SYMBOL: &str = "DESCANT_PLUGIN";

/// Something that only the side that made it may look into.
pub type Handle = *mut c_void;

/// The plugin's functions. [`export_plugin!`](crate::export_plugin) fills it in for a
/// [`Model`](crate::Model).
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginRef)))]
pub struct Plugin {
    /// Any thread, any time. Answers a `Described`.
    pub describe: extern "C" fn() -> Answer,
    /// Takes the options, sets the model's handle and answers its `Blueprint`. The host's table
    /// must stay valid until `free_model` returns.
    pub load: unsafe extern "C" fn(HostTable, Message, &mut Handle) -> Answer,
    /// Any thread, several at once. Takes a model and an `Open`, and sets the task's handle.
    pub open: unsafe extern "C" fn(Handle, Message, &mut Handle) -> Answer,
    /// One thread at a time for each task. Takes a `TaskResume` and answers a `Step`. After
    /// `Finish` or an error, only `close` may follow.
    pub poll: unsafe extern "C" fn(Handle, Message) -> Answer,
    /// Once for each task, finished or not.
    pub close: unsafe extern "C" fn(Handle),
    /// Once, after the model's last task is closed.
    pub free_model: unsafe extern "C" fn(Handle),
    /// Any thread. Takes the handle that the extension asks for, or null, and the extension's name,
    /// which holds its version.
    #[sabi(last_prefix_field)]
    pub extension: unsafe extern "C" fn(Handle, RStr<'_>, Message) -> Answer,
}

impl RootModule for PluginRef {
    declare_root_module_statics! {PluginRef}
    const BASE_NAME: &'static str = "descant_plugin";
    const NAME: &'static str = "descant_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// The host's functions. Both functions may be called from any thread.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct HostTable {
    /// The host's state for one model.
    pub context: Handle,
    /// Takes the context and a `Service`.
    pub serve: unsafe extern "C" fn(Handle, Message) -> Answer,
    /// Takes a level, from 1 for errors to 5 for traces, and a line. Valid for the life of the
    /// process.
    pub log: extern "C" fn(u8, RStr<'_>),
}

/// A JSON head, with bulk data beside it.
#[repr(C)]
#[derive(StableAbi)]
pub struct Message {
    head: RString,
    rows: RVec<RawRows>,
}

#[repr(u8)]
#[derive(StableAbi)]
enum RawRows {
    Floats(usize, RVec<f32>),
    Ids(usize, RVec<i32>),
}

/// A message, or an [`Error`] as JSON.
#[repr(transparent)]
#[derive(StableAbi)]
pub struct Answer(RResult<Message, RString>);

impl Message {
    /// Fails if `head` cannot be written as JSON.
    pub fn new(head: &impl Serialize, rows: Vec<Rows>) -> Result<Self> {
        let raw = |Rows { channels, data }| match data {
            Data::Floats(values) => RawRows::Floats(channels, values.into()),
            Data::Ids(values) => RawRows::Ids(channels, values.into()),
        };
        let head = serde_json::to_string(head).map_err(Error::failed)?;
        Ok(Self {
            head: head.into(),
            rows: rows.into_iter().map(raw).collect(),
        })
    }

    /// Gives the head and the rows. It fails if the head is no `T`, as when the other side is
    /// newer.
    pub fn read<T: DeserializeOwned>(self) -> Result<(T, Vec<Rows>)> {
        let plain = |raw| match raw {
            RawRows::Floats(channels, values) => Rows::floats(channels, RVec::into_vec(values)),
            RawRows::Ids(channels, values) => Rows::ids(channels, RVec::into_vec(values)),
        };
        let head = serde_json::from_str(&self.head).map_err(|error| {
            Error::failed(format!(
                "the plugin and the engine disagree, so one of them may be too old: {error}"
            ))
        })?;
        Ok((head, self.rows.into_iter().map(plain).collect()))
    }
}

impl Answer {
    /// Runs the body of a boundary function, so that a panic in it becomes an error.
    pub fn guard(culprit: &str, work: impl FnOnce() -> Result<Message>) -> Self {
        let encode = |error| serde_json::to_string(&error).unwrap_or_default().into();
        Self(Error::catch(culprit, work).map_err(encode).into())
    }

    /// Gives the message's head and rows, or the other side's error.
    pub fn read<T: DeserializeOwned>(self) -> Result<(T, Vec<Rows>)> {
        let decode =
            |json: RString| serde_json::from_str(&json).unwrap_or_else(|_| Error::failed(&json));
        self.0.into_result().map_err(decode)?.read()
    }
}
