//! The last resort: a word's sounds and stress from its spelling alone.

use std::sync::LazyLock;

use regex::Regex;

use super::phone::{Phone, Stress, phones};

/// What comes before, the letters, what comes after, and their sounds. The first rule that fits is
/// used. In the contexts, which are regular expressions, `V` is a vowel and `C` a consonant.
#[rustfmt::skip]
const RULES: &[(&str, &str, &str, &str)] = &[
    ("", "augh", "", "AO"), ("", "air", "", "EH R"), ("", "ai", "", "EY"), ("", "ay", "", "EY"),
    ("", "au", "", "AO"), ("", "aw", "C|$", "AO"), ("", "aa", "", "AA"), ("", "ae", "", "IY"),
    ("", "are", "$", "EH R"), ("", "arr", "", "EH R"), ("w", "ar", "", "AO R"),
    ("V.*C", "ar", "d?$", "ER"), ("", "ar", "C|$", "AA R"), ("", "ar", "i[aou]|y", "EH R"),
    ("^C*", "all", "$", "AO L"), ("V.*C", "age", "$", "IH JH"), ("", "able", "$", "AH B AH L"),
    ("", "a", "C(e[dr]?|ing|or)$|Ci[aou]", "EY"), ("", "ah", "C|$", "AA"), ("", "a", "$", "AH"),
    ("", "a", "C+[aio]$", "AA"), ("", "a", "", "AE"), ("m", "b", "$", ""), ("", "b", "", "B"),
    ("s", "ch", "", "K"), ("", "ch", "[rln]", "K"), ("", "ch", "", "CH"), ("", "ck", "", "K"),
    ("V.*", "ci", "[aou]", "SH"), ("", "cc", "[eiy]", "K S"), ("s", "c", "[eiy]", ""),
    ("", "c", "[eiy]", "S"), ("", "c", "", "K"), ("", "dg", "[ei]", "JH"), ("", "d", "", "D"),
    ("", "eau", "", "OW"), ("", "eigh", "", "EY"), ("", "ee", "", "IY"),
    ("V.*C", "ea", "n?$", "IY AH"), ("", "ea", "", "IY"), ("", "ei", "", "AY"),
    ("V.*", "ey", "$", "IY"), ("", "ey", "", "EY"), ("", "eu", "", "UW"), ("", "ew", "", "UW"),
    ("V.*[td]", "ed", "$", "IH D"), ("V.*([pkfsx]|[cs]h)", "ed", "$", "T"),
    ("V.*C", "ed", "$", "D"), ("", "ere", "$", "IH R"), ("", "err", "", "EH R"),
    ("", "er", "C|$", "ER"), ("V.*", "e", "$", ""), ("VC", "e", "(ly|ment|ness|less|ful)$", ""),
    ("", "e", "$|V|Ce$|Ci[aou]", "IY"), ("", "e", "", "EH"), ("", "f", "", "F"),
    ("^", "gh", "", "G"), ("V", "gh", "t|$", ""), ("^", "gn", "", "N"), ("", "gue", "$", "G"),
    ("", "gu", "[ei]", "G"), ("", "gg", "", "G"), ("", "g", "[eiy]", "JH"), ("", "g", "", "G"),
    ("^|V", "h", "V", "HH"), ("", "h", "", ""), ("", "igh", "", "AY"), ("", "ique", "$", "IY K"),
    ("", "ier", "$", "IY ER"), ("", "ie", "", "IY"), ("", "ire", "$", "AY ER"),
    ("", "ir", "[^aeiouyr]|$", "ER"), ("V.*C", "ive", "$", "IH V"), ("V.*C", "ine", "$", "IY N"),
    ("", "i", "C(e[dr]?|ing)$|[nl]d$", "AY"), ("^C*", "i", "V", "AY"),
    ("", "i", "V|$|C[aio]$", "IY"), ("", "i", "", "IH"), ("", "j", "", "JH"), ("^", "kn", "", "N"),
    ("", "k", "", "K"), ("C", "le", "d?$", "AH L"), ("", "ll", "", "L"), ("", "l", "", "L"),
    ("^", "mc", "", "M AH K"), ("", "m", "", "M"), ("", "ng", "[ey]", "N JH"),
    ("", "ng", "[aoulr]", "NG G"), ("", "ng", "", "NG"), ("", "n", "[kqx]", "NG"),
    ("", "n", "", "N"), ("", "ough", "t", "AO"), ("", "ough", "", "OW"), ("", "oo", "k", "UH"),
    ("", "oo", "", "UW"), ("", "oa", "", "OW"), ("", "oe", "$", "OW"), ("", "oi", "", "OY"),
    ("", "oy", "", "OY"), ("V.*", "ous", "", "AH S"), ("", "our", "", "AO R"),
    ("", "ou", "$", "UW"), ("", "ou", "", "AW"), ("", "ow", "$", "OW"), ("", "ow", "", "AW"),
    ("V.*C", "or", "$", "ER"), ("", "o", "r", "AO"), ("", "o", "log[iy]|graph[ey]|meter", "AA"),
    ("", "o", "$|V|CV|l[dt]|h", "OW"), ("", "o", "", "AA"), ("", "ph", "", "F"),
    ("^", "p", "[snt]", ""), ("", "p", "", "P"), ("", "que", "$", "K"), ("", "qu", "", "K W"),
    ("", "q", "", "K"), ("", "r", "", "R"), ("^", "sch", "C", "SH"), ("", "sh", "", "SH"),
    ("", "ssi", "[ao]", "SH"), ("V", "si", "[ao]", "ZH"), ("C", "si", "on", "SH"),
    ("", "ss", "", "S"), ("", "sm", "$", "Z AH M"), ("V", "s", "e", "Z"), ("", "s", "", "S"),
    ("", "tch", "", "CH"), ("", "th", "", "TH"), ("V.*", "ti", "[ao]", "SH"),
    ("", "ture", "$", "CH ER"), ("", "tz", "", "T S"), ("", "t", "", "T"), ("", "ur", "C|$", "ER"),
    ("", "u", "r", "UH"), ("", "ue", "$", "UW"), ("", "ui", "", "UW"),
    ("^|[bcfghmpv]", "u", "CV", "Y UW"), ("", "u", "CV|V|$", "UW"), ("", "u", "", "AH"),
    ("", "v", "", "V"), ("^", "wr", "", "R"), ("", "w", "", "W"), ("^", "x", "", "Z"),
    ("", "x", "", "K S"), ("^|V", "y", "V", "Y"), ("^C+|if", "y", "$", "AY"),
    ("", "y", "$|V", "IY"), ("", "y", "CV", "AY"), ("", "y", "", "IH"), ("", "zh", "", "ZH"),
    ("", "z", "", "Z"),
];

