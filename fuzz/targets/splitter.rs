//! All that reads a text in pieces. The first byte picks the granularity, and the second the size of the pieces.
#![no_main]

use std::sync::LazyLock;

use descant_text::Granularity::{Clause, Passage, Sentence, Whole};
use descant_text::{Granularity, Lexicon, Markup, Piece, Rewriter, Segmenter, unwrap_lines};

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
    let [choice, size, bytes @ ..] = input else {
        return;
    };
    let granularity =
        [Whole, Passage(usize::from(*choice)), Sentence, Clause][usize::from(choice % 4)];
    let text = String::from_utf8_lossy(bytes);
    let chars: Vec<_> = text.chars().collect();
    let pieces: Vec<_> = chars
        .chunks(usize::from(size % 16) + 1)
        .map(String::from_iter)
        .collect();
    let whole = [text.to_string()];

    let segments = cut(granularity, &whole);
    assert_eq!(cut(granularity, &pieces), segments);
    assert_keeps_words(&text, &segments.join(" "));
    assert_keeps_words(&text, &unwrap_lines(&text));

    if let Some(read) = marked_up(&whole) {
        assert_eq!(marked_up(&pieces), Some(read));
    }

    let mut rewriter = Rewriter::new(LEXICON.clone());
    let rewritten: String = pieces.iter().map(|piece| rewriter.push(piece)).collect();
    assert_eq!(rewritten + &rewriter.finish(), LEXICON.rewrite(&text));
});

fn cut(granularity: Granularity, pieces: &[String]) -> Vec<String> {
    let mut cutter = Segmenter::new(granularity);
    let segments: Vec<_> = pieces.iter().flat_map(|piece| cutter.push(piece)).collect();
    [segments, cutter.finish()].concat()
}

/// `None` if a tag is refused.
fn marked_up(pieces: &[String]) -> Option<Vec<Piece>> {
    let (mut markup, mut joined) = (Markup::default(), Vec::new());
    let read: Vec<_> = pieces
        .iter()
        .map(|piece| markup.push(piece).ok())
        .collect::<Option<_>>()?;
    for piece in read.into_iter().flatten().chain(markup.finish()) {
        match (joined.last_mut(), piece) {
            (Some(Piece::Text(text)), Piece::Text(more)) => *text += &more,
            (_, piece) => joined.push(piece),
        }
    }
    Some(joined)
}

/// Every letter stays, in order, and no two words become one.
fn assert_keeps_words(before: &str, after: &str) {
    // A speaker's tag, such as `[S1]`, may be repeated or dropped.
    let has_tags = before.contains("[S");
    let may_be_tag = |c: char| has_tags && (c == 'S' || c.is_ascii_digit());
    let letters = |text: &str| {
        String::from_iter(
            text.chars()
                .filter(|&c| c.is_alphanumeric() && !may_be_tag(c)),
        )
    };
    assert_eq!(letters(after), letters(before));
    let words = |text: &str| {
        text.split(|c: char| !c.is_ascii_alphabetic())
            .filter(|word| !word.is_empty())
            .count()
    };
    let has_soft_hyphens = before.contains('\u{ad}');
    assert!(
        has_tags || has_soft_hyphens || words(after) >= words(before),
        "{before:?} became {after:?}"
    );
}
