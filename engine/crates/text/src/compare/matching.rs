//! Pairs the words of two texts at the least cost. A pair may have several words on one side, as a
//! compound and its parts do.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::word::Word;
use crate::chars::is_cjk;

/// So many equal words in a row are taken as right with no search.
const ANCHOR_WORDS: usize = 8;
/// The words at each end of such a row, which may still belong with their other neighbours.
const ANCHOR_MARGIN: usize = 3;
/// Stretches with more pairs of words than this and no anchor have nothing in common to look for.
const MAX_SEARCHED_PAIRS: usize = 40_000;
/// The numbers of expected and heard words that are tried for sounding alike.
#[rustfmt::skip]
const SOUND_GROUPS: [(usize, usize); 10] = [
    (1, 1), (1, 2), (2, 1), (2, 2), (1, 3), (3, 1), (2, 3), (3, 2), (1, 4), (4, 1),
];
/// The share of their sounds in which words may differ and still sound alike.
const ALIKE_DISTANCE: f32 = 0.34;
const ALIKE_DISTANCE_OF_NAMES: f32 = 0.6;
/// The most kana that one kanji is read as.
const MAX_KANA_PER_KANJI: usize = 3;

const WRONG_COST: f32 = 1.0;
/// What each word costs in a pair that is right only by sound or by guess.
const DOUBTFUL_COST: f32 = 0.1;

/// What makes two words the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Leniency {
    Spelling,
    Sound,
}

/// Some expected words, and what was heard for them. A wrong pair has at most one on each side.
#[derive(Clone, Debug)]
pub struct Pair {
    pub expected: Range<usize>,
    pub heard: Range<usize>,
    pub is_wrong: bool,
}

/// One way to pair the next words of both texts.
#[derive(Clone, Copy)]
struct Step {
    expected: usize,
    heard: usize,
    cost: f32,
    is_wrong: bool,
}

impl Step {
    fn right(expected: usize, heard: usize, cost: f32) -> Self {
        Self {
            expected,
            heard,
            cost,
            is_wrong: false,
        }
    }

    fn wrong(expected: usize, heard: usize) -> Self {
        Self {
            is_wrong: true,
            ..Self::right(expected, heard, WRONG_COST)
        }
    }

    fn doubtful(expected: usize, heard: usize) -> Self {
        Self::right(expected, heard, DOUBTFUL_COST * (expected + heard) as f32)
    }
}

/// Pairs all the words, in order. The search takes time by the product of the lengths, so a long
/// text is first divided where a plain diff finds many equal words.
pub fn match_words(expected: &[Word], heard: &[Word], leniency: Leniency) -> Vec<Pair> {
    let spellings = |words: &[Word]| -> Vec<String> {
        words.iter().map(|word| word.spelling.clone()).collect()
    };
    let mut steps = Vec::new();
    let mut expected_start = 0;
    let mut heard_start = 0;
    for operation in capture_diff_slices(Algorithm::Myers, &spellings(expected), &spellings(heard))
    {
        let (tag, in_expected, in_heard) = operation.as_tag_tuple();
        if tag != DiffTag::Equal || in_expected.len() < ANCHOR_WORDS {
            continue;
        }
        steps.extend(cheapest_steps(
            &expected[expected_start..in_expected.start + ANCHOR_MARGIN],
            &heard[heard_start..in_heard.start + ANCHOR_MARGIN],
            leniency,
        ));
        let anchored = in_expected.len() - 2 * ANCHOR_MARGIN;
        steps.extend(vec![Step::right(1, 1, 0.0); anchored]);
        expected_start = in_expected.end - ANCHOR_MARGIN;
        heard_start = in_heard.end - ANCHOR_MARGIN;
    }
    steps.extend(cheapest_steps(
        &expected[expected_start..],
        &heard[heard_start..],
        leniency,
    ));
    to_pairs(&steps)
}

fn to_pairs(steps: &[Step]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut expected = 0;
    let mut heard = 0;
    for step in steps {
        pairs.push(Pair {
            expected: expected..expected + step.expected,
            heard: heard..heard + step.heard,
            is_wrong: step.is_wrong,
        });
        expected += step.expected;
        heard += step.heard;
    }
    pairs
}

