//! Fuzzes everything that reads a text in chunks, where the result must not depend on the chunks.
//!
//! The input's first byte picks the granularity and the format, its second byte picks the size of
//! the chunks, and the other bytes are the text.
#![no_main]

use std::sync::LazyLock;

use descant_text::{
    Granularity, Lexicon, Piece, Preparer, PreparerSettings, Respeller, Segmenter, TextFormat,
    unwrap_lines,
};

const MAX_CHUNK_CHARS: u8 = 16;
const HYPHENS: [char; 3] = ['-', '‐', '\u{ad}'];

static LEXICON: LazyLock<Lexicon> = LazyLock::new(|| {
    let entries = [
        ("SQL", "sequel"),
        ("new", "knew"),
        ("new york", "the city"),
        ("e.g.", "say"),
        ("é", "ay"),
        ("天气", "tq"),
    ];
    Lexicon::new(entries.map(|(key, value)| (key.into(), value.into()))).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [granularity_byte, size_byte, bytes @ ..] = input else {
        return;
    };
    let granularity = pick_granularity(*granularity_byte);
    let chunk_chars = usize::from(size_byte % MAX_CHUNK_CHARS) + 1;
    let text = String::from_utf8_lossy(bytes);
    let chars: Vec<char> = text.chars().collect();
    let chunks: Vec<String> = chars.chunks(chunk_chars).map(String::from_iter).collect();
    let whole = [text.to_string()];

    let segments = segment(granularity, &whole);
    assert_eq!(segment(granularity, &chunks), segments);
    assert_keeps_words(&text, &segments.join(" "));
    assert_keeps_words(&text, &unwrap_lines(&text));

    let (_, format) =
        TextFormat::NAMES[usize::from(granularity_byte / 4) % TextFormat::NAMES.len()];
    let settings = PreparerSettings {
        format,
        expands_written_forms: true,
        lexicon: LEXICON.clone(),
        ..PreparerSettings::default()
    };
    assert_eq!(prepare(&settings, &chunks), prepare(&settings, &whole));
    assert_eq!(respell(&settings, &chunks), respell(&settings, &whole));
});

fn pick_granularity(byte: u8) -> Granularity {
    match byte % 4 {
        0 => Granularity::Whole,
        1 => Granularity::Passage(usize::from(byte)),
        2 => Granularity::Sentence,
        _ => Granularity::Clause,
    }
}

fn segment(granularity: Granularity, chunks: &[String]) -> Vec<String> {
    let mut segmenter = Segmenter::new(granularity);
    let mut segments = Vec::new();
    for chunk in chunks {
        segments.extend(segmenter.push(chunk));
    }
    segments.extend(segmenter.finish());
    segments
}

fn respell(settings: &PreparerSettings, chunks: &[String]) -> String {
    let mut respeller = Respeller::new(settings);
    let mut respelled = String::new();
    for chunk in chunks {
        respelled += &respeller.push(chunk);
    }
    respelled + &respeller.finish()
}

/// Reads the markup in a text, and joins neighbouring pieces of text. `None` if it is refused.
fn prepare(settings: &PreparerSettings, chunks: &[String]) -> Option<Vec<Piece>> {
    let mut preparer = Preparer::new(settings.clone());
    let mut pieces = Vec::new();
    for chunk in chunks {
        pieces.extend(preparer.push(chunk));
    }
    pieces.extend(preparer.finish());
    if preparer.take_fault().is_some() {
        return None;
    }

    let mut joined = Vec::new();
    for piece in pieces {
        match (joined.last_mut(), piece) {
            (Some(Piece::Text(text)), Piece::Text(more)) => *text += &more,
            (_, piece) => joined.push(piece),
        }
    }
    Some(joined)
}

/// Asserts that every letter stays, in order, and that no two words become one.
fn assert_keeps_words(before: &str, after: &str) {
    // A speaker's tag, such as `[S1]`, may be repeated or dropped.
    let has_speaker_tags = before.contains("[S");
    let must_stay = |c: &char| {
        let may_be_in_tag = has_speaker_tags && (*c == 'S' || c.is_ascii_digit());
        c.is_alphanumeric() && !may_be_in_tag
    };
    let letters_before: String = before.chars().filter(must_stay).collect();
    let letters_after: String = after.chars().filter(must_stay).collect();
    assert_eq!(letters_after, letters_before);

    // A word that a line's end hyphenates becomes whole.
    if !has_speaker_tags && !before.contains(HYPHENS) {
        assert!(
            count_words(after) >= count_words(before),
            "{before:?} became {after:?}"
        );
    }
}

fn count_words(text: &str) -> usize {
    text.split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .count()
}
