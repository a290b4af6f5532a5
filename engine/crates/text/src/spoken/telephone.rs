//! Reads telephone numbers digit by digit, in the groups in which they are written.

use super::context::{Before, spaced};
use crate::lookahead::{Decided, Lookahead};
use crate::words::is_listed;

/// Words that show a nearby number to be a telephone's.
const CUES: &str = "call dial phone telephone tel fax mobile cell hotline telefon telefonnummer \
    rufnummer handy téléphone teléfono";
const EMERGENCY_NUMBERS: &str = "911 999 112 111 110 988 311 411";
const MIN_DIGITS: usize = 7;
const MAX_DIGITS: usize = 15;
/// So many digits with no separator, after the word "number", are no amount.
const MIN_CODE_DIGITS: usize = 10;
/// A date such as `01.02.2024` has fewer digits.
const MIN_DIGITS_AFTER_ZERO: usize = 9;

/// Groups of digits, and what is written around them.
#[derive(Default)]
struct Number<'a> {
    has_plus: bool,
    has_brackets: bool,
    groups: Vec<&'a str>,
    separators: String,
}

/// Passes a telephone number, and returns its digits with a comma after each group.
pub fn read(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let last = before.last_char();
    let is_within_number = last.is_alphanumeric() || "$€£¥.,-/".contains(last);
    if is_within_number || !ahead.is_at(|c| c.is_ascii_digit() || c == '+' || c == '(')? {
        return Ok(None);
    }
    let has_cue = before.last_words(4).any(|word| is_listed(CUES, &word));
    let Some(number) = take_number(ahead, has_cue)? else {
        return Ok(None);
    };
    let is_long_code = matches!(number.groups[..], [only] if only.len() >= MIN_CODE_DIGITS)
        && before.last_words(3).any(|word| word == "number");
    if !number.is_telephone(has_cue || is_long_code) {
        return Ok(None);
    }
    let groups: Vec<String> = number.groups.into_iter().map(spaced).collect();
    let plus = if number.has_plus { "+ " } else { "" };
    Ok(Some(format!("{plus}{}", groups.join(", "))))
}

fn take_number<'a>(ahead: &mut Lookahead<'a>, has_cue: bool) -> Decided<Option<Number<'a>>> {
    let mut number = Number {
        has_plus: ahead.eat("+")?,
        ..Number::default()
    };
    let mut next = *ahead;
    let mut separator = None;
    loop {
        let is_bracketed = next.eat("(")?;
        let group = next.take_while(|c| c.is_ascii_digit())?;
        if group.is_empty() || (is_bracketed && !next.eat(")")?) {
            break;
        }
        number.has_brackets |= is_bracketed;
        number.groups.push(group);
        number.separators.extend(separator);
        *ahead = next;

        // A space joins two groups only in a number that has already shown what it is.
        let is_evident =
            has_cue || number.has_plus || number.has_brackets || number.groups[0].starts_with('0');
        let takes_space = (is_evident || group.len() == 3) && !number.is_complete();
        separator = next
            .peek()?
            .filter(|&c| "-‐‑–./".contains(c) || (takes_space && c.is_whitespace()));
        match separator {
            Some(_) => next.take()?,
            None if is_bracketed => None,
            None => break,
        };
    }
    let is_whole =
        !number.groups.is_empty() && !ahead.is_at(|c| c.is_alphanumeric() || c == '%')?;
    Ok(is_whole.then_some(number))
}

impl Number<'_> {
    fn lengths(&self) -> Vec<usize> {
        self.groups.iter().map(|group| group.len()).collect()
    }

    /// Whether the groups are those of a whole North American number.
    fn is_complete(&self) -> bool {
        matches!(self.lengths()[..], [3, 3, 4] | [1, 3, 3, 4])
    }

    fn is_telephone(&self, has_cue: bool) -> bool {
        let lengths = self.lengths();
        let digits: usize = lengths.iter().sum();
        if has_cue && matches!(self.groups[..], [only] if is_listed(EMERGENCY_NUMBERS, only)) {
            return true;
        }
        let is_date = matches!(lengths[..], [4, 2, 2, ..] | [1 | 2, 1 | 2, 4, ..])
            && !self.has_plus
            && !self.separators.starts_with(' ');
        let is_decimal = self.separators == ".";
        if is_date || is_decimal || !(MIN_DIGITS..=MAX_DIGITS).contains(&digits) {
            return false;
        }
        // `+1 000 000` and `1.000.000` are amounts.
        let is_amount = lengths.len() > 1 && self.groups[1..].iter().all(|&group| group == "000");
        let is_year_range = lengths == [4, 4]
            && self
                .groups
                .iter()
                .all(|group| group.starts_with(['1', '2']));
        let has_area_code = self.has_brackets && lengths.len() > 1 && lengths[0] != 4;
        let has_trunk_zero = self.groups[0].starts_with('0') && digits >= MIN_DIGITS_AFTER_ZERO;
        // In `250-1000`, the round second number shows a range.
        let is_local =
            lengths == [3, 4] && self.separators == "-" && !self.groups[1].ends_with("00");
        let is_evident = self.has_plus || has_area_code || has_trunk_zero || self.is_complete();
        !is_amount && !is_year_range && (is_evident || is_local || has_cue)
    }
}
