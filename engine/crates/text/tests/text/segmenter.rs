//! Texts are cut into the same segments however they arrive.

use descant_text::Granularity::{Clause, Passage, Sentence, Whole};
use descant_text::{Granularity, Segmenter};
use plugin_api::text::Sentences;
use unicode_segmentation::UnicodeSegmentation;

use crate::random::{random_pieces, random_text};

fn cut(granularity: Granularity, text: &str) -> Vec<String> {
    cut_pieces(&mut Segmenter::new(granularity), &[text])
}

fn cut_pieces(segmenter: &mut Segmenter, pieces: &[&str]) -> Vec<String> {
    let mut segments = Vec::new();
    for piece in pieces {
        segments.extend(segmenter.push(piece));
    }
    segments.extend(segmenter.finish());
    segments
}

#[test]
fn a_text_that_fits_is_unchanged() {
    let text = " A.\r\n\r\n* 字한 ";
    assert_eq!(cut(Whole, text), [text]);
    assert_eq!(cut(Passage(16), text), [text]);
    assert_eq!(cut(Passage(15), text), ["A.", "* 字한"]);
    assert!(cut(Whole, "").is_empty());
}

#[test]
fn passages_are_runs_of_sentences_within_a_paragraph() {
    let text =
        "One. Two. Six. Ten. Yes. This one is far too long to share. No.\n\nGo. On\n\n好。好。";
    let expected = [
        "One. Two. Six. Ten.",
        "Yes.",
        "This one is far too long to share.",
        "No.",
        "Go. On",
        "好。好。",
    ];
    assert_eq!(cut(Passage(40), text), expected);
}

#[test]
fn sentences_are_unwrapped_and_ornaments_dropped() {
    let text = "He said \"Go\r\n  home.\"\n* * *\nOui ! »\n\n---\n\n🙂\n\n你\n好。안녕\n하세요";
    assert_eq!(
        cut(Sentence, text),
        ["He said \"Go home.\"", "Oui ! »", "你好。", "안녕 하세요"]
    );
}

#[test]
fn clauses_are_never_tiny() {
    let text = "Well, when we had paid 1,000 at 12:30, we all went home together, too. \
        It was as late as this [sighs, then laughs]; nobody minded. \
        今天天气很好，我们去公园，好吗？";
    let expected = [
        "Well, when we had paid 1,000 at 12:30,",
        "we all went home together, too.",
        "It was as late as this [sighs, then laughs];",
        "nobody minded.",
        "今天天气很好，",
        "我们去公园，好吗？",
    ];
    assert_eq!(cut(Clause, text), expected);
}

#[test]
fn segments_do_not_wait_for_the_end() {
    assert_eq!(Segmenter::new(Sentence).push("Done. N"), ["Done."]);
    assert_eq!(
        Segmenter::new(Passage(8)).push("A heading\n\n"),
        ["A heading"]
    );
    assert_eq!(
        Segmenter::new(Clause).push("When the rain had stopped, we went out"),
        ["When the rain had stopped,"]
    );
}

#[test]
fn a_speaker_carries_over() {
    let text = "Hi. [S1] One. Two [S2] Six. Ten.\n\n[S1]\n\nYes. [S2]No.";
    assert_eq!(
        cut(Sentence, text),
        [
            "Hi.",
            "[S1] One.",
            "[S1] Two [S2] Six.",
            "[S2] Ten.",
            "[S1] Yes.",
            "[S2]No."
        ]
    );
    let text = "[S1] One. Two. Six. [S2] ... Ten. Yes. Go on now. The end of it all, at last.";
    assert_eq!(
        cut(Passage(70), text),
        [
            "[S1] One. Two. Six. [S2] Ten. Yes.",
            "[S2] Go on now.",
            "[S2] The end of it all, at last."
        ]
    );
}

#[test]
fn a_long_run_is_cut_between_graphemes_and_tags() {
    let runs = [
        "e\u{301}\u{323}",
        "👨‍👩‍👧",
        "🇩🇪",
        "👍🏽",
        "क्षि",
        "น้ำ",
        "ស្តី",
        "မြို့",
        "\u{1112}\u{1161}\u{11ab}",
        "[a, b]",
        "<|a b|>",
    ];
    for run in runs {
        for shift in 1..8 {
            let text = "x".repeat(shift) + &run.repeat(450 / run.chars().count());
            let cut = Sentences::default().push(&text)[0].len();
            assert!(cut > 300, "{run} at {cut}");
            let is_between_graphemes = text.grapheme_indices(true).any(|(start, _)| start == cut);
            assert!(is_between_graphemes, "{run} at {cut}");
            let is_tag = run.is_ascii();
            if is_tag {
                assert_eq!((cut - shift) % run.len(), 0, "{run} at {cut}");
            }
        }
    }
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

#[test]
fn no_word_is_lost_or_repeated_however_the_text_is_cut() {
    let long = "and on ".repeat(30);
    let parts = [
        "word ", "Word", " Dr", "3", "字", "ก", &long, " ", " ", ". ", ".", "!", ", ", "，", "。",
        "\n", "\r\n", "\"", "»", "— ", "* * *", "[", "]", "<|", "\u{301}", "\u{a0}",
    ];
    let rng = &mut fastrand::Rng::with_seed(3);
    for granularity in [Whole, Passage(0), Passage(200), Sentence, Clause] {
        let mut segmenter = Segmenter::new(granularity);
        for _ in 0..400 {
            let text = random_text(rng, &parts, 60);
            let found = cut_pieces(&mut segmenter, &random_pieces(rng, &text));
            assert_eq!(found, cut(granularity, &text), "{text:?}");
            assert_eq!(letters(&found.concat()), letters(&text), "{text:?}");
            assert_eq!(
                found.join(" ").matches("word").count(),
                text.matches("word").count(),
                "{text:?}"
            );
        }
    }
}

/// The finished sentences, and then the unfinished one.
fn split_sentences(pieces: &[&str]) -> (Vec<String>, Option<String>) {
    let mut splitter = Sentences::default();
    let mut sentences = Vec::new();
    for piece in pieces {
        sentences.extend(splitter.push(piece));
    }
    (sentences, splitter.finish())
}

#[test]
fn the_splitter_gives_the_same_sentences_however_raw_text_is_cut() {
    let rng = &mut fastrand::Rng::with_seed(4);
    let spaces = " ".repeat(190);
    let parts = [
        "word", "A", &spaces, " ", ".", "! ", "»", "—", "\n", "。", "字", "[",
    ];
    for _ in 0..1000 {
        let text = random_text(rng, &parts, 40);
        let found = split_sentences(&random_pieces(rng, &text));
        assert_eq!(found, split_sentences(&[&text]), "{text:?}");
    }
}
