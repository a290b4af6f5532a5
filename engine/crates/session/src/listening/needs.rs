//! Works out whether a request needs a recogniser for its speech.

use descant_config::Deploy;
use descant_runtime::Warnings;
use plugin_api::{Error, ErrorKind, Result};

use crate::model::Model;
use crate::request::Request;
use crate::transcription::{RECOGNISER_IS_MISSING, Recogniser, no_recogniser_error};

/// Whether a recogniser would have prevented the `error` with which a deployment that has none
/// refused to [prepare](crate::Engine::prepare) `request`.
pub fn lacks_recogniser(error: &Error, request: &Request) -> bool {
    let ErrorKind::Invalid { field } = &error.kind else {
        return false;
    };
    match field.as_str() {
        "verify" | "word_timestamps" => true,
        "ref_text" => {
            request.voice.transcript.is_none() || error.message.contains(RECOGNISER_IS_MISSING)
        }
        _ => false,
    }
}

/// Fails if the deploy file sets `verify` and has no recogniser, which would fail every request.
pub fn check_can_verify(deploy: &Deploy, has_recogniser: bool) -> anyhow::Result<()> {
    let verified = deploy.models.iter().find(|(_, config)| config.verify);
    match verified {
        Some((name, _)) if !has_recogniser => {
            let problem = no_recogniser_error("verify").to_string();
            Err(deploy.source.at(&["models", name, "verify"], problem))
        }
        _ => Ok(()),
    }
}

/// Whether the model's audio is words that the engine knows, and not a sound effect or codes.
fn is_speech(model: &Model) -> bool {
    !model.offer().takes_blank_text && !model.takes_codes()
}

/// Whether the recogniser can give the time of each word.
pub fn times_words(recogniser: &Recogniser) -> bool {
    let abilities = recogniser.model().offer().recogniser.as_ref();
    abilities.is_some_and(|abilities| abilities.times_words)
}

/// The recogniser that the request's speech needs, if it needs one. What `model` cannot have is
/// taken out of `request`, with a warning.
pub fn recogniser_for(
    model: &Model,
    request: &mut Request,
    deployed: Option<Recogniser>,
    warnings: &mut Warnings,
) -> Result<Option<Recogniser>> {
    let wants_audio = request.wants_audio();
    let options = &mut request.options;
    let speaks_own_reply = model.chats() && !model.has_writer();
    if options.verifies() && wants_audio && (speaks_own_reply || !is_speech(model)) {
        warnings.push("`verify` is ignored: this model does not make its audio from a text".into());
        options.verify = None;
    }
    if options.times_words() && wants_audio && !is_speech(model) {
        warnings.push("there are no word timestamps: this model speaks no text".into());
        return Ok(None);
    }
    if !wants_audio || !(options.verifies() || options.times_words()) {
        return Ok(None);
    }

    let Some(recogniser) = deployed else {
        let field = if options.verifies() {
            "verify"
        } else {
            "word_timestamps"
        };
        return Err(no_recogniser_error(field));
    };
    if options.times_words() && !times_words(&recogniser) {
        let name = &recogniser.model().name;
        let problem = format!("needs a recogniser that can time words, and {name} cannot");
        return Err(Error::invalid("word_timestamps", problem));
    }
    Ok(Some(recogniser))
}
