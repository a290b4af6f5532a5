//! Pause tags are found however the text arrives, and other brackets are left alone.

use std::time::Duration;

use descant_text::{Markup, Piece};

use crate::random::{random_pieces, random_text};

fn text(text: &str) -> Piece {
    Piece::Text(text.into())
}

/// Parses a text that comes in `pieces`, passes over errors, and joins neighbouring texts.
fn parse(pieces: &[&str]) -> Vec<Piece> {
    let mut markup = Markup::default();
    let mut found = Vec::new();
    for piece in pieces {
        found.extend(markup.push(piece).unwrap_or_default());
    }
    found.extend(markup.finish());

    let mut joined = Vec::new();
    for piece in found {
        match (joined.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(next)) => last.push_str(&next),
            (_, piece) => joined.push(piece),
        }
    }
    joined
}

#[test]
fn a_pause_is_exact_however_it_is_spelt() {
    let tags = [
        ("[pause 1.5s]", 1500),
        ("[ PAUSE  500 Ms ]", 500),
        ("[Pause 0,1 s]", 100),
        ("[pause .25s]", 250),
        ("[pause 60s]", 60_000),
        ("[pause 0s]", 0),
    ];
    for (tag, milliseconds) in tags {
        let pause = Piece::Pause(Duration::from_millis(milliseconds));
        assert_eq!(
            parse(&[&format!("a [{tag}é")]),
            [text("a ["), pause, text("é")]
        );
    }
}

#[test]
fn other_brackets_stay_text() {
    for other in [
        "[pause]",
        "[pause 1]",
        "[pause -1s]",
        "[pause .s]",
        "[pause 1e3s]",
        "[pause 1m]",
        "[pä]",
        "[pause 1s",
    ] {
        assert_eq!(parse(&[other]), [text(other)]);
    }
}

#[test]
fn only_what_may_become_a_tag_is_held() {
    let mut markup = Markup::default();
    assert_eq!(markup.push("a [pau").unwrap(), [text("a ")]);
    assert_eq!(markup.push("l").unwrap(), [text("[paul")]);
    let endless = format!("[pause{}", " ".repeat(100));
    assert_eq!(markup.push(&endless).unwrap(), [text(&endless)]);
}

#[test]
fn too_long_a_pause_is_refused_and_the_text_is_kept() {
    let mut markup = Markup::default();
    assert_eq!(
        markup.push("a[pause 60.001s]b").unwrap_err(),
        "has a pause of 60.001 s, and the longest is 60 s"
    );
    assert!(markup.push("[pause 99999999999999999999999999ms]").is_err());
    assert_eq!(markup.push("c").unwrap(), [text("abc")]);
}

#[test]
fn pieces_are_the_same_however_the_text_is_cut() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let parts = [
        "[",
        "]",
        "[pause ",
        "[pause 2s]",
        "1",
        "99",
        ",",
        "s]",
        "ms]",
        " ",
        "é",
        "字",
    ];
    for _ in 0..2000 {
        let text = random_text(rng, &parts, 20);
        assert_eq!(
            parse(&random_pieces(rng, &text)),
            parse(&[&text]),
            "{text:?}"
        );
    }
}
