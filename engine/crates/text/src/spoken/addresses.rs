//! Reads the parts of addresses: postal codes, abbreviated streets, and the start of a web address.

use super::context::{Before, is_at_sentence_start, is_capitalised, skip_inner_full_stop, spaced};
use super::language::Language;
use crate::lookahead::{Decided, Lookahead};
use crate::words::{FUNCTION_WORDS, is_listed};

const POSTAL_CUES: &str = "zip zipcode postcode postal plz postleitzahl";
const STATE_CODES: &str = "AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN \
    MS MO MT NE NV NH NJ NM NY NC ND OH OK OR PA PR RI SC SD TN TX UT VT VA WA WV WI WY";
/// The last word of each state's name.
const STATE_NAMES: &str = "Alabama Alaska Arizona Arkansas California Colorado Connecticut Delaware \
    Florida Georgia Hawaii Idaho Illinois Indiana Iowa Kansas Kentucky Louisiana Maine Maryland \
    Massachusetts Michigan Minnesota Mississippi Missouri Montana Nebraska Nevada Hampshire Jersey \
    Mexico York Carolina Dakota Ohio Oklahoma Oregon Pennsylvania Island Tennessee Texas Utah \
    Vermont Virginia Washington Wisconsin Wyoming";
/// The shapes of the halves of British and Canadian codes, where `A` is a letter and `9` a digit.
const OUTWARD_SHAPES: &str = "A9 A99 AA9 AA99 A9A AA9A";
const INWARD_SHAPES: &str = "9AA 9A9";
#[rustfmt::skip]
const STREETS: [(&str, &str); 12] = [
    ("Dr", "Drive"), ("St", "Street"), ("Ave", "Avenue"), ("Blvd", "Boulevard"), ("Rd", "Road"),
    ("Ln", "Lane"), ("Ct", "Court"), ("Pl", "Place"), ("Sq", "Square"), ("Hwy", "Highway"),
    ("Pkwy", "Parkway"), ("Cres", "Crescent"),
];
/// Capitalised words that lead to a doctor or a saint, and name no street.
const BEFORE_PEOPLE: &str = "dear hello hi hey thanks ask call see meet visit yes no sorry morning professor prof herr frau";
/// Capitalised words that follow a street, and are nobody's name.
const AFTER_STREETS: &str = "Apt Suite Unit North South East West N S E W NE NW SE SW";

/// Passes a postal code, and returns its characters one by one.
pub fn read_postal_code(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    if !before.last_char().is_whitespace() || before.is_sentence_start() {
        return Ok(None);
    }
    if ahead.is_at(|c| c.is_ascii_uppercase())? {
        return read_lettered_code(ahead);
    }
    if !ahead.is_at(|c| c.is_ascii_digit())? {
        return Ok(None);
    }
    let has_cue = before
        .last_words(4)
        .any(|word| is_listed(POSTAL_CUES, &word));
    let follows_state =
        is_listed(STATE_CODES, before.word()) || is_listed(STATE_NAMES, before.word());
    // In German, the code stands between the house's number and the town.
    let follows_house = before.language == Language::German
        && before
            .text
            .strip_suffix(", ")
            .is_some_and(|text| text.ends_with(char::is_numeric));
    if !has_cue && !follows_state && !follows_house {
        return Ok(None);
    }

    let code = ahead.take_while(|c| c.is_ascii_digit())?;
    let is_usual_length = code.len() == 5 || (has_cue && (4..=6).contains(&code.len()));
    if !is_usual_length || ahead.is_at(char::is_alphanumeric)? {
        return Ok(None);
    }
    let mut after = *ahead;
    if after.eat("-")? {
        let extension = after.take_while(|c| c.is_ascii_digit())?;
        if extension.len() == 4 {
            *ahead = after;
            return Ok(Some(format!("{}, {}", spaced(code), spaced(extension))));
        }
    }
    Ok(Some(spaced(code)))
}

/// Reads `SW1A 1AA` or `K1A 0B1`.
fn read_lettered_code(ahead: &mut Lookahead) -> Decided<Option<String>> {
    let Some(outward) = take_with_shape(ahead, OUTWARD_SHAPES)? else {
        return Ok(None);
    };
    if !ahead.eat(" ")? {
        return Ok(None);
    }
    let inward = take_with_shape(ahead, INWARD_SHAPES)?;
    // `M2 8GB` and `B12 9AM` have the right shape, and are rarely codes.
    let inward =
        inward.filter(|inward| !["KB", "MB", "GB", "TB", "PM", "AM"].contains(&&inward[1..]));
    Ok(inward.map(|inward| format!("{}, {}", spaced(outward), spaced(inward))))
}

fn take_with_shape<'a>(ahead: &mut Lookahead<'a>, shapes: &str) -> Decided<Option<&'a str>> {
    let word = ahead.take_while(|c| c.is_ascii_uppercase() || c.is_ascii_digit())?;
    let shape: String = word
        .chars()
        .map(|c| if c.is_ascii_digit() { '9' } else { 'A' })
        .collect();
    let is_match = is_listed(shapes, &shape) && !ahead.is_at(char::is_alphanumeric)?;
    Ok(is_match.then_some(word))
}

/// Passes the `Dr` of `Elm Dr.`, and returns the whole word.
pub fn read_street(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let name = before.word();
    let is_numbered = name.starts_with(char::is_numeric) && name.ends_with(char::is_alphabetic);
    if before.language != Language::English || !(is_capitalised(name) || is_numbered) {
        return Ok(None);
    }
    let lower = name.to_lowercase();
    if is_listed(FUNCTION_WORDS, &lower) || is_listed(BEFORE_PEOPLE, &lower) {
        return Ok(None);
    }
    for (short, long) in STREETS {
        if ahead.eat_word(short)? {
            let may_be_title = matches!(short, "Dr" | "St");
            if may_be_title && !is_located(before) && is_before_name(*ahead)? {
                return Ok(None);
            }
            skip_inner_full_stop(ahead)?;
            return Ok(Some(long.into()));
        }
    }
    Ok(None)
}

/// Whether a number that is no year, or a word such as "along", leads up to the street's name.
fn is_located(before: &Before) -> bool {
    let lead = before.without_word().word();
    let is_house_number = lead.starts_with(|c: char| c.is_ascii_digit()) && lead.len() != 4;
    is_house_number || is_listed("on onto along down", lead)
}

fn is_before_name(mut after: Lookahead) -> Decided<bool> {
    after.eat(".")?;
    after.take_spaces()?;
    Ok(after.is_at(char::is_uppercase)?
        && !is_at_sentence_start(after)?
        && after.eat_word_of(AFTER_STREETS)?.is_none())
}

/// Passes the `https://` of a web address, which nobody reads out.
pub fn read_web_scheme(_: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let is_scheme = ahead.eat("https://")? || ahead.eat("http://")?;
    Ok(is_scheme.then(String::new))
}
