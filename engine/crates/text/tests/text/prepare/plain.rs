//! Prose stays as it is, and its paragraphs, lists and broken words are heard.

use descant_text::{Lexicon, Piece, PreparerSettings, TextFormat};

use super::{check, check_with, prepare, settings};

#[test]
fn prose_that_only_looks_like_markup_is_unchanged() {
    for text in [
        "He'll  wait; it's 10:30.\nClearly one.",
        "\n  It's the  morning train,\nthe café. ",
        "The ferry leaves at\nSeven Sisters, and the line is\n  wrapped.\n",
        "3 < 5 and 7 > 2, a<b and c>d, I <3 you",
        "2 * 3 * 4 = 2*3*4, 2**3, 5* hotel, f**k, terms apply*",
        "snake_case_name, a_b, ____ and ~5 km, ~~ or C:\\Users",
        "#1 is best, #hashtag, C# and AT&T & R&D; fine",
        "1984. It was a cold year",
        "It ended in\n1999. Then came the year\n12. Nobody knew.",
        "    An indented paragraph of a book.",
        "-5 degrees, +3 or *.txt",
        "He said [sic] that [1][2] and items[0](x) or [laughs][sighs].",
        "[S1] Hi. [S2](softly) Yes <|endofprompt|> [[ bˈætmæn ]] now",
        "[Note]: this matters",
        "[voice trails off] Vec<String>, List<B>, <your name> and the <div> element",
        "It`s 5 | 6! See https://example.org/a_b_c?x=1&y=2 © 2024",
        "pre-\nand post-war, 5-\n10",
        "می\u{200c}خواهم क्\u{200d}ष",
    ] {
        for format in [TextFormat::Auto, TextFormat::Plain] {
            let expected = vec![Piece::Text(text.into())];
            assert_eq!(prepare(&settings(format), &[text]), (expected, None));
        }
    }
}

#[test]
fn paragraphs_titles_and_short_lines_are_heard() {
    let cases = [
        ("One.\n\n\n\nTwo.", "One.{Paragraph}Two."),
        (
            "One.\r\n \r\n  Two.\u{2029}Three.",
            "One.{Paragraph}Two.{Paragraph}Three.",
        ),
        (
            "Pack these things:\nRope\nWater\nMaps",
            "Pack these things:{Line}Rope{Line}Water{Line}Maps",
        ),
        ("Buy:\neggs\nbrown bread", "Buy:{Line}eggs{Line}brown bread"),
        (
            "Ann Lee\n12 Elm Road\nLeeds",
            "Ann Lee{Line}12 Elm Road{Line}Leeds",
        ),
        ("• One\n• Two\n- Three", "One{Line}Two{Line}Three"),
        (
            "Steps:\n1. Boil it.\n2) Eat it.",
            "Steps:{Line}1. Boil it.{Line}2) Eat it.",
        ),
        (
            "a. Boil it\nb. Eat it\nc) rest",
            "a. Boil it{Line}b. Eat it{Line}c) rest",
        ),
        ("The Ferry\n\nIt left.", "The Ferry{Heading}It left."),
        ("End.\n\n* * *\n\nNext.", "End.{Section}Next."),
        (
            "End.\n\nCHAPTER IV.\nThe Storm\n\nIt rained.",
            "End.{Chapter}CHAPTER IV.{Heading}The Storm{Heading}It rained.",
        ),
        (
            "End.\n\nII\n\nIt rained.",
            "End.{Chapter}II{Heading}It rained.",
        ),
        (
            "End.\n\nChapter 3 explains it.",
            "End.{Paragraph}Chapter 3 explains it.",
        ),
    ];
    check(TextFormat::Auto, &cases);
    check(TextFormat::Plain, &cases);
    check(
        TextFormat::Plain,
        &[("# **A** <b>[b](c.md)", "# **A** <b>[b](c.md)")],
    );
}

#[test]
fn a_hyphenated_word_is_whole_again() {
    check(
        TextFormat::Auto,
        &[
            (
                "The captain listened to the whole plan and then gave us a nega-\n\
                 tive answer, which none of the crew had expected to hear that day.",
                "The captain listened to the whole plan and then gave us a negative answer, \
                 which none of the crew had expected to hear that day.",
            ),
            (
                "Über- \r\n  setzung, hy\u{ad}\nphen\u{ad}ated",
                "Übersetzung, hyphenated",
            ),
            (
                "a well-\nknown, self-\nish Anglo-\nSaxon",
                "a well-known, selfish Anglo-Saxon",
            ),
            (
                "an X-\nray of my mother-in-\nlaw",
                "an X-ray of my mother-in-law",
            ),
        ],
    );
}

#[test]
fn escape_codes_and_emoji_are_not_spoken() {
    check(
        TextFormat::Auto,
        &[
            (
                "Harbour notes\n\n\u{1b}[32mThe ferry leaves at seven. Ann said \"it's late\" - so \
                 we ran\u{1b}[0m\nto the pier with 3 bags.",
                "Harbour notes{Heading}The ferry leaves at seven. Ann said \"it's late\" - so \
                 we ran\nto the pier with 3 bags.",
            ),
            (
                "\u{feff}\u{1b}[38;5;1mSee\u{1b}(B \u{1b}]8;;http://a.b\u{7}this\u{1b}]8;;\u{1b}\\.",
                "See this.",
            ),
            ("Das ist **sehr** gut 😊.", "Das ist sehr gut."),
            (
                "We 👨‍👩‍👧 love❤️it 🇩🇪! 👍🏽 Step 1️⃣ done",
                "We love it! Step 1 done",
            ),
            ("✅ Packed\n✅ Left", "Packed{Line}Left"),
        ],
    );
    let with_lexicon = PreparerSettings {
        lexicon: Lexicon::new([("❤️".into(), "love".into())]).unwrap(),
        ..PreparerSettings::default()
    };
    check_with(&with_lexicon, &[("I ❤️ it 😊", "I ❤ it")]);
}

#[test]
fn verbatim_text_has_only_its_pauses_taken_out() {
    check(
        TextFormat::Verbatim,
        &[(
            "# **A** 😊\r\n\r\n[voice b] c-\nd[pause 1s]<p>",
            "# **A** 😊\r\n\r\n[voice b] c-\nd{1000ms}<p>",
        )],
    );
}
