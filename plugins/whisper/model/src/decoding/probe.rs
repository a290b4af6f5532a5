//! What the decoder makes of a window before it writes any text: which language it hears, and
//! whether it hears speech at all.
//!
//! Whisper's own procedure skips a window only if its text is also unlikely. Music and noise often
//! pass that test, with a confident "Thank you." or a loop. The model would sooner have written a
//! note such as `[MUSIC]` for them, had that not been forbidden, and that is the evidence used here.

use plugin_api::{Io, Result};

use super::NO_SPEECH_THRESHOLD;
use super::logits::probability;
use crate::network::{Network, Window};
use crate::vocabulary::ENGLISH;

/// The limit on the probability of no speech times that of a note. Neither is enough alone: the
/// first is high for a single word, and the second for speech that follows music.
const MAX_DOUBT: f32 = 0.2;

pub struct Probe<'a> {
    /// The code of the likeliest language.
    pub language: &'a str,
    pub holds_speech: bool,
    no_speech_prob: f32,
}

/// Probes each window. No prompt is used, since one would make any window seem to go on with it.
pub async fn probe<'a>(
    io: &Io,
    network: &'a Network,
    windows: &[Window],
) -> Result<Vec<Probe<'a>>> {
    let vocabulary = &network.vocabulary;
    let step = &network.decoder.step;
    let mut lanes = Vec::new();
    for window in windows {
        lanes.push(io.fork(&window.lane).await);
    }
    let calls = lanes.iter().map(|lane| (lane, vec![vocabulary.start]));
    let all_logits = step.call_each(io, calls.collect::<Vec<_>>()).await?;

    let mut probes = Vec::new();
    for (lane, logits) in lanes.iter().zip(all_logits) {
        let no_speech_prob = probability(&logits, &[vocabulary.no_speech]);
        let mut doubt = no_speech_prob;
        if doubt > MAX_DOUBT {
            // The model has learnt such notes from English subtitles.
            let mut opening = vocabulary.task_tokens(ENGLISH, false, true);
            opening.push(vocabulary.first_timestamp);
            let first_word = step.call(io, lane, opening).await?;
            doubt *= probability(&first_word, &vocabulary.non_speech);
        }
        let likeliest = vocabulary
            .languages
            .iter()
            .max_by(|(_, a), (_, b)| logits[*a as usize].total_cmp(&logits[*b as usize]));
        let language = likeliest.map_or(ENGLISH, |(code, _)| code);
        tracing::debug!(no_speech_prob, doubt, language, "probed a window");
        probes.push(Probe {
            language,
            holds_speech: doubt <= MAX_DOUBT,
            no_speech_prob,
        });
    }
    Ok(probes)
}

/// The language of the first window that surely holds speech, or else of the first that may.
pub fn detect_language<'a>(probes: &[Probe<'a>]) -> &'a str {
    let is_sure =
        |probe: &&Probe| probe.holds_speech && probe.no_speech_prob <= NO_SPEECH_THRESHOLD;
    let first_spoken = probes.iter().find(|probe| probe.holds_speech);
    let chosen = probes
        .iter()
        .find(is_sure)
        .or(first_spoken)
        .or(probes.first());
    chosen.map_or(ENGLISH, |probe| probe.language)
}
