//! The speakers of a dialogue, which tags such as `[S2]` mark.

use std::collections::BTreeMap;

use descant_text::speaker_tag;
use plugin_api::text::{Sentences, has_words};

use crate::voices::stock_sentence;

/// A sample of a word or two would be too short a clip to clone.
const MIN_SAMPLE_BYTES: usize = 60;

/// A few of each speaker's own words, by the speaker's index from 0. A line with no tag has no
/// speakers.
pub fn sample_words(line: &str) -> BTreeMap<usize, String> {
    let mut words_by_speaker = BTreeMap::<usize, String>::new();
    for (speaker, turn) in turns(line) {
        if !has_words(turn) {
            continue;
        }
        let words = words_by_speaker.entry(speaker).or_default();
        let mut splitter = Sentences::default();
        let mut sentences = splitter.push(turn);
        sentences.extend(splitter.finish());
        for sentence in sentences {
            append_if_short(words, &sentence);
        }
    }
    for words in words_by_speaker.values_mut() {
        let is_chinese = words.contains(|c| ('一'..='鿿').contains(&c));
        append_if_short(words, stock_sentence(is_chinese));
    }
    words_by_speaker
}

fn append_if_short(words: &mut String, sentence: &str) {
    if words.is_empty() {
        *words = sentence.into();
    } else if words.len() < MIN_SAMPLE_BYTES {
        *words = format!("{words} {sentence}");
    }
}

/// Each turn's speaker and text. Words before the first tag are the first speaker's.
fn turns(line: &str) -> Vec<(usize, &str)> {
    let mut turns = Vec::new();
    let mut speaker = 0;
    let mut start = 0;
    for (at, _) in line.match_indices('[') {
        let Some(tag) = speaker_tag(&line[at..]) else {
            continue;
        };
        turns.push((speaker, &line[start..at]));
        let number: usize = tag.trim_matches(['[', 'S', ']']).parse().unwrap_or(1);
        speaker = number.saturating_sub(1);
        start = at + tag.len();
    }
    if !turns.is_empty() {
        turns.push((speaker, &line[start..]));
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_speaker_gets_only_their_own_words() {
        let long = "The gulls follow the ferry out, and they stay with it all the way.";
        let words = sample_words(&format!(
            "Hello. [S3] Yes? [S1] {long} More. [S3] No [sighs]."
        ));
        let third = format!("Yes? No [sighs]. {}", stock_sentence(false));
        assert_eq!(
            Vec::from_iter(words),
            [(0, format!("Hello. {long}")), (2, third)]
        );
        assert!(sample_words("No tags [here].").is_empty());
    }
}
