//! Times the words of a text that is known.

use plugin_api::transcription::{TranscriptSegment, Word};
use plugin_api::{Finish, Io, Result};

use crate::config::{FRAME_SAMPLES, seconds};
use crate::decoding::{BatchDecoder, Job, detect_language, probe};
use crate::loudness::is_audible;
use crate::network::Network;
use crate::recording::{Recording, cut};
use crate::settings::Settings;
use crate::timing::{WordTimer, split_words};
use crate::transcript::Transcript;
use crate::vocabulary::ENGLISH;

/// More letters than anybody can say in one window.
const MAX_LETTERS_PER_WINDOW: usize = 2_000;

/// Sends a segment for each window. Words that the recording is too short for get the time of its
/// end.
pub async fn align(
    io: &Io,
    network: &Network,
    settings: &Settings,
    text: &str,
    mut recording: Recording,
    mut transcript: Transcript,
) -> Result<Finish> {
    let all_words = io.blocking(|| split_words(text)).await;
    let mut words = &all_words[..];
    let mut language = settings.language.clone();
    let length = network.config.window_samples();
    while let Some(mut range) = recording.next_windows(io, 1, length).await?.pop() {
        let is_last = recording.ends_at(range.end);
        if !is_last {
            range.end = range.start + cut(recording.get(&range), None);
        }
        let samples = recording.get(&range);
        if !words.is_empty() && is_audible(samples) {
            network.reserve(io, 1).await;
            let window = network.encoder.encode(io, samples, true).await?;
            let language = match &language {
                Some(language) => language,
                None => {
                    let probes = probe(io, network, std::slice::from_ref(&window)).await?;
                    language.insert(detect_language(&probes).into())
                }
            };

            let mut count = words_that_fit(words);
            if !is_last {
                // Only recognising the window can tell how much of the text it holds.
                let decoder = BatchDecoder {
                    io,
                    network,
                    settings,
                    language,
                };
                let job = Job {
                    window: &window,
                    prompt: &[],
                    start: range.start,
                };
                let heard = recognise(&decoder, job).await?;
                count = io.blocking(|| words_heard(&words[..count], &heard)).await;
            }
            if count > 0 {
                let mut segments = [segment(&words[..count], range.start)];
                let timer = WordTimer {
                    io,
                    network,
                    window: &window,
                    samples,
                    start: range.start,
                    task: network.vocabulary.task_tokens(language, false, false),
                };
                timer.time_segments(&mut segments).await?;
                let [segment] = segments;
                transcript.add(io, language, segment).await;
                words = &words[count..];
            }
        }
        recording.drop_before(range.end);
        transcript.report_progress(io, range.end).await;
    }

    let language = language.as_deref().unwrap_or(ENGLISH);
    if !words.is_empty() {
        transcript
            .add(io, language, segment(words, recording.start()))
            .await;
    }
    Ok(transcript.finish(io, language, recording.start()).await)
}

async fn recognise(decoder: &BatchDecoder<'_>, job: Job<'_>) -> Result<String> {
    match decoder.decode(&[job]).await?.pop() {
        Some(decoded) if !decoded.is_non_speech() => {
            decoder.network.vocabulary.text(&decoded.tokens)
        }
        _ => Ok(String::new()),
    }
}

/// A segment whose words all have the time of the sample at `position`.
fn segment(words: &[&str], position: usize) -> TranscriptSegment {
    let time = seconds(position);
    let word = |text: &&str| Word {
        text: (*text).into(),
        start: time,
        end: time,
        probability: 1.0,
    };
    TranscriptSegment {
        start: time,
        end: time,
        text: words.concat(),
        seek: position / FRAME_SAMPLES,
        words: words.iter().map(word).collect(),
        ..TranscriptSegment::default()
    }
}

/// How many of the first words one window could hold. It is at least one.
fn words_that_fit(words: &[&str]) -> usize {
    let mut total = 0;
    for (index, word) in words.iter().enumerate() {
        total += word.chars().count();
        if total > MAX_LETTERS_PER_WINDOW {
            return index.max(1);
        }
    }
    words.len()
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    let letters = text.chars().filter(|letter| letter.is_alphanumeric());
    letters.flat_map(char::to_lowercase)
}

/// How many of the first words spell most nearly what was heard, by the edit distance of letters.
fn words_heard(words: &[&str], heard: &str) -> usize {
    let heard: Vec<_> = letters(heard).collect();
    // The distance from the letters so far to each prefix of `heard`.
    let mut distances: Vec<_> = (0..=heard.len()).collect();
    let mut best_count = 0;
    let mut best_distance = heard.len();
    for (index, word) in words.iter().enumerate() {
        for letter in letters(word).take(MAX_LETTERS_PER_WINDOW) {
            let mut diagonal = distances[0];
            distances[0] += 1;
            for (at, &other) in heard.iter().enumerate() {
                let substituted = diagonal + usize::from(letter != other);
                diagonal = distances[at + 1];
                distances[at + 1] = substituted.min(distances[at] + 1).min(diagonal + 1);
            }
        }
        if distances[heard.len()] < best_distance {
            best_distance = distances[heard.len()];
            best_count = index + 1;
        }
    }
    best_count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_takes_the_words_that_were_heard_in_it_despite_errors() {
        let words = split_words("Twelve boats left the harbour, and the keeper lit the lamp.");
        assert_eq!(words_heard(&words, " 12 boats left the harbor."), 5);
        assert_eq!(
            words_heard(&words, " Twelve boats left the harbor and the"),
            7
        );
        assert_eq!(words_heard(&words, ""), 0);
    }
}
