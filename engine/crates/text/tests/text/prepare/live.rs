//! A live text gives the same as a whole one, and is held back no longer than it must be.

use descant_text::{Preparer, PreparerSettings, TextFormat};

use super::{characters, describe, prepare, settings};
use crate::random::{random_pieces, random_text};

#[rustfmt::skip]
const PARTS: [&str; 72] = [
    "word", "The", "It ends. ", " ", " ", "  ", "\n", "\n", "\n\n", "\r\n", "\t", "-", "- ", "1. ",
    "12", "# ", "#", "> ", "*", "**", "_", "~~", "`", "```", "```\n", "|", "| ", "|-|-|\n", "---\n",
    "key: ", "===", "[", "]", "](", ")", "![", "[^1]", "]: ", "http://a.b", "\"", "\\", "&", "amp;",
    "<", ">", "<b>", "</b>", "<p>", "</p>", "<sup>", "</sup>", "<a href='#n'>", "<!--", "-->",
    "<script>", "</script>", "<speak>", "<break time='1s'/>", "<voice name='v'>", "<!DOCTYPE a [",
    "[pause 1s]", "[voice ", "Chapter ", "IV", ":", ".", "😊", "\u{ad}", "\u{1b}[", "32m", "字", "é",
];

#[test]
fn the_pieces_are_the_same_however_the_text_is_cut() {
    let rng = &mut fastrand::Rng::with_seed(20);
    for round in 0..6000 {
        let format = match round % 6 {
            0 => TextFormat::Html,
            1 => TextFormat::Plain,
            _ => TextFormat::Auto,
        };
        let settings = settings(format);
        let text = random_text(rng, &PARTS, 30);
        let whole = prepare(&settings, &[&text]);
        assert_eq!(prepare(&settings, &characters(&text)), whole, "{text:?}");
        assert_eq!(
            prepare(&settings, &random_pieces(rng, &text)),
            whole,
            "{text:?}"
        );
    }
}

#[test]
fn marks_alone_never_take_a_word_with_them() {
    #[rustfmt::skip]
    let parts = [
        " word ", " word ", " Word. ", "\n", "\n\n", "- ", "# ", "> ", "*", "**", "_", "`", "~~", "|",
        "[", "]", "<", ">", "!", "\\", "&", "---", "<b>", "<sup>", "<!--", "<style>",
    ];
    let rng = &mut fastrand::Rng::with_seed(21);
    for _ in 0..4000 {
        let text = random_text(rng, &parts, 20);
        let script = describe(&prepare(&PreparerSettings::default(), &[&text]).0);
        // These hide a word by design: a comment, a code block's language, and a link's reference.
        if !["-->", "```", "~~~", "]["]
            .iter()
            .any(|hider| text.contains(hider))
        {
            let count = |text: &str| text.matches("ord").count();
            assert_eq!(count(&script), count(&text), "{text:?} gave {script:?}");
        }
    }
}

#[test]
fn only_what_is_undecided_is_held_back() {
    for (text, given) in [
        ("He", "He"),
        ("Hello ", "Hello "),
        ("Hello there, ", "Hello there, "),
        ("Hello there!", "Hello there!"),
        ("Hello there. W", "Hello there. W"),
        ("Hello.\nW", "Hello.\nW"),
        ("# Tit", "Tit"),
        ("- **Never clo", "Never clo"),
        ("| Na", "Na"),
        ("```\nprin", "prin"),
        ("See [the guide", "See "),
        ("See [the guide. N", "See [the guide. N"),
        ("Use `this one. N", "Use this one. N"),
        ("If a <b then c", "If a <b then c"),
        ("Go[pause 1s]", "Go{1000ms}"),
        ("<speak>Hel", "Hel"),
    ] {
        let mut preparer = Preparer::new(PreparerSettings::default());
        assert_eq!(describe(&preparer.push(text)), given);
    }
}

#[test]
fn no_markup_holds_back_an_endless_text() {
    let words = "and on ".repeat(2000);
    for start in [
        "[",
        "`",
        "<!--",
        "<a href='",
        "<style>",
        "[a](b \"",
        "---\nkey: ",
        "\u{1b}]",
    ] {
        let mut preparer = Preparer::new(PreparerSettings::default());
        let given = describe(&preparer.push(&format!("{start}{words}")));
        assert!(given.len() >= words.len() - 1, "{start}");
    }
}