/// Endings that place the stress, counted in syllables from the end.
const STRESS_ENDINGS: [(&str, usize); 3] = [
    ("(ee|eer|ese|ette|esque|ique|oon)$", 1),
    ("(i[ao]n?|ium|ious|ial|eous|ity|ical|ology)$", 3),
    ("(ic|[oi]sis|itis|escent|escence|C[aio])$", 2),
];

/// Compiles a pattern in which `V` is a vowel and `C` a consonant.
fn expression(pattern: &str) -> Regex {
    Regex::new(&pattern.replace('V', "[aeiouy]").replace('C', "[^aeiouy]"))
        .expect("the rules are valid")
}

/// An entry of [`RULES`], with its contexts compiled.
struct Rule {
    before: Regex,
    letters: &'static str,
    after: Regex,
    arpabet: &'static str,
}

impl Rule {
    /// Whether the rule applies at the byte `at` of `word`.
    fn matches(&self, word: &str, at: usize) -> bool {
        let (before, rest) = word.split_at(at);
        let Some(after) = rest.strip_prefix(self.letters) else {
            return false;
        };
        self.before.is_match(before) && self.after.is_match(after)
    }
}

static COMPILED_RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let mut rules = Vec::new();
    for &(before, letters, after, arpabet) in RULES {
        rules.push(Rule {
            before: expression(&format!("({before})$")),
            letters,
            after: expression(&format!("^({after})")),
            arpabet,
        });
    }
    rules
});
static ENDINGS: LazyLock<[(Regex, usize); 3]> =
    LazyLock::new(|| STRESS_ENDINGS.map(|(ending, place)| (expression(ending), place)));
/// In "-tion" and its like, the two vowels are one syllable.
static MERGED_ENDING: LazyLock<Regex> = LazyLock::new(|| expression("[cst]i([ao]n?|ous|al)$"));

/// Guesses the phones of a word that has only the letters a to z.
pub fn pronounce(word: &str) -> Vec<Phone> {
    let mut sounds = Vec::new();
    let mut at = 0;
    while at < word.len() {
        match COMPILED_RULES.iter().find(|rule| rule.matches(word, at)) {
            Some(rule) => {
                sounds.extend(phones(rule.arpabet));
                at += rule.letters.len();
            }
            None => at += 1,
        }
    }
    sounds.dedup_by(|next, last| next == last && !next.is_vowel());
    place_stress(word, &mut sounds);
    sounds
}

/// Stresses the syllable that the word's ending asks for, or else the third from the end. Short
/// vowels with no stress become schwas.
fn place_stress(word: &str, sounds: &mut [Phone]) {
    let mut vowels: Vec<_> = sounds.iter_mut().filter(|phone| phone.is_vowel()).collect();
    let ending = ENDINGS.iter().find(|(ending, _)| ending.is_match(word));
    let from_end = if MERGED_ENDING.is_match(word) {
        2
    } else {
        ending.map_or(3, |(_, place)| *place)
    };
    let primary = vowels.len().saturating_sub(from_end);
    for (index, vowel) in vowels.iter_mut().enumerate() {
        if index == primary {
            vowel.stress = Stress::Primary;
        } else if index + 2 == primary {
            vowel.stress = Stress::Secondary;
        } else if matches!(vowel.name, "AE" | "AA" | "EH") {
            vowel.name = "AH";
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invented_words_follow_english_spelling() {
        for (word, expected) in [
            ("blick", "B L IH1 K"),
            ("snape", "S N EY1 P"),
            ("phlight", "F L AY1 T"),
            ("knurble", "N ER1 B AH L"),
            ("quibbet", "K W IH1 B AH T"),
            ("glimpation", "G L IH M P EY1 SH AH N"),
            ("zantastic", "Z AH N T AE1 S T IH K"),
            ("mintology", "M IH N T AA1 L OW JH IY"),
        ] {
            assert_eq!(pronounce(word), phones(expected), "{word}");
        }
    }

    #[test]
    fn every_letter_has_a_rule_and_every_rule_has_real_sounds() {
        for letter in ('a'..='z').map(String::from) {
            assert!(
                RULES
                    .iter()
                    .any(|rule| (rule.0, rule.1, rule.2) == ("", &letter, "")),
                "{letter}"
            );
        }
        assert!(
            RULES
                .iter()
                .flat_map(|rule| phones(rule.3))
                .all(|phone| !phone.ipa().is_empty())
        );
    }
}
