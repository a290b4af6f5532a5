use descant_text::Granularity::{Clause, Passage, Sentence, Whole};
use descant_text::{Granularity, Segmenter};
use unicode_segmentation::UnicodeSegmentation;

use crate::{jumble, pieces};

fn cut(granularity: Granularity, text: &str) -> Vec<String> {
    let mut cutter = Segmenter::new(granularity);
    [cutter.push(text), cutter.finish()].concat()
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
        It was as late as this [sighs, then laughs]; nobody minded. 今天天气很好，我们去公园，好吗？";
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
    for (run, shift) in runs
        .into_iter()
        .flat_map(|run| (1..8).map(move |shift| (run, shift)))
    {
        let text = "x".repeat(shift) + &run.repeat(450 / run.chars().count());
        let mut sentences = plugin_api::text::Sentences::default();
        let at = sentences.push(&text)[0].len();
        assert!(
            at > 300 && text.grapheme_indices(true).any(|(start, _)| start == at),
            "{run} at {at}"
        );
        assert!(
            !run.is_ascii() || (at - shift) % run.len() == 0,
            "{run} at {at}"
        );
    }
}

#[test]
fn no_word_is_lost_or_repeated_however_the_text_is_cut() {
    let long = "and on ".repeat(30);
    let parts = [
        "word ", "Word", " Dr", "3", "字", "ก", &long, " ", " ", ". ", ".", "!", ", ", "，", "。",
        "\n", "\r\n", "\"", "»", "— ", "* * *", "[", "]", "<|", "\u{301}", "\u{a0}",
    ];
    let rng = &mut fastrand::Rng::with_seed(3);
    let letters = |text: &str| String::from_iter(text.chars().filter(|c| c.is_alphanumeric()));
    for granularity in [Whole, Passage(0), Passage(200), Sentence, Clause] {
        let mut cutter = Segmenter::new(granularity);
        for _ in 0..400 {
            let text = jumble(rng, &parts, 60);
            let mut found = Vec::from_iter(
                pieces(rng, &text)
                    .iter()
                    .flat_map(|piece| cutter.push(piece)),
            );
            found.extend(cutter.finish());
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

#[test]
fn the_splitter_gives_the_same_sentences_however_raw_text_is_cut() {
    let (rng, spaces) = (&mut fastrand::Rng::with_seed(4), " ".repeat(190));
    let split = |pieces: &[&str]| {
        let mut sentences = plugin_api::text::Sentences::default();
        (
            Vec::from_iter(pieces.iter().flat_map(|piece| sentences.push(piece))),
            sentences.finish(),
        )
    };
    for _ in 0..1000 {
        let text = jumble(
            rng,
            &[
                "word", "A", &spaces, " ", ".", "! ", "»", "—", "\n", "。", "字", "[",
            ],
            40,
        );
        assert_eq!(split(&pieces(rng, &text)), split(&[&text]), "{text:?}");
    }
}
