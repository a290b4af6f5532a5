//! A plugin that keeps its `Host` for too long gets errors, and never reaches the freed host.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::Arc;

use abi_stable::std_types::RStr;
use plugin_api::abi::{Answer, Handle, HostTable, Message};
use plugin_api::describe::SeparateVoice;
use plugin_api::protocol::SEPARATE_VOICES;
use plugin_api::{
    Blueprint, Description, Error, Fields, Host, Io, Json, Model, Request, Result, StageId, Task,
    Tokenizer, linked_table, require,
};

thread_local! {
    static KEPT: RefCell<Option<(Host, Tokenizer)>> = const { RefCell::new(None) };
}

struct KeepsHost;

fn keep(host: &Host) -> Result<()> {
    KEPT.set(Some((host.clone(), host.described_tokenizer()?)));
    Ok(())
}

impl Model for KeepsHost {
    fn describe() -> Description {
        Description::default()
    }

    fn separate_voices(host: &Host, _: &Fields) -> Result<Vec<SeparateVoice>> {
        keep(host)?;
        Ok(Vec::new())
    }

    fn load(host: &Host, options: &Fields, _: &mut Blueprint) -> Result<Self> {
        keep(host)?;
        require!(options.flag("fails").is_none(), "asked to");
        Ok(Self)
    }

    fn open(self: Arc<Self>, _: StageId, _: Request, _: Io) -> Result<Task> {
        Err(Error::failed("the model has no stage"))
    }
}

/// Answers every service with 0, which is a tokenizer's number.
extern "C" fn serve(_: Handle, _: Message) -> Answer {
    Answer::guard("the test", || Message::new(&0, vec![]))
}

extern "C" fn log(_: u8, _: RStr<'_>) {}

fn table() -> HostTable {
    HostTable {
        context: null_mut(),
        serve,
        log,
    }
}

fn load(options: &Fields) -> Result<Handle> {
    let options = Message::new(options, vec![])?;
    let mut handle = null_mut();
    // SAFETY: the table's functions use no context, so the table is always valid.
    let answer = unsafe { linked_table::<KeepsHost>().load()(table(), options, &mut handle) };
    answer.read::<Json>()?;
    Ok(handle)
}

fn assert_expired() {
    let (host, tokenizer) = KEPT.take().unwrap();
    assert!(host.files().unwrap_err().message.contains("has expired"));
    assert!(
        tokenizer
            .decode(&[1])
            .unwrap_err()
            .message
            .contains("has expired")
    );
}

#[test]
fn a_host_works_until_its_model_is_freed() {
    let model = load(&Fields::default()).unwrap();
    KEPT.with_borrow(|kept| kept.as_ref().unwrap().0.described_tokenizer())
        .unwrap();
    // SAFETY: the handle is from `load`, and is freed once.
    unsafe { linked_table::<KeepsHost>().free_model()(model) };
    assert_expired();
}

#[test]
fn a_host_expires_when_loading_fails() {
    load(&Fields::default().with("fails", true)).unwrap_err();
    assert_expired();
}

#[test]
fn a_host_expires_once_the_separate_voices_are_listed() {
    let mut table = table();
    let options = Message::new(&Fields::default(), vec![]).unwrap();
    let extension = linked_table::<KeepsHost>().extension();
    // SAFETY: this extension takes a pointer to a table, which outlives the call.
    let answer = unsafe { extension((&raw mut table).cast(), SEPARATE_VOICES.into(), options) };
    answer.read::<Json>().unwrap();
    assert_expired();
}
