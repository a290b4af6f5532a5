//! Texts as people write them become words and pauses, however they arrive.

mod html;
mod live;
mod markdown;
mod plain;
mod ssml;

use descant_text::{Break, Piece, Preparer, PreparerSettings, TextFormat};

fn settings(format: TextFormat) -> PreparerSettings {
    PreparerSettings {
        format,
        ..PreparerSettings::default()
    }
}

/// The pieces of a text that arrives in `parts`, with neighbouring texts joined, and its first fault.
fn prepare(settings: &PreparerSettings, parts: &[&str]) -> (Vec<Piece>, Option<String>) {
    let mut preparer = Preparer::new(settings.clone());
    let mut found = Vec::new();
    for part in parts {
        found.extend(preparer.push(part));
    }
    found.extend(preparer.finish());

    let mut pieces = Vec::new();
    for piece in found {
        match (pieces.last_mut(), piece) {
            (Some(Piece::Text(text)), Piece::Text(more)) => *text += &more,
            (_, piece) => pieces.push(piece),
        }
    }
    (pieces, preparer.take_fault())
}

fn characters(text: &str) -> Vec<&str> {
    text.split_inclusive(|_| true).collect()
}

/// Writes pieces as a listener meets them: only the strongest break between two texts, as `{Line}`.
fn describe(pieces: &[Piece]) -> String {
    let mut script = String::new();
    let mut strongest: Option<Break> = None;
    for piece in pieces {
        let part = match piece {
            Piece::Break(strength) => {
                strongest = strongest.max(Some(*strength));
                continue;
            }
            Piece::Heading => continue,
            Piece::Text(text) => text.clone(),
            Piece::Pause(length) => format!("{{{}ms}}", length.as_millis()),
            Piece::Voice(name) => format!("{{voice {}}}", name.as_deref().unwrap_or("-")),
            Piece::Rate(rate) => format!("{{rate {rate}}}"),
        };
        if let Some(strength) = strongest.take() {
            script.truncate(script.trim_end().len());
            if !script.is_empty() {
                script += &format!("{{{strength:?}}}");
            }
        }
        script += &part;
    }
    script
}

/// Checks each text's script, and that the text gives the same a character at a time.
#[track_caller]
fn check_with(settings: &PreparerSettings, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (text, expected) in cases {
        let whole = prepare(settings, &[text]);
        assert_eq!(prepare(settings, &characters(text)), whole, "{text:?}");
        assert_eq!(whole.1, None, "{text:?}");
        let script = describe(&whole.0);
        if script.trim_end() != expected.trim_end() {
            wrong.push(format!("{text:?}\n  gave {script:?}\n   not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[track_caller]
fn check(format: TextFormat, cases: &[(&str, &str)]) {
    check_with(&settings(format), cases);
}

#[track_caller]
fn check_refused(format: TextFormat, text: &str, complaint: &str) {
    let fault = prepare(&settings(format), &[text]).1.unwrap_or_default();
    assert!(fault.contains(complaint), "{text:.60} gave {fault:?}");
}
