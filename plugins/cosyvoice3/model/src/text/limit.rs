//! The hard limit on a piece, whose memory grows with its length. The publisher has none.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::Script;
use super::markup::Markup;
use super::split::SHORT;

/// The longest piece, in tokens. Chinese text is counted in characters, of which a markup token is
/// one.
pub(super) const MAX_PIECE: usize = 160;
/// Cuts aim lower, which leaves room to look for a good place.
const AIM: usize = MAX_PIECE * 3 / 4;
/// No token is longer than 128 bytes, so a longer text than this is over the limit without
/// counting.
const MAX_PIECE_BYTES: usize = MAX_PIECE * 128;

const SENTENCE_ENDS: &str = "\n\u{2028}\u{2029}.?!;…。．｡？！；।॥؟۔؛։።፧။។៕།";
const CLAUSE_ENDS: &str = ",:—，、､：،፣၊";
const ZERO_WIDTH_SPACE: char = '\u{200b}';
const ZERO_WIDTH_JOINER: char = '\u{200d}';

/// Measures a text, and cuts one that is longer than [`MAX_PIECE`].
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

/// A place to cut, as the length of the text before it.
struct Cut {
    atoms: usize,
    bytes: usize,
}

impl Limit<'_> {
    pub(super) fn allows(&self, text: &str) -> bool {
        self.length(text) <= MAX_PIECE
    }

    /// A text's length, which is exact up to the limit. Far beyond it, tokens are estimated from
    /// how the text starts.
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
        let length = self.length(text);
        let atoms = self.markup.atoms(text).count();
        if length <= MAX_PIECE || atoms == 1 {
            return vec![text];
        }
        // This takes the tokens to be evenly spread, so each part is measured again.
        let [least, aim, most] =
            [SHORT, AIM, MAX_PIECE].map(|units| (units * atoms / length).max(1));
        let mut parts = Vec::new();
        let mut rest = text;
        let mut atoms_left = atoms;
        while atoms_left > most {
            let even = atoms_left / atoms_left.div_ceil(aim);
            let cut = self.best_cut(rest, least..=most.min(atoms_left - least), even);
            parts.extend(self.cut(rest[..cut.bytes].trim()));
            rest = &rest[cut.bytes..];
            atoms_left -= cut.atoms;
        }
        parts.extend(self.cut(rest.trim()));
        parts
    }

    /// The best cut with a number of atoms in `range` before it. Of equally good cuts, it is the
    /// nearest to `even`.
    fn best_cut(&self, text: &str, range: RangeInclusive<usize>, even: usize) -> Cut {
        let mut candidates = Vec::new();
        let mut bytes = 0;
        // A good place that is followed by joined characters counts for the place after them.
        let mut pending = Place::Character;
        for (atoms, atom) in self.markup.atoms(text).take(range.end() + 1).enumerate() {
            let previous = text[..bytes].chars().next_back().unwrap_or(' ');
            let next = text[bytes..].chars().next().unwrap_or(' ');
            pending = pending.max(place_after(previous, next));
            let place = if is_joined(previous, next) {
                Place::Joined
            } else {
                std::mem::replace(&mut pending, Place::Character)
            };
            if range.contains(&atoms) {
                candidates.push((place, Cut { atoms, bytes }));
            }
            bytes += atom.len();
        }
        let (_, cut) = candidates
            .into_iter()
            .max_by_key(|(place, cut)| (*place, Reverse(cut.atoms.abs_diff(even))))
            .expect("the range is not empty and ends inside the text");
        cut
    }
}

fn place_after(previous: char, next: char) -> Place {
    match previous {
        '.' | ',' | ':' if next.is_ascii_digit() => Place::Character,
        _ if SENTENCE_ENDS.contains(previous) => Place::Sentence,
        _ if CLAUSE_ENDS.contains(previous) => Place::Clause,
        _ if previous.is_whitespace() || previous == ZERO_WIDTH_SPACE => Place::Word,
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
        || [previous, next].contains(&ZERO_WIDTH_JOINER)
        || (closes && !previous.is_whitespace())
}
