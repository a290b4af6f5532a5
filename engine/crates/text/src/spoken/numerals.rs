//! Reads Roman numerals in headings, after words such as "Chapter", and after names.

use english_numbers::{cardinal, ordinal};

use super::context::{Before, is_at_sentence_start, is_capitalised, skip_inner_full_stop};
use super::german;
use super::language::Language;
use crate::lookahead::{Decided, Lookahead};
use crate::roman::{is_roman_digit, roman_value};
use crate::words::{FUNCTION_WORDS, is_listed};

/// Words after which a numeral counts something, in lower case and in the singular.
const ENGLISH_COUNTED: &str = "chapter part book volume act scene canto section article appendix \
    title psalm sonnet stave letter lesson unit episode season phase stage type class grade level \
    tier table figure plate schedule annex division mark bowl vol chap";
const FOREIGN_COUNTED: &str = "kapitel teil buch band akt szene abschnitt artikel chapitre partie \
    livre tome acte scène capítulo parte libro tomo acto siglo capitolo atto hoofdstuk deel глава \
    часть том книга";
/// After these, a single `V` or `X` is more often a letter than a number.
const ALSO_LETTERED: &str = "letter type class grade level unit table figure mark bowl";
const KINGS: &str = "henry edward george william richard charles james john louis philip francis \
    frederick peter ivan nicholas alexander napoleon leopold ferdinand alfonso felipe carlos \
    gustav carl christian frederik harald olav otto joseph david robert pius leo paul benedict \
    gregory clement innocent urban boniface sixtus julius constantine justinian ramesses ramses \
    thutmose amenhotep ptolemy darius xerxes cyrus mehmed selim murad abdullah wilhelm friedrich \
    ludwig heinrich karl konrad maximilian franz johannes benedikt philipp georg rudolf henri";
const QUEENS: &str =
    "elizabeth mary catherine isabella margrethe cleopatra elisabeth katharina maria";
const TITLES: &str = "king queen pope emperor empress tsar czar pharaoh sultan prince duke könig \
    königin kaiser papst zar";
/// Words that follow a ruler's "I" far more often than the pronoun, at the start of a clause.
const AFTER_RULERS: &str = "was had is has ruled reigned died became succeeded founded";
/// Numerals that are also words or abbreviations, and so need a name or a heading beside them.
const AMBIGUOUS: &str = "IV VI XI XX XXX XL LI LV LX LIV LIX";
/// Larger numerals, such as `CV`, `DC` and `MIX`, are mostly not numbers.
const MAX_USUAL_VALUE: u64 = 89;
const MAX_CHAPTER_VALUE: u64 = 399;
/// No word or abbreviation of this many letters is also a numeral.
const MIN_UNMISTAKABLE_LETTERS: usize = 5;
const MAX_TITLE_BYTES: usize = 48;
/// The last of a line of namesakes, as in "John Smith III".
const MAX_GENERATION: u64 = 4;

struct Numeral<'a> {
    letters: &'a str,
    value: u64,
    after: Lookahead<'a>,
}

/// Passes a Roman numeral that stands for a number, and returns the number.
pub fn read(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let Some(numeral) = take_numeral(before, ahead)? else {
        return Ok(None);
    };
    let is_ordinal = is_ruler(before, &numeral)? || is_generation(before, &numeral);
    let is_cardinal = !is_ordinal
        && (is_counted(before, &numeral)?
            || numbers_line(before, &numeral)?
            || is_plain(before, &numeral));
    if !(is_ordinal || is_cardinal) || is_part_of_word(numeral.after)? {
        return Ok(None);
    }

    let value = numeral.value;
    let word = before.word().to_lowercase();
    let is_english = before.language == Language::English && !is_listed(FOREIGN_COUNTED, &word);
    Ok(Some(match before.language {
        Language::English if is_ordinal => format!("the {}", ordinal(&cardinal(value))),
        Language::German if is_ordinal => {
            skip_inner_full_stop(ahead)?;
            let article = if is_listed(QUEENS, &word) {
                "die"
            } else {
                "der"
            };
            format!("{article} {}e", german::ordinal_stem(value))
        }
        _ if is_english && value <= MAX_CHAPTER_VALUE => cardinal(value),
        _ => value.to_string(),
    }))
}

