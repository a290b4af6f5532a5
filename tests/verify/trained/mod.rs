//! Measures word times and `verify` with trained weights: Piper speaks, and Whisper listens.
//!
//! These variables change what is measured:
//!
//! - `DESCANT_RECOGNISER` names another recogniser.
//! - `DESCANT_SENTENCES` names a file of other English sentences, one to a line.
//! - `DESCANT_SEED` gives the speech and its damage another seed.

mod damage;
mod narrator;

use descant_session::listening::Verdict;
use plugin_api::random::Stream;

use self::damage::Damage;
use self::narrator::{Narrator, Speech};
use crate::support::*;
use crate::trained::may_download;

const VOICES: [&str; 2] = ["en_US-ljspeech-medium", "en_US-john-medium"];
/// A long text is spoken in runs of about so many sentences.
const SENTENCES_PER_PASSAGE: usize = 4;

fn sentences() -> Vec<String> {
    let paths = match std::env::var_os("DESCANT_SENTENCES") {
        Some(path) => vec![path.into()],
        None => vec![
            Kit("verify").path("sentences.txt"),
            repository().join("scripts/intelligibility.txt"),
            repository().join("scripts/intelligibility-held-out.txt"),
        ],
    };
    let mut sentences = Vec::new();
    for path in paths {
        let text = std::fs::read_to_string(path).unwrap();
        sentences.extend(text.lines().map(String::from));
    }
    sentences
}

fn seed() -> i64 {
    std::env::var("DESCANT_SEED").map_or(0, |seed| seed.parse().unwrap())
}

/// Each voice, with its share of the sentences.
fn narrators() -> impl Iterator<Item = (Narrator, Vec<String>)> {
    VOICES.into_iter().enumerate().map(|(index, voice)| {
        let share = sentences().into_iter().skip(index).step_by(VOICES.len());
        (Narrator::load(voice, seed()), share.collect())
    })
}

fn percent(count: usize, total: usize) -> f64 {
    100.0 * count as f64 / total as f64
}

#[test]
fn nine_words_in_ten_start_within_100_ms_of_pipers_own_times() {
    if !may_download() {
        return;
    }
    let mut errors = Vec::new();
    let mut sentences_used = 0;
    for (narrator, sentences) in narrators() {
        for sentence in &sentences {
            let (speech, words) = narrator.speak(sentence, true);
            // Where a number or an abbreviation becomes several words, the truth cannot be matched.
            if words.len() != speech.word_starts.len() {
                continue;
            }
            sentences_used += 1;
            for (word, &start) in words.iter().zip(&speech.word_starts) {
                let truth = start as f64 / f64::from(speech.rate);
                errors.push(1000.0 * (word.start.as_secs_f64() - truth).abs());
            }
        }
    }
    errors.sort_by(f64::total_cmp);
    let close = percent(
        errors.partition_point(|&error| error <= 100.0),
        errors.len(),
    );
    println!(
        "{close:.1}% of {} words in {sentences_used} sentences start within 100 ms; the median error is {:.0} ms",
        errors.len(),
        errors[errors.len() / 2]
    );
    assert!(2 * sentences_used > sentences().len());
    assert!(close >= 90.0);
}

/// How many segments of one kind were judged, and how many of those were to be made again.
#[derive(Clone, Copy, Default)]
struct Count {
    judged: usize,
    remade: usize,
}

impl Count {
    fn add(&mut self, verdict: &Verdict) {
        self.judged += 1;
        self.remade += usize::from(verdict.fault.is_some());
    }

    /// Prints the count, and returns the percentage that was to be made again.
    fn report(self, what: &str) -> f64 {
        let share = percent(self.remade, self.judged);
        println!(
            "{what}: {} of {} are made again ({share:.1}%)",
            self.remade, self.judged
        );
        share
    }
}

#[test]
fn verify_catches_damaged_segments_and_keeps_good_ones() {
    if !may_download() {
        return;
    }
    let mut good = Count::default();
    let mut damaged = Count::default();
    let mut by_kind = [Count::default(); Damage::ALL.len()];
    for (narrator, sentences) in narrators() {
        let mut segments: Vec<_> = sentences
            .iter()
            .map(|text| narrator.speak(text, false).0)
            .collect();
        let passages: Vec<_> = segments
            .chunks(SENTENCES_PER_PASSAGE)
            .map(Speech::joined)
            .collect();
        segments.extend(passages);

        for speech in &segments {
            let verdict = narrator.check(&speech.text, &speech.samples);
            good.add(&verdict);
            if let Some(fault) = verdict.fault {
                println!(
                    "good, judged {}: {:?}, heard {:?}",
                    fault.name(),
                    speech.text,
                    verdict.heard
                );
            }

            let kind = damaged.judged % Damage::ALL.len();
            let damage = Damage::ALL[kind];
            let random = Stream::seeded(seed(), &speech.text);
            let verdict = narrator.check(&speech.text, &damage.apply(speech, &narrator, random));
            damaged.add(&verdict);
            by_kind[kind].add(&verdict);
            if verdict.fault.is_none() {
                println!(
                    "{damage:?}, missed: {:?}, heard {:?}",
                    speech.text, verdict.heard
                );
            }
        }
    }
    for (damage, count) in Damage::ALL.iter().zip(by_kind) {
        count.report(&format!("{damage:?}"));
    }
    let caught = damaged.report("all damaged");
    let remade = good.report("good");
    assert!(caught >= 95.0 && remade <= 3.0);
}
