//! Writes out what would be spoken for a text, for a person to check.

use crate::piece::{Break, Piece};
use crate::prepare::{Preparer, PreparerSettings};
use crate::respeller::Respeller;

/// The words that a model would be given for `text`.
///
/// Each item, row and line of verse has a line of its own, and a blank line stands at each longer
/// break. Pauses and changes of voice or rate are shown as tags in square brackets. An error
/// continues a sentence that starts with the name of a field.
pub fn words_to_speak(text: &str, settings: &PreparerSettings) -> Result<String, String> {
    let mut preparer = Preparer::new(settings.clone());
    let mut pieces = preparer.push(text);
    pieces.extend(preparer.finish());
    if let Some(fault) = preparer.take_fault() {
        return Err(fault);
    }

    let mut respeller = Respeller::new(settings);
    let mut script = Script::default();
    for piece in pieces {
        if !matches!(piece, Piece::Text(_)) {
            script.write(&respeller.finish());
        }
        respeller.follow(&piece);
        match piece {
            Piece::Text(text) => script.write(&respeller.push(&text)),
            Piece::Pause(length) => script.write(&format!("[pause {}s]", length.as_secs_f64())),
            Piece::Break(strength) => script.add_break(strength),
            Piece::Heading => {}
            Piece::Voice(name) => {
                script.write(&format!("[voice {}]", name.as_deref().unwrap_or("default")));
            }
            Piece::Rate(rate) => script.write(&format!("[rate {rate}]")),
        }
    }
    script.write(&respeller.finish());
    Ok(script.text)
}

#[derive(Default)]
struct Script {
    text: String,
    /// The space that will stand before the next word, unless a break does.
    space: &'static str,
    strongest_break: Option<Break>,
}

impl Script {
    /// Adds text, with each run of whitespace as one space.
    fn write(&mut self, text: &str) {
        for c in text.chars() {
            if c.is_whitespace() {
                self.space = " ";
                continue;
            }
            let space = std::mem::take(&mut self.space);
            let gap = self.strongest_break.take().map_or(space, Break::as_text);
            if !self.text.is_empty() {
                self.text.push_str(gap);
            }
            self.text.push(c);
        }
    }

    fn add_break(&mut self, strength: Break) {
        self.strongest_break = self.strongest_break.max(Some(strength));
    }
}