fn take_numeral<'a>(before: &Before, ahead: &mut Lookahead<'a>) -> Decided<Option<Numeral<'a>>> {
    let is_small_digit = |c: char| "ivx".contains(c);
    let is_apart = before.last_char().is_whitespace() || "(“\"—–".contains(before.last_char());
    // A sentence that starts with "I" must not wait here, since its start ends the one before it.
    let may_be_pronoun = before.is_sentence_start() && !before.is_line_start();
    if !is_apart || (may_be_pronoun && counted_word(before).is_none()) {
        return Ok(None);
    }
    let letters = if ahead.is_at(is_small_digit)? && counted_word(before).is_some() {
        ahead.take_while(is_small_digit)?
    } else {
        ahead.take_while(is_roman_digit)?
    };
    let is_small_letter = letters.len() == 1 && !is_capitalised(letters);
    if letters.is_empty() || is_small_letter || ahead.is_at(char::is_alphanumeric)? {
        return Ok(None);
    }
    let value = roman_value(&letters.to_ascii_uppercase());
    Ok(value.map(|value| Numeral {
        letters,
        value,
        after: *ahead,
    }))
}

/// Whether the letters go on, as in `I'm`, `X-ray`, `I/O` and `V.I.P.`.
fn is_part_of_word(mut after: Lookahead) -> Decided<bool> {
    match after.take()? {
        Some('\'' | '’') => Ok(after.is_at(char::is_alphabetic)? && !after.eat_word("s")?),
        Some('-' | '.' | '/' | '&') => after.is_at(char::is_alphabetic),
        Some('+' | '#') => Ok(true),
        _ => Ok(false),
    }
}

/// The word such as "Chapter" that leads up to this place, in lower case and in the singular.
fn counted_word(before: &Before) -> Option<String> {
    let text = before.text.trim_end();
    if ["Vol.", "vol.", "Chap.", "chap."]
        .iter()
        .any(|short| text.ends_with(short))
    {
        return Some("volume".into());
    }
    let word = before.word().to_lowercase();
    if word == "war" && before.without_word().word().eq_ignore_ascii_case("world") {
        return Some("chapter".into());
    }
    let singular = word.strip_suffix('s').unwrap_or(&word);
    (is_listed(ENGLISH_COUNTED, singular) || is_listed(FOREIGN_COUNTED, &word))
        .then(|| singular.into())
}

fn is_counted(before: &Before, numeral: &Numeral) -> Decided<bool> {
    let Some(word) = counted_word(before) else {
        return Ok(false);
    };
    let is_name = is_capitalised(before.word()) || before.word().is_empty();
    match numeral.letters {
        // In "the book I read" and "The Part I Hate", the letter is the pronoun.
        "I" => {
            let determiner = before.without_word().word().to_lowercase();
            let has_determiner =
                is_listed("the a an this that my one first last every", &determiner);
            let mut after = numeral.after;
            let ends_phrase = !after.eat(" ")? || after.eat_word_of("of")?.is_some();
            Ok(!has_determiner && (is_name || (word == "chapter" && ends_phrase)))
        }
        "V" | "X" => Ok(!is_listed(ALSO_LETTERED, &word) && (is_name || word == "chapter")),
        "L" | "C" => Ok(word == "chapter"),
        _ => Ok(numeral.value <= MAX_CHAPTER_VALUE),
    }
}

