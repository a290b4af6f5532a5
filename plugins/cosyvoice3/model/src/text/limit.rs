//! The hard limit on a piece, whose memory grows with its length. The publisher has none.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::Script;
use super::markup::Markup;
use super::split::SHORT;

/// In tokens, or for Chinese text in characters, of which a markup token is one.
pub(super) const MAX_PIECE: usize = 160;
/// Cuts aim lower, which leaves room to look for a good place.
const AIM: usize = MAX_PIECE * 3 / 4;
/// No token is longer than 128 bytes, so a longer text than this is over the limit without counting.
const MAX_PIECE_BYTES: usize = MAX_PIECE * 128;

const SENTENCE_ENDS: &str = "\n\u{2028}\u{2029}.?!;…。．｡？！；।॥؟۔؛։።፧။។៕།";
const CLAUSE_ENDS: &str = ",:—，、､：،፣၊";

pub(super) struct Limit<'a> {
    pub script: Script,
    pub markup: &'a Markup<'a>,
    pub count_tokens: &'a dyn Fn(&str) -> usize,
}

/// Places to cut, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// Before a combining mark or closing punctuation, say. Taken only in an endless run of those.
    Joined,
    Character,
    Word,
    Clause,
    Sentence,
}

impl Limit<'_> {
    pub(super) fn allows(&self, text: &str) -> bool {
        self.length(text) <= MAX_PIECE
    }

    /// Exact up to the limit. Far beyond it, tokens are estimated from how the text starts.
    pub(super) fn length(&self, text: &str) -> usize {
        match self.script {
            Script::Chinese => self.markup.atoms(text).count(),
            Script::Other if text.len() <= MAX_PIECE_BYTES => (self.count_tokens)(text),
            Script::Other => {
                let sample = &text[..text.floor_char_boundary(MAX_PIECE_BYTES)];
                ((self.count_tokens)(sample) * text.len() / sample.len()).max(MAX_PIECE + 1)
            }
        }
    }

    /// The text in roughly even parts within the limit, without the whitespace at the cuts.
    pub(super) fn cut<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let (length, atoms) = (self.length(text), self.markup.atoms(text).count());
        if length <= MAX_PIECE || atoms == 1 {
            return vec![text];
        }
        // This takes the tokens to be evenly spread, so each part is measured again.
        let [least, aim, most] =
            [SHORT, AIM, MAX_PIECE].map(|units| (units * atoms / length).max(1));
        let (mut parts, mut rest, mut atoms_left) = (Vec::new(), text, atoms);
        while atoms_left > most {
            let even = atoms_left / atoms_left.div_ceil(aim);
            let (taken, at) = self.best_cut(rest, least..=most.min(atoms_left - least), even);
            parts.extend(self.cut(rest[..at].trim()));
            (rest, atoms_left) = (&rest[at..], atoms_left - taken);
        }
        parts.extend(self.cut(rest.trim()));
        parts
    }

    /// The atoms and the bytes before the best place in `range`: of equally good ones, the nearest to `even`.
    fn best_cut(&self, text: &str, range: RangeInclusive<usize>, even: usize) -> (usize, usize) {
        let (mut at, mut reached) = (0, Place::Character);
        let places = self
            .markup
            .atoms(text)
            .take(range.end() + 1)
            .enumerate()
            .map(|(taken, atom)| {
                let (before, after) = text.split_at(at);
                at += atom.len();
                let (previous, next) = (
                    before.chars().next_back().unwrap_or(' '),
                    after.chars().next().unwrap_or(' '),
                );
                reached = reached.max(place_after(previous, next));
                let place = if is_joined(previous, next) {
                    Place::Joined
                } else {
                    std::mem::replace(&mut reached, Place::Character)
                };
                (place, taken, before.len())
            });
        let in_range = places.filter(|(_, taken, _)| range.contains(taken));
        let best = in_range.max_by_key(|&(place, taken, _)| (place, Reverse(taken.abs_diff(even))));
        best.map(|(_, taken, at)| (taken, at))
            .expect("the range is not empty and ends inside the text")
    }
}

fn place_after(previous: char, next: char) -> Place {
    match previous {
        '.' | ',' | ':' if next.is_ascii_digit() => Place::Character,
        _ if SENTENCE_ENDS.contains(previous) => Place::Sentence,
        _ if CLAUSE_ENDS.contains(previous) => Place::Clause,
        _ if previous.is_whitespace() || previous == '\u{200b}' => Place::Word,
        _ => Place::Character,
    }
}

/// Whether `next` belongs with what is before it, so that a cut waits until after it.
fn is_joined(previous: char, next: char) -> bool {
    let closes = matches!(
        next.general_category(),
        GeneralCategory::ClosePunctuation | GeneralCategory::FinalPunctuation
    ) || matches!(next, '"' | '\'')
        || SENTENCE_ENDS.contains(next)
        || CLAUSE_ENDS.contains(next);
    next.general_category_group() == GeneralCategoryGroup::Mark
        || [previous, next].contains(&'\u{200d}')
        || (closes && !previous.is_whitespace())
}