/// Edit distance over words, worked out from the ends of the texts to their starts.
fn cheapest_steps(expected: &[Word], heard: &[Word], leniency: Leniency) -> Vec<Step> {
    if expected.len() * heard.len() > MAX_SEARCHED_PAIRS {
        let wrong = |index| {
            Step::wrong(
                usize::from(index < expected.len()),
                usize::from(index < heard.len()),
            )
        };
        return (0..expected.len().max(heard.len())).map(wrong).collect();
    }
    // For each pair of positions: the least cost of all that follows, and the step that gives it.
    let mut best = vec![vec![(0.0, None); heard.len() + 1]; expected.len() + 1];
    for row in (0..=expected.len()).rev() {
        for column in (0..=heard.len()).rev() {
            for step in possible_steps(&expected[row..], &heard[column..], leniency) {
                let total = step.cost + best[row + step.expected][column + step.heard].0;
                let (least, chosen) = best[row][column];
                if chosen.is_none() || total < least {
                    best[row][column] = (total, Some(step));
                }
            }
        }
    }

    let mut steps = Vec::new();
    let mut row = 0;
    let mut column = 0;
    while let (_, Some(step)) = best[row][column] {
        steps.push(step);
        row += step.expected;
        column += step.heard;
    }
    steps
}

/// The ways to pair the words that the two texts start with.
fn possible_steps(expected: &[Word], heard: &[Word], leniency: Leniency) -> Vec<Step> {
    let unpaired = |word: &Word, expected, heard| {
        if word.is_optional {
            Step::right(expected, heard, 0.0)
        } else {
            Step::wrong(expected, heard)
        }
    };
    let mut steps = Vec::new();
    if !expected.is_empty() && !heard.is_empty() {
        steps.extend(same_spelling(expected, heard));
        for count in 1..=words_it_may_be(&expected[0], heard, leniency) {
            steps.push(Step::doubtful(1, count));
        }
        for count in 1..=words_it_may_be(&heard[0], expected, leniency) {
            steps.push(Step::doubtful(count, 1));
        }
        if leniency == Leniency::Sound {
            let alike = |(left, right)| same_sound(expected.get(..left)?, heard.get(..right)?);
            steps.extend(SOUND_GROUPS.into_iter().filter_map(alike));
        }
        steps.push(Step::wrong(1, 1));
    }
    steps.extend(expected.first().map(|word| unpaired(word, 1, 0)));
    steps.extend(heard.first().map(|word| unpaired(word, 0, 1)));
    steps
}

/// The fewest words of both texts that have the same letters, wherever their spaces are.
fn same_spelling(expected: &[Word], heard: &[Word]) -> Option<Step> {
    let mut step = Step::right(1, 1, 0.0);
    let mut left = expected[0].spelling.as_str();
    let mut right = heard[0].spelling.as_str();
    while left != right {
        if let Some(rest) = left.strip_prefix(right) {
            left = rest;
            right = &heard.get(step.heard)?.spelling;
            step.heard += 1;
        } else {
            right = right.strip_prefix(left)?;
            left = &expected.get(step.expected)?.spelling;
            step.expected += 1;
        }
    }
    Some(step)
}

/// How many of the first of `others` could be a reading of `word` that its spelling does not show.
fn words_it_may_be(word: &Word, others: &[Word], leniency: Leniency) -> usize {
    let is_kana = |word: &&Word| word.spelling.starts_with(|c| ('ぁ'..='ヿ').contains(&c));
    if leniency == Leniency::Sound && word.spelling.starts_with(is_cjk) && !is_kana(&word) {
        return others
            .iter()
            .take(MAX_KANA_PER_KANJI)
            .take_while(is_kana)
            .count();
    }
    let candidates = others.iter().take(word.stands_for);
    candidates.take_while(|other| !other.is_number()).count()
}

fn same_sound(expected: &[Word], heard: &[Word]) -> Option<Step> {
    // A word that is right by itself must not hide a missing neighbour.
    let is_equal = |left: &Word, right: &Word| left.spelling == right.spelling;
    if is_equal(expected.first()?, heard.first()?) || is_equal(expected.last()?, heard.last()?) {
        return None;
    }
    let left = joined_sound(expected);
    let right = joined_sound(heard);
    let length = left.len().max(right.len()).max(1) as f32;
    let limit = if expected.iter().all(|word| word.is_name) {
        ALIKE_DISTANCE_OF_NAMES
    } else {
        ALIKE_DISTANCE
    };
    if left.len().abs_diff(right.len()) as f32 > limit * length {
        return None;
    }
    let distance = strsim::generic_levenshtein(&left, &right) as f32 / length;
    let mut step = Step::doubtful(expected.len(), heard.len());
    step.cost += distance * expected.len().max(heard.len()) as f32;
    (distance <= limit).then_some(step)
}

fn joined_sound(words: &[Word]) -> Vec<u8> {
    let mut sound: Vec<u8> = words.iter().flat_map(|word| word.sound.bytes()).collect();
    sound.dedup();
    sound
}
