//! Chooses the voice to load first, for a model whose voices each have their own weights.

use anyhow::{Error, Result};
use plugin_api::describe::SeparateVoice;

/// Calls `attempt` with each voice's index until it succeeds, and logs the voices that were passed
/// over. If none works, the first voice's error is returned. `voices` must not be empty.
pub fn first_usable_voice<T>(
    model_name: &str,
    voices: &[SeparateVoice],
    mut attempt: impl FnMut(usize) -> Result<T>,
) -> Result<T> {
    let mut errors = Vec::new();
    for index in 0..voices.len() {
        match attempt(index) {
            Ok(outcome) => {
                for (voice, error) in voices.iter().zip(errors) {
                    log_unusable_voice(model_name, voice, &error);
                }
                return Ok(outcome);
            }
            Err(error) => errors.push(error),
        }
    }
    Err(errors.remove(0))
}

/// Tells the operator why a voice is not available.
pub fn log_unusable_voice(model_name: &str, voice: &SeparateVoice, error: &Error) {
    let voice_name = &voice.name;
    tracing::error!("{model_name}: the voice {voice_name} cannot be loaded: {error:#}");
}
