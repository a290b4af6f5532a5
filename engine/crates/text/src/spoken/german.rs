//! Reads German ordinals and abbreviations, whose full stops espeak-ng takes for ends of sentences.

use super::context::{Before, skip_inner_full_stop};
use super::language::Language;
use crate::lookahead::{Decided, Lookahead};
use crate::words::is_listed;

#[rustfmt::skip]
const SMALL: [&str; 20] = [
    "null", "ein", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn", "elf",
    "zwölf", "dreizehn", "vierzehn", "fünfzehn", "sechzehn", "siebzehn", "achtzehn", "neunzehn",
];
#[rustfmt::skip]
const TENS: [&str; 8] = [
    "zwanzig", "dreißig", "vierzig", "fünfzig", "sechzig", "siebzig", "achtzig", "neunzig",
];
const POSSESSIVES: &str = "ein kein mein dein sein ihr unser euer";
const BEFORE_WEAK_ENDING: &str = "am im vom zum zur beim dem den des bis seit ab";
/// After one of these, `der` is dative or genitive.
const PREPOSITIONS: &str = "in an auf aus bei mit nach seit von vor zu ab während";
/// Abbreviations within a sentence. A space in one may be left out.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, &str); 22] = [
    ("bzgl.", "bezüglich"), ("bzw.", "beziehungsweise"), ("bspw.", "beispielsweise"),
    ("ca.", "circa"), ("d. h.", "das heißt"), ("evtl.", "eventuell"), ("ggf.", "gegebenenfalls"),
    ("inkl.", "inklusive"), ("exkl.", "exklusive"), ("zzgl.", "zuzüglich"), ("abzgl.", "abzüglich"),
    ("u. a.", "unter anderem"), ("v. a.", "vor allem"), ("z. B.", "zum Beispiel"),
    ("z. T.", "zum Teil"), ("u. U.", "unter Umständen"), ("i. d. R.", "in der Regel"),
    ("vgl.", "vergleiche"), ("insb.", "insbesondere"), ("ggü.", "gegenüber"),
    ("mind.", "mindestens"), ("Nr.", "Nummer"),
];
/// Abbreviations whose full stop may also end the sentence.
#[rustfmt::skip]
const FINAL_ABBREVIATIONS: [(&str, &str); 5] = [
    ("usw", "und so weiter"), ("MwSt", "Mehrwertsteuer"), ("Str", "Straße"), ("Mio", "Millionen"),
    ("Mrd", "Milliarden"),
];

/// An ordinal below 1000 without its ending, such as `viert`.
pub fn ordinal_stem(number: u64) -> String {
    let small = |number: u64| SMALL[number as usize];
    match number {
        1 => "erst".into(),
        3 => "dritt".into(),
        7 => "siebt".into(),
        8 => "acht".into(),
        0..20 => format!("{}t", small(number)),
        20..100 => {
            let tens = TENS[number as usize / 10 - 2];
            match number % 10 {
                0 => format!("{tens}st"),
                ones => format!("{}und{tens}st", small(ones)),
            }
        }
        _ => match number % 100 {
            0 => format!("{}hundertst", small(number / 100)),
            rest => format!("{}hundert{}", small(number / 100), ordinal_stem(rest)),
        },
    }
}

/// Passes the `4.` of `ihr 4. Anlauf`, and returns it with the ending that its determiner calls for.
pub fn read_ordinal(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    if before.language != Language::German || !ahead.is_at(|c| c.is_ascii_digit())? {
        return Ok(None);
    }
    let Some(ending) = ordinal_ending(before) else {
        return Ok(None);
    };
    let digits = ahead.take_while(|c| c.is_ascii_digit())?;
    if digits.len() > 3 || !ahead.eat(".")? {
        return Ok(None);
    }
    let mut after = *ahead;
    if after.take_spaces()?.is_empty() || !after.is_at(char::is_alphabetic)? {
        return Ok(None);
    }
    Ok(digits
        .parse()
        .ok()
        .map(|number| ordinal_stem(number) + ending))
}

/// The noun's gender is not known, so `ihr` and its like get the masculine ending.
fn ordinal_ending(before: &Before) -> Option<&'static str> {
    let word = before.word().to_lowercase();
    let lead = before.without_word().word().to_lowercase();
    let is_possessive_with = |ending| {
        word.strip_suffix(ending)
            .is_some_and(|stem| is_listed(POSSESSIVES, stem) || is_listed("eur jed", stem))
    };
    if is_listed(POSSESSIVES, &word) {
        Some("er")
    } else if is_listed(BEFORE_WEAK_ENDING, &word)
        || (word == "der" && is_listed(PREPOSITIONS, &lead))
        || ["em", "en", "er", "es"].into_iter().any(is_possessive_with)
    {
        Some("en")
    } else if is_listed("der die das ins ans aufs fürs", &word) || is_possessive_with("e") {
        Some("e")
    } else {
        None
    }
}

/// Passes `1½`, and returns it as one word. espeak-ng would say "eins ein halb".
pub fn read_mixed_number(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let is_within_number = ".,".contains(before.last_char());
    if before.language != Language::German || is_within_number {
        return Ok(None);
    }
    let Ok(whole) = ahead.take_while(|c| c.is_ascii_digit())?.parse::<usize>() else {
        return Ok(None);
    };
    ahead.eat(" ")?;
    let fraction = match ahead.take()? {
        Some('½') => "einhalb",
        Some('¼') => "einviertel",
        Some('¾') => "dreiviertel",
        _ => return Ok(None),
    };
    Ok(Some(match SMALL.get(whole) {
        Some(word) => format!("{word}{fraction}"),
        None => format!("{whole} {fraction}"),
    }))
}

/// Passes an abbreviation, and returns its words.
pub fn read_abbreviation(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    if before.language != Language::German || before.last_char() == '.' {
        return Ok(None);
    }
    for (short, long) in ABBREVIATIONS {
        if eat_with_optional_spaces(ahead, short)? {
            let space = if ahead.is_at(char::is_alphanumeric)? {
                " "
            } else {
                ""
            };
            return Ok(Some(format!("{long}{space}")));
        }
    }
    for (short, long) in FINAL_ABBREVIATIONS {
        if ahead.eat_word(short)? {
            skip_inner_full_stop(ahead)?;
            return Ok(Some(long.into()));
        }
    }
    Ok(None)
}

fn eat_with_optional_spaces(ahead: &mut Lookahead, abbreviation: &str) -> Decided<bool> {
    let mut after = *ahead;
    for (index, part) in abbreviation.split(' ').enumerate() {
        if index > 0 {
            after.take_spaces()?;
        }
        // A sentence may start with the abbreviation, which then has a capital.
        let is_found = match part.len() {
            0..=2 if index > 0 => after.eat(part)?,
            _ => after.eat_in_any_case(part)?,
        };
        if !is_found {
            return Ok(false);
        }
    }
    *ahead = after;
    Ok(true)
}
