//! Decides whether a piece of speech says its text.
//!
//! The transcript alone is not enough. A recogniser writes a repeated phrase only once, and passes
//! over babble and silence, so the audio is also searched for what no word accounts for.

use descant_text::{Comparison, FaultKind, compare, has_sound_tag, letters_to_say};

use super::activity::Activity;
use crate::transcription::Transcript;

/// No pause that a model makes by itself is this long.
const MAX_SILENT_SECONDS: f64 = 2.0;
/// The sound in a few words that is more than they can account for, at which speech has a fault.
const MAX_UNEXPLAINED_SECONDS: f64 = 0.5;
/// A word may be this many times as long as its letters are at the segment's usual pace.
const SLOWEST_WORD: f64 = 1.5;
/// The pace of a segment that has too few words to show its own. It is that of slow speech.
const SLOW_SECONDS_PER_LETTER: f64 = 0.1;
const MIN_SECONDS_PER_LETTER: f64 = 0.05;
const MIN_WORDS_FOR_A_PACE: usize = 5;
/// To compare tries, a second of wrong sound or silence counts as this many wrong words.
const WORDS_PER_SECOND: f64 = 3.0;

/// What a recogniser has found in one piece of speech.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The transcript.
    pub heard: String,
    /// How the transcript differs from the text.
    pub comparison: Comparison,
    /// `None` if the speech is good.
    pub fault: Option<FaultKind>,
    /// Roughly how many words are wrong. Of two tries with a fault, the lower is the better.
    pub severity: f64,
}

/// Judges the `samples` that were to say `expected`, given their `transcript`, which should have
/// word times. `gap_seconds` is the silence that the model was asked to put between sentences.
pub fn judge(
    expected: &str,
    transcript: &Transcript,
    samples: &[f32],
    rate: u32,
    gap_seconds: f64,
) -> Verdict {
    let language = transcript.language.as_deref().unwrap_or_default();
    let comparison = compare(expected, &transcript.text, language);
    let activity = Activity::of(samples, rate);
    let silences = activity.silences().into_iter();
    let longest_silence = silences
        .map(|span| span.end - span.start)
        .fold(0.0, f64::max);
    let excess_silence = longest_silence - gap_seconds - MAX_SILENT_SECONDS;
    // A tag may ask for a laugh or a breath, which no word accounts for.
    let unexplained = if has_sound_tag(expected) {
        0.0
    } else {
        unexplained_seconds(transcript, &activity)
    };

    let fault = if (activity.is_all_silent() && comparison.words > 0) || excess_silence > 0.0 {
        Some(FaultKind::Silence)
    } else if comparison.fault.is_some() {
        comparison.fault
    } else {
        (unexplained > MAX_UNEXPLAINED_SECONDS).then_some(FaultKind::Invention)
    };
    let wrong_seconds = unexplained + excess_silence.max(0.0);
    Verdict {
        heard: transcript.text.clone(),
        severity: comparison.wrong_words as f64 + WORDS_PER_SECOND * wrong_seconds,
        comparison,
        fault,
    }
}

/// A heard word, and the sound from its start to the start of the next.
struct WordSound {
    letters: f64,
    seconds: f64,
}

/// The most sound that any run of the heard words has beyond what those words can take.
fn unexplained_seconds(transcript: &Transcript, activity: &Activity) -> f64 {
    let words = word_sounds(transcript, activity);
    let pace = seconds_per_letter(&words);
    let mut most = 0.0;
    let mut in_run: f64 = 0.0;
    for word in &words {
        in_run = (in_run + word.seconds - SLOWEST_WORD * pace * word.letters).max(0.0);
        most = in_run.max(most);
    }
    most
}

/// Divides all the audio's sound among the heard words.
fn word_sounds(transcript: &Transcript, activity: &Activity) -> Vec<WordSound> {
    let mut sounds = Vec::new();
    let mut start = 0.0;
    let mut words = transcript.words().peekable();
    while let Some(word) = words.next() {
        let end = words.peek().map_or(activity.seconds(), |next| next.start);
        sounds.push(WordSound {
            letters: letters_to_say(&word.text).max(1) as f64,
            seconds: activity.sound_within(start..end),
        });
        start = end;
    }
    sounds
}

/// The median of the words' paces, which a few faulty words do not move.
fn seconds_per_letter(words: &[WordSound]) -> f64 {
    if words.len() < MIN_WORDS_FOR_A_PACE {
        return SLOW_SECONDS_PER_LETTER;
    }
    let mut paces: Vec<f64> = words
        .iter()
        .map(|word| word.seconds / word.letters)
        .collect();
    paces.sort_by(f64::total_cmp);
    paces[paces.len() / 2].max(MIN_SECONDS_PER_LETTER)
}