/// Whether the numeral numbers a heading or an item, as in `IV. The Return`.
fn numbers_line(before: &Before, numeral: &Numeral) -> Decided<bool> {
    if !before.is_line_start() || numeral.value > MAX_USUAL_VALUE {
        return Ok(false);
    }
    let is_evident = numeral.letters.len() > 1 && !is_listed("XX XXX XL", numeral.letters);
    if !before.is_in_heading && !is_evident {
        return Ok(before.text.is_empty() && is_before_title(numeral.after)?);
    }
    let mut after = numeral.after;
    after.take_spaces()?;
    Ok(after.is_at_line_end()? || after.is_at(|c| ".:)—–-".contains(c))?)
}

/// Whether a full stop and a title follow, as in `V. The Return`. After an initial, as in
/// `V. S. Naipaul wrote it.`, the line has more punctuation.
fn is_before_title(mut after: Lookahead) -> Decided<bool> {
    if !after.eat(". ")? || !after.is_at(char::is_uppercase)? {
        return Ok(false);
    }
    let title = after.take_while(|c| !".,;!?\n".contains(c))?;
    Ok(after.is_at_line_end()? && title.len() <= MAX_TITLE_BYTES)
}

/// Whether the numeral can be nothing else, or ends a name such as "Rocky IV".
fn is_plain(before: &Before, numeral: &Numeral) -> bool {
    if numeral.letters.len() >= MIN_UNMISTAKABLE_LETTERS {
        return true;
    }
    if numeral.letters.len() == 1 || numeral.value > MAX_USUAL_VALUE {
        return false;
    }
    if !is_listed(AMBIGUOUS, numeral.letters) {
        return true;
    }
    let word = before.word();
    let is_name = is_capitalised(word)
        && word.contains(char::is_lowercase)
        && !is_listed(FUNCTION_WORDS, &word.to_lowercase())
        && (before.is_in_heading || !before.without_word().is_sentence_start());
    is_name && is_listed("IV VI XI XX", numeral.letters)
}

fn is_ruler(before: &Before, numeral: &Numeral) -> Decided<bool> {
    if !is_capitalised(before.word()) || numeral.value >= 40 {
        return Ok(false);
    }
    let name = before.word().to_lowercase();
    let before_name = before.without_word();
    let lead = before_name.word().to_lowercase();
    let has_title = is_listed(TITLES, &lead) && is_capitalised(before_name.word());
    if !has_title && !is_listed(KINGS, &name) && !is_listed(QUEENS, &name) {
        return Ok(false);
    }
    if numeral.letters.len() > 1 {
        return Ok(true);
    }

    let mut after = numeral.after;
    if after.eat(". ")? {
        // In "John V. Smith", the letter is an initial.
        let is_initial = after.is_at(char::is_uppercase)? && !is_at_sentence_start(after)?;
        return Ok(has_title || !is_initial);
    }
    if numeral.letters != "I" || !after.eat(" ")? {
        return Ok(true);
    }
    // In "I told Mary I was late", the letter is the pronoun.
    let starts_clause = before_name.is_sentence_start()
        || is_listed("of under by when after before and that", &lead)
        || before_name.text.ends_with(", ");
    let is_object = is_listed(
        "told tell asked ask",
        &before_name.without_word().word().to_lowercase(),
    );
    Ok((has_title && !is_object)
        || after.eat_word_of("of and")?.is_some()
        || (starts_clause && after.eat_word_of(AFTER_RULERS)?.is_some()))
}

/// Whether the numeral follows a first name and a family name.
fn is_generation(before: &Before, numeral: &Numeral) -> bool {
    let before_surname = before.without_word();
    let first_name = before_surname.word();
    let has_initial = before_surname
        .text
        .trim_end()
        .strip_suffix('.')
        .is_some_and(|text| {
            let mut end = text.chars().rev();
            end.next().is_some_and(char::is_uppercase) && end.next() == Some(' ')
        });
    (2..=MAX_GENERATION).contains(&numeral.value)
        && is_capitalised(before.word())
        && counted_word(before).is_none()
        && (has_initial || is_listed(KINGS, &first_name.to_lowercase()))
}
