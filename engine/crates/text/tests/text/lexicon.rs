//! Keys are matched as whole words, in any script and however the text arrives.

use descant_text::{Lexicon, Rewriter};

use crate::random::{random_pieces, random_text};

fn lexicon() -> Lexicon {
    let entries = [
        ("US", "U S"),
        ("new", "nu"),
        ("new york", "the city"),
        ("nu", "never"),
        ("C", "see"),
        ("C++", "see plus plus"),
        ("Dr.", "Doctor"),
        ("&", "and"),
        ("café", "caffay"),
        ("cafe", "caff"),
        ("東京", "とうきょう"),
        ("οδός", "street"),
        ("서울", "Seoul"),
        ("❤", "love"),
    ];
    Lexicon::new(entries.map(|(key, spoken)| (key.into(), spoken.into()))).unwrap()
}

#[test]
fn whole_words_are_rewritten_once_and_the_longest_wins() {
    let cases = [
        ("US us BUS USA (US)", "U S us BUS USA (U S)"),
        (
            "NEW York, New \r\n york, new yorker, renew",
            "the city, the city, nu yorker, renew",
        ),
        ("new\n\nyork new ", "nu\n\nyork nu "),
        ("C++, C+ C++17 c", "see plus plus, see+ see plus plus 17 c"),
        (
            "Dr. Li, Dr.Li, Dr Li, R&D",
            "Doctor Li, Doctor Li, Dr Li, R and D",
        ),
        (
            "CAFÉ cafe\u{301} cafe cafe\u{300} e\u{301}new",
            "caffay caffay caff cafe\u{300} e\u{301}new",
        ),
        (
            "私は東京都のUS人、東\n京",
            "私はとうきょう都のU S人、とうきょう",
        ),
        ("ΟΔΌΣ ❤\u{fe0f}", "street love"),
        (
            "US는 서울대 \u{1109}\u{1165}\u{110b}\u{116e}\u{11af}",
            "U S는 서울대 Seoul",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(lexicon().rewrite(text), expected);
    }
}

#[test]
fn a_blank_key_is_refused() {
    assert_eq!(
        Lexicon::new([(" \n".into(), "x".into())]).unwrap_err(),
        "has a blank key, for \"x\""
    );
}

#[test]
fn only_what_may_become_a_key_is_held() {
    assert_eq!(
        Rewriter::new(Lexicon::default()).push("ne\u{301}w \r"),
        "ne\u{301}w \r"
    );
    let mut rewriter = Rewriter::new(lexicon());
    assert_eq!(rewriter.push("renew"), "renew");
    assert_eq!(rewriter.push(" US "), " U S ");
    assert_eq!(rewriter.push("new "), "");
    assert_eq!(rewriter.push("yo"), "");
    assert_eq!(rewriter.push("u"), "nu you");
}

#[test]
fn the_result_is_the_same_however_the_text_is_cut() {
    let parts = [
        "new", "York", " ", " ", "\n", "\r", "C", "+", "Dr.", "&", "cafe", "\u{301}", "東", "京",
        "❤", "\u{fe0f}",
    ];
    let rng = &mut fastrand::Rng::with_seed(2);
    let lexicon = lexicon();
    let mut rewriter = Rewriter::new(lexicon.clone());
    for _ in 0..3000 {
        let text = random_text(rng, &parts, 20);
        let mut found = String::new();
        for piece in random_pieces(rng, &text) {
            found.push_str(&rewriter.push(piece));
        }
        found.push_str(&rewriter.finish());
        assert_eq!(found, lexicon.rewrite(&text), "{text:?}");
        assert_eq!(Lexicon::default().rewrite(&text), text);
    }
}
