//! Gives good speech the faults that speech models make.

use std::ops::{Range, RangeInclusive};

use plugin_api::random::Stream;

use super::narrator::{Narrator, Speech};

const PHRASE_WORDS: RangeInclusive<usize> = 2..=5;
const BABBLE_SYLLABLES: RangeInclusive<usize> = 4..=10;
const SYLLABLES: [&str; 12] = [
    "bah", "doo", "gee", "kah", "loo", "mah", "nee", "poh", "rah", "shoo", "tay", "voh",
];
const BABBLE_MILLISECONDS: RangeInclusive<usize> = 1000..=3000;
const GAP_MILLISECONDS: RangeInclusive<usize> = 3000..=6000;

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    DroppedPhrase,
    RepeatedPhrase,
    /// Nonsense syllables, or speech that is played backwards.
    BabbleAtTheEnd,
    /// A phrase is muted, or the speech stalls between two words, or there is no sound at all.
    Silence,
}

impl Damage {
    pub const ALL: [Self; 4] = [
        Self::DroppedPhrase,
        Self::RepeatedPhrase,
        Self::BabbleAtTheEnd,
        Self::Silence,
    ];

    /// The samples of `speech` with this fault, at a place and of a size that `random` picks.
    pub fn apply(self, speech: &Speech, narrator: &Narrator, random: Stream) -> Vec<f32> {
        let mut dice = Dice { random, rolls: 0 };
        let samples = &speech.samples[..];
        let phrase = pick_phrase(speech, &mut dice);
        let before = &samples[..phrase.start];
        let after = &samples[phrase.end..];
        let samples_in = |milliseconds| milliseconds * speech.rate as usize / 1000;
        match self {
            Self::DroppedPhrase => [before, after].concat(),
            Self::RepeatedPhrase => [&samples[..phrase.end], &samples[phrase.start..]].concat(),
            Self::BabbleAtTheEnd if dice.roll(0..=1) == 0 => {
                [samples, &nonsense(narrator, &mut dice)].concat()
            }
            Self::BabbleAtTheEnd => {
                let length = samples_in(dice.roll(BABBLE_MILLISECONDS));
                let backwards = samples.iter().rev().cycle().take(length);
                samples.iter().chain(backwards).copied().collect()
            }
            Self::Silence => match dice.roll(0..=2) {
                0 => [before, &vec![0.0; phrase.len()], after].concat(),
                1 => {
                    let gap = vec![0.0; samples_in(dice.roll(GAP_MILLISECONDS))];
                    [before, &gap, &samples[phrase.start..]].concat()
                }
                _ => vec![0.0; samples.len()],
            },
        }
    }
}

/// Draws whole numbers from a seeded stream.
struct Dice {
    random: Stream,
    rolls: usize,
}

impl Dice {
    fn roll(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rolls += 1;
        let choices = range.end() + 1 - range.start();
        let offset = (self.random.uniform(self.rolls) * choices as f32) as usize;
        range.start() + offset.min(choices - 1)
    }
}

/// The samples of a few words in a row.
fn pick_phrase(speech: &Speech, dice: &mut Dice) -> Range<usize> {
    let starts = &speech.word_starts;
    let words = dice.roll(PHRASE_WORDS).min(starts.len());
    let first = dice.roll(0..=starts.len() - words);
    let end = starts
        .get(first + words)
        .copied()
        .unwrap_or(speech.samples.len());
    starts[first]..end
}

fn nonsense(narrator: &Narrator, dice: &mut Dice) -> Vec<f32> {
    let mut syllables = Vec::new();
    for _ in 0..dice.roll(BABBLE_SYLLABLES) {
        syllables.push(SYLLABLES[dice.roll(0..=SYLLABLES.len() - 1)]);
    }
    narrator.speak(&syllables.join(" "), false).0.samples
}
