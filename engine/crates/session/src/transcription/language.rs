//! Matches the language that a client names with one of a recogniser's codes.

use plugin_api::{Error, Result};

use crate::languages::{closeness, language_name};

/// Codes whose languages go by names or codes that ISO 639-1 does not give them. The first name of
/// each is the usual one in English.
const OTHER_NAMES: [(&str, &[&str]); 13] = [
    ("ca", &["Catalan", "Valencian"]),
    ("es", &["Spanish", "Castilian"]),
    ("haw", &["Hawaiian"]),
    ("he", &["Hebrew", "iw"]),
    ("ht", &["Haitian Creole"]),
    ("jw", &["Javanese", "jv"]),
    ("my", &["Burmese", "Myanmar"]),
    ("nl", &["Dutch", "Flemish"]),
    ("nn", &["Nynorsk"]),
    ("pa", &["Punjabi"]),
    ("ps", &["Pashto"]),
    ("ro", &["Romanian", "Moldovan"]),
    ("tl", &["Tagalog", "Filipino", "fil"]),
];

/// The one of the `offered` codes that `asked` names. `None` if the choice is left to the model.
pub fn offered_code(asked: Option<&str>, offered: &[String]) -> Result<Option<String>> {
    let asked = asked.unwrap_or_default().trim();
    if asked.is_empty() || asked.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    let without_region = asked.split(['-', '_']).next().unwrap_or_default();
    let is_asked =
        |name: &str| name.eq_ignore_ascii_case(asked) || name.eq_ignore_ascii_case(without_region);
    let has_asked_name = |code: &&String| {
        other_names(code).iter().any(|name| is_asked(name)) || closeness(asked, code) > 0
    };
    let by_code = offered.iter().find(|code| is_asked(code));
    match by_code.or_else(|| offered.iter().find(has_asked_name)) {
        Some(code) => Ok(Some(code.clone())),
        None => Err(Error::not_one_of("language", asked, offered)),
    }
}

/// The English name of the language with this code, or else the code.
pub fn english_name(code: &str) -> &str {
    let usual = other_names(code).first().copied();
    usual.or_else(|| language_name(code)).unwrap_or(code)
}

fn other_names(code: &str) -> &'static [&'static str] {
    let entry = OTHER_NAMES.iter().find(|(known, _)| *known == code);
    entry.map_or(&[], |(_, names)| names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_is_found_by_any_of_its_names_and_codes() {
        let offered = ["en", "zh", "no", "nn", "jw", "haw", "yue", "tl"].map(String::from);
        let found = |asked| offered_code(Some(asked), &offered);
        for (asked, code) in [
            ("EN", "en"),
            (" English ", "en"),
            ("en_GB", "en"),
            ("eng", "en"),
            ("Mandarin", "zh"),
            ("zh-Hant-TW", "zh"),
            ("nb-NO", "no"),
            ("nn", "nn"),
            ("jv-ID", "jw"),
            ("hawaiian", "haw"),
            ("Cantonese", "yue"),
            ("fil-PH", "tl"),
        ] {
            assert_eq!(found(asked), Ok(Some(code.into())), "{asked}");
        }
        assert_eq!(found("Auto"), Ok(None));
        assert!(found("fr").is_err() && found("Klingon").is_err() && found("-").is_err());
        for code in &offered {
            assert_eq!(found(english_name(code)), Ok(Some(code.clone())));
        }
    }
}
