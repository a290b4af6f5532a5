//! Brings English contractions, abbreviations and British spellings to one form each.

use super::numbers::is_number_word;
use super::word::Word;

/// Words that are written short, each with what is said for it.
#[rustfmt::skip]
const SHORT_FORMS: [(&str, &str); 43] = [
    ("&", "and"), ("+", "plus"), ("=", "equals"), ("@", "at"), ("%", "percent"), ("°", "degrees"),
    ("§", "section"), ("mr", "mister"), ("mrs", "missus"), ("ms", "miss"), ("dr", "doctor"),
    ("st", "saint"), ("prof", "professor"), ("jr", "junior"), ("sr", "senior"),
    ("capt", "captain"), ("lt", "lieutenant"), ("sgt", "sergeant"), ("mt", "mount"),
    ("ave", "avenue"), ("rd", "road"), ("blvd", "boulevard"), ("dept", "department"),
    ("inc", "incorporated"), ("ltd", "limited"), ("vs", "versus"), ("etc", "et cetera"),
    ("approx", "approximately"), ("ft", "feet"), ("mph", "miles per hour"), ("km", "kilometers"),
    ("kg", "kilograms"), ("ok", "okay"), ("won't", "will not"), ("can't", "can not"),
    ("shan't", "shall not"), ("let's", "let us"), ("gonna", "going to"), ("wanna", "want to"),
    ("gotta", "got to"), ("till", "until"), ("til", "until"), ("cannot", "can not"),
];
/// Abbreviations that are written as several letters with points.
const SHORT_PHRASES: [([&str; 2], [&str; 2]); 2] = [
    (["e", "g"], ["for", "example"]),
    (["i", "e"], ["that", "is"]),
];
#[rustfmt::skip]
const CONTRACTIONS: [(&str, &str); 6] = [
    ("n't", "not"), ("'re", "are"), ("'ve", "have"), ("'ll", "will"), ("'d", "would"), ("'m", "am"),
];
/// After these words `'s` is a verb. After any other it is taken to be a possessive.
const WORDS_BEFORE_IS: [&str; 10] = [
    "it", "he", "she", "that", "there", "here", "what", "who", "where", "how",
];
/// Parts of words that have another spelling, each with the spelling that is compared. Both texts
/// are changed alike, so it does no harm that the result is often no English.
#[rustfmt::skip]
const OTHER_SPELLINGS: [(&str, &str); 28] = [
    ("our", "or"), ("z", "s"), ("ll", "l"), ("tred", "tered"), ("tre", "ter"), ("bre", "ber"),
    ("ogue", "og"), ("ence", "ense"), ("ae", "e"), ("oe", "e"), ("mme", "m"), ("dgement", "dgment"),
    ("grey", "gray"), ("tyre", "tire"), ("cheque", "check"), ("plough", "plow"), ("mould", "mold"),
    ("aluminium", "aluminum"), ("jewelery", "jewelry"), ("storey", "story"), ("sceptic", "skeptic"),
    ("pyjama", "pajama"), ("kerb", "curb"), ("draught", "draft"), ("practise", "practice"),
    ("moustache", "mustache"), ("ageing", "aging"), ("towards", "toward"),
];
/// Words that share an abbreviation with a word of [`SHORT_FORMS`].
const SHARED_ABBREVIATIONS: [(&str, &str); 2] = [("street", "saint"), ("drive", "doctor")];
/// Respelling a shorter word would confuse words such as `our` and `or`.
const MIN_RESPELLED_LETTERS: usize = 4;

/// The words that are said for one written word, which is in lower case.
pub fn words_for(lower: &str) -> Vec<Word> {
    if let Some((_, long)) = SHORT_FORMS.iter().find(|(short, _)| *short == lower) {
        return long.split(' ').map(word).collect();
    }
    for (ending, verb) in CONTRACTIONS {
        if let Some(stem) = lower.strip_suffix(ending).filter(|stem| !stem.is_empty()) {
            return vec![word(stem), word(verb)];
        }
    }
    match lower.strip_suffix("'s") {
        Some(stem) if WORDS_BEFORE_IS.contains(&stem) => vec![word(stem), word("is")],
        _ => vec![word(lower)],
    }
}

/// Spells out `e.g.` and `i.e.`.
pub fn expand_phrases(mut words: Vec<Word>) -> Vec<Word> {
    for start in 0..words.len().saturating_sub(1) {
        for (short, long) in SHORT_PHRASES {
            if words[start].spelling == short[0] && words[start + 1].spelling == short[1] {
                words[start..start + 2].clone_from_slice(&long.map(word));
            }
        }
    }
    words
}

fn word(lower: &str) -> Word {
    let mut word = Word::new(&lower.replace('\'', ""), true);
    if let Some((_, other)) = SHARED_ABBREVIATIONS.iter().find(|(own, _)| *own == lower) {
        word.spelling = (*other).into();
    } else if lower.len() >= MIN_RESPELLED_LETTERS && !is_number_word(lower) {
        for (british, american) in OTHER_SPELLINGS {
            if word.spelling.contains(british) {
                word.spelling = word.spelling.replace(british, american);
            }
        }
    }
    word
}
