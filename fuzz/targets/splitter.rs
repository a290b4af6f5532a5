//! Fuzzes everything that reads a text in chunks, where the result must not depend on the chunks.
//!
//! The input's first byte picks the granularity, its second byte picks the size of the chunks, and
//! the other bytes are the text.
#![no_main]

use std::sync::LazyLock;

use descant_text::{Granularity, Lexicon, Markup, Piece, Rewriter, Segmenter, unwrap_lines};

const MAX_CHUNK_CHARS: u8 = 16;
const SOFT_HYPHEN: char = '\u{ad}';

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

    if let Some(pieces) = parse_markup(&whole) {
        assert_eq!(parse_markup(&chunks), Some(pieces));
    }

    assert_eq!(rewrite(&chunks), LEXICON.rewrite(&text));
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

fn rewrite(chunks: &[String]) -> String {
    let mut rewriter = Rewriter::new(LEXICON.clone());
    let mut rewritten = String::new();
    for chunk in chunks {
        rewritten += &rewriter.push(chunk);
    }
    rewritten + &rewriter.finish()
}

/// Parses the tags in a text, and joins neighbouring pieces of text. `None` if a tag is refused.
fn parse_markup(chunks: &[String]) -> Option<Vec<Piece>> {
    let mut markup = Markup::default();
    let mut pieces = Vec::new();
    for chunk in chunks {
        pieces.extend(markup.push(chunk).ok()?);
    }
    pieces.extend(markup.finish());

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

    if !has_speaker_tags && !before.contains(SOFT_HYPHEN) {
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
