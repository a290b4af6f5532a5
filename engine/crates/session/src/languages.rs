//! Knows languages by their names and codes, and checks that a model speaks the requested one.

use isolang::Language;
use plugin_api::{Error, Field, Offer, Result};

/// Tags and names that ISO 639-1 lacks or sets apart, each with the name that models use.
const OTHER_NAMES: [(&str, &str); 6] = [
    ("cmn", "Chinese"),
    ("mandarin", "Chinese"),
    ("yue", "Cantonese"),
    ("cantonese", "Cantonese"),
    ("farsi", "Persian"),
    ("nb", "Norwegian"),
];

/// The codes of ISO 639-3 that stand for an invented language, such as Klingon, or for no language.
const NOT_NATURAL: [&str; 22] = [
    "afh", "avk", "bzt", "dws", "igs", "jbo", "ldn", "lfn", "mis", "mul", "neu", "nov", "qya",
    "rmv", "sjn", "tlh", "tok", "tzl", "und", "zba", "zbl", "zxx",
];

const MAX_WORDS_IN_A_NAME: usize = 4;
const SUBTAG_SEPARATORS: [char; 2] = ['-', '_'];

/// The model's own spelling of the language that a request asks for, if that differs. A model that
/// lists names may know more languages than it lists, so a code becomes a name for it.
pub(crate) fn own_spelling<'a>(asked: &str, offer: &'a Offer) -> Option<&'a str> {
    let offered = &offer.languages;
    if offered.iter().any(|known| folded(known) == folded(asked)) {
        return None;
    }
    let name = language_name(asked)?;
    if let Some(own) = offered
        .iter()
        .find(|known| language_name(known) == Some(name))
    {
        return Some(own);
    }
    let lists_names = offered
        .iter()
        .any(|known| language_name(known) == Some(known));
    lists_names.then_some(name)
}

/// Refuses a language that the model does not speak. A plugin whose `schema` has the field
/// `language` sees to that itself.
pub(crate) fn check_language(asked: Option<&str>, offer: &Offer, schema: &[Field]) -> Result<()> {
    let offered = &offer.languages;
    let Some(asked) = asked else {
        return Ok(());
    };
    let is_match = |known: &String| folded(known) == folded(asked) || closeness(asked, known) > 0;
    if offered.is_empty() || offered.iter().any(is_match) {
        return Ok(());
    }
    if offer.takes_any_language && !is_real(asked) {
        let problem = format!("must be the name or the code of a language, not \"{asked:.60}\"");
        return Err(Error::invalid("language", problem));
    }
    if schema.iter().any(|field| field.name == "language") {
        return Ok(());
    }
    Err(Error::not_one_of("language", asked, offered))
}

/// The form in which names and codes are compared.
fn folded(language: &str) -> String {
    language.trim().to_lowercase()
}

/// Languages as codes, such as `en` or `en-US`. Those that have no code are left out.
pub(crate) fn language_codes(languages: &[String]) -> Vec<String> {
    languages
        .iter()
        .filter_map(|language| language_code(language))
        .collect()
}

/// A language as a code, such as `en` or `en-US`.
pub(crate) fn language_code(given: &str) -> Option<String> {
    let code = language(given)?.to_639_1()?;
    match given.split(SUBTAG_SEPARATORS).nth(1) {
        Some(region) if region.len() == 2 => Some(format!("{code}-{}", region.to_uppercase())),
        _ => Some(code.into()),
    }
}

/// How well two languages match: 2 for the same language and region, 1 for the same language, and
/// otherwise 0.
pub(crate) fn closeness(asked: &str, offered: &str) -> usize {
    if language_name(asked).is_none() || language_name(asked) != language_name(offered) {
        return 0;
    }
    if language_code(asked) == language_code(offered) {
        2
    } else {
        1
    }
}

/// Finds a language of ISO 639-1 by its English name, or by a code with or without a region.
fn language(given: &str) -> Option<Language> {
    let given = folded(given);
    let code = primary_subtag(&given);
    isolang::languages().find(|&language| {
        let Some(short_code) = language.to_639_1() else {
            return false;
        };
        short_code == code
            || language.to_639_3() == code
            || english_name(language).eq_ignore_ascii_case(&given)
    })
}

/// The `en` of `en-US`.
fn primary_subtag(tag: &str) -> &str {
    tag.split(SUBTAG_SEPARATORS).next().unwrap_or_default()
}

fn english_name(language: Language) -> &'static str {
    // The standard calls Greek "Modern Greek".
    language.to_name().trim_start_matches("Modern ")
}

/// The English name of a language that is given by its name or by a code.
pub(crate) fn language_name(given: &str) -> Option<&'static str> {
    let given = folded(given);
    for (tag, name) in OTHER_NAMES {
        if primary_subtag(&given) == tag {
            return Some(name);
        }
    }
    language(&given).map(english_name)
}

/// Whether `given` is any natural language of ISO 639-3, by its code, its English name or its own
/// name. A name may be qualified, as in "Brazilian Portuguese".
fn is_real(given: &str) -> bool {
    let given = folded(given);
    if language_name(&given).is_some() {
        return true;
    }
    // A word of three letters or fewer may be a code by chance, as "it" is.
    let words = given.split([' ', '(', ')', ',']);
    let mut long_words = words
        .filter(|word| word.len() > 3)
        .take(MAX_WORDS_IN_A_NAME);
    if long_words.any(|word| language_name(word).is_some()) {
        return true;
    }

    let code = primary_subtag(&given);
    let is_meant = |language: Language| {
        let autonym = language.to_autonym();
        language.to_639_3() == code
            || language.to_name().eq_ignore_ascii_case(&given)
            || autonym.is_some_and(|name| name.to_lowercase() == given)
    };
    isolang::languages()
        .filter(|language| !NOT_NATURAL.contains(&language.to_639_3()))
        .any(is_meant)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_is_known_by_its_code_with_any_region_or_by_its_name() {
        for given in ["ja", "ja-JP", " JA_jp", "jpn", "japanese"] {
            assert_eq!(language_name(given), Some("Japanese"), "{given}");
        }
        assert_eq!(
            ["zh-Hant-TW", "cmn", "el"].map(language_name),
            ["Chinese", "Chinese", "Greek"].map(Some)
        );
        assert_eq!(
            ["", "auto", "xx", "river_dialect", "-"].map(language_name),
            [None; 5]
        );
    }

    #[test]
    fn only_a_natural_language_is_real() {
        for given in [
            "Thai",
            "sw-KE",
            "fil",
            "Cebuano",
            "Cantonese",
            "Farsi",
            "Brazilian Portuguese",
            "Deutsch",
            "中文",
        ] {
            assert!(is_real(given), "{given}");
        }
        for given in [
            "Klingon",
            "tlh",
            "Quenya",
            "und",
            "Martian",
            "Englsh",
            "do it now",
        ] {
            assert!(!is_real(given), "{given}");
        }
    }
}
