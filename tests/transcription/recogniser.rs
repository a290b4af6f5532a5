//! The recogniser's handle, which the engine uses for its own work.

use std::pin::pin;
use std::task::{Context, Waker};

use descant_config::Deploy;
use descant_session::request::Recording;
use descant_session::{Engine, ModelKind, Recogniser, Request};
use plugin_api::ErrorKind;
use plugin_api::transcription::{TranscriptionRequest, TranscriptionTask};
use pollster::block_on;

use super::{EARS, TOY_RATE, toy_wav};
use crate::plugins::{toy_audio, toy_deployment};
use crate::support::*;

fn load_toys(folder: &Folder, more: &str) -> Engine {
    let deploy = Deploy::read(toy_deployment(folder, more).as_ref()).unwrap();
    Engine::load(&deploy, &registry()).unwrap()
}

#[test]
fn samples_are_resampled_and_a_language_is_known_by_its_name() {
    let folder = Folder::empty();
    let engine = load_toys(&folder, EARS);
    let recogniser = engine.recogniser().unwrap();
    assert!(Recogniser::of(engine.default_model(ModelKind::Speech)).is_none());

    let request = TranscriptionRequest {
        language: Some("French".into()),
        ..TranscriptionRequest::default()
    };
    let speech = toy_audio(" Oui. Non. ");
    let heard = block_on(recogniser.transcribe(&speech, TOY_RATE, request.clone())).unwrap();
    assert_eq!(heard.text, "Oui. Non.");
    assert_eq!(heard.language.as_deref(), Some("fr"));
    assert_eq!(heard.segments[1].text, " Non.");

    let steady = vec![f32::from(b'a') / 256.0; 12 * 48_000];
    let heard = block_on(recogniser.transcribe(&steady, 48_000, request.clone())).unwrap();
    assert_eq!(heard.seconds, 12.0);
    assert!(heard.text.contains(&"a".repeat(23_000)));

    let heard = block_on(recogniser.transcribe(&[], TOY_RATE, request)).unwrap();
    assert_eq!(heard.text, "");
    assert!(recogniser.knows_language("en-GB") && !recogniser.knows_language("German"));
}

#[test]
fn the_handle_waits_in_a_full_queue_and_is_cancelled_by_dropping_it() {
    let folder = Folder::empty();
    let limits = "stages.spell = { max_requests = 1, max_waiting = 1 }";
    let engine = load_toys(&folder, &format!("{EARS}{limits}"));
    let model = engine.default_model(ModelKind::Transcription);
    let gauges = || model.stats().next().unwrap().1.gauges;

    // A session that is never polled is never fed, so it stays in its stage.
    let start = || {
        let recording = Recording::file(toy_wav("Held."), 1.0);
        let fields = Default::default();
        let request =
            Request::transcription(recording, TranscriptionTask::Transcribe, false, fields);
        block_on(engine.start(model, request.unwrap()))
    };
    let mut held = Vec::new();
    let refusal = loop {
        match start() {
            Ok(session) => held.push(session),
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.kind, ErrorKind::Busy);

    let recogniser = engine.recogniser().unwrap();
    let speech = toy_audio("Let in.");
    let mut admitted = pin!(recogniser.transcribe(&speech, TOY_RATE, Default::default()));
    let mut dropped = Box::pin(recogniser.transcribe(&speech, TOY_RATE, Default::default()));
    let context = &mut Context::from_waker(Waker::noop());
    assert!(admitted.as_mut().poll(context).is_pending());
    assert!(dropped.as_mut().poll(context).is_pending());
    drop(dropped);
    drop(held);
    assert_eq!(block_on(admitted).unwrap().text, "Let in.");
    eventually("no request is left", || gauges().requests() == 0);
}
