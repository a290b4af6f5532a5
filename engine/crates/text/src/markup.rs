//! Finds tags such as `[pause 1.5s]` in text that arrives in pieces.

use std::time::Duration;

const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Anything longer is plain text. This limit bounds the text that is held back.
const MAX_TAG_BYTES: usize = 80;

/// A part of a text whose tags have been parsed.
#[derive(Debug, PartialEq, Clone)]
pub enum Piece {
    /// Text to be spoken. Brackets that are not a pause tag stay in the text.
    Text(String),
    /// Silence that a tag asked for.
    Pause(Duration),
}

/// Splits text that arrives in pieces at its pause tags.
#[derive(Default)]
pub struct Markup {
    /// Text that may still become a tag.
    pending: String,
    ready: Vec<Piece>,
}

impl Markup {
    /// Takes more text, and gives everything up to what may still become a tag.
    ///
    /// Too long a pause is an error, which continues a sentence that starts with the name of a
    /// field. Only the refused tag is dropped: the next call gives the text around that tag.
    pub fn push(&mut self, text: &str) -> Result<Vec<Piece>, String> {
        let mut first_error = None;
        for c in text.chars() {
            if let Err(error) = self.push_char(c) {
                first_error.get_or_insert(error);
            }
        }
        match first_error {
            Some(error) => Err(error),
            None => Ok(std::mem::take(&mut self.ready)),
        }
    }

    /// Gives what was held back, and starts afresh. An unfinished tag is plain text.
    pub fn finish(&mut self) -> Vec<Piece> {
        self.flush_as_text();
        std::mem::take(&mut self.ready)
    }

    fn push_char(&mut self, c: char) -> Result<(), String> {
        if c == '[' {
            self.flush_as_text();
        }
        self.pending.push(c);
        match parse_tag(&self.pending) {
            Ok(PauseTag { length, written }) => {
                self.pending.clear();
                if length > MAX_PAUSE {
                    let longest = MAX_PAUSE.as_secs();
                    return Err(format!(
                        "has a pause of {written}, and the longest is {longest} s"
                    ));
                }
                self.ready.push(Piece::Pause(length));
            }
            Err(ParseError::Incomplete) => {}
            Err(ParseError::NotATag) => self.flush_as_text(),
        }
        Ok(())
    }

    fn flush_as_text(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        match self.ready.last_mut() {
            Some(Piece::Text(text)) => text.push_str(&self.pending),
            _ => self.ready.push(Piece::Text(self.pending.clone())),
        }
        self.pending.clear();
    }
}

struct PauseTag {
    length: Duration,
    /// The number as the user wrote it, and its unit, for an error message.
    written: String,
}

enum ParseError {
    /// More text could make a tag.
    Incomplete,
    NotATag,
}

struct Unit {
    name: &'static str,
    /// How many decimal places of this unit reach down to one nanosecond.
    decimal_places: usize,
}

const SECONDS: Unit = Unit {
    name: "s",
    decimal_places: 9,
};
const MILLISECONDS: Unit = Unit {
    name: "ms",
    decimal_places: 6,
};

fn parse_tag(tag: &str) -> Result<PauseTag, ParseError> {
    if tag.len() > MAX_TAG_BYTES {
        return Err(ParseError::NotATag);
    }
    let mut rest = tag;
    take_token(&mut rest, "[")?;
    take_token(&mut rest, "pause")?;

    let from_number = rest;
    let whole = take_digits(&mut rest);
    let mut fraction = "";
    if let Some(after_point) = rest.strip_prefix(['.', ',']) {
        rest = after_point;
        fraction = take_digits(&mut rest);
    }
    if whole.is_empty() && fraction.is_empty() {
        if rest.is_empty() {
            return Err(ParseError::Incomplete);
        }
        return Err(ParseError::NotATag);
    }
    let number = &from_number[..from_number.len() - rest.len()];

    rest = rest.trim_start();
    let unit = if rest.starts_with(['m', 'M']) {
        MILLISECONDS
    } else {
        SECONDS
    };
    take_token(&mut rest, unit.name)?;
    take_token(&mut rest, "]")?;

    // The digits are read as whole nanoseconds, so that 0.1 s is exact. The fraction is padded or
    // cut to the unit's decimal places. The parse fails only on overflow.
    let places = unit.decimal_places;
    let digits = format!("{whole}{fraction:0<places$.places$}");
    Ok(PauseTag {
        length: Duration::from_nanos(digits.parse().unwrap_or(u64::MAX)),
        written: format!("{number} {}", unit.name),
    })
}

/// Takes an ASCII `token` in any case, and the spaces after it, off the front of `rest`.
fn take_token(rest: &mut &str, token: &str) -> Result<(), ParseError> {
    let matches_so_far = rest
        .bytes()
        .zip(token.bytes())
        .all(|(found, wanted)| found.eq_ignore_ascii_case(&wanted));
    if !matches_so_far {
        return Err(ParseError::NotATag);
    }
    let after_token = rest.get(token.len()..).ok_or(ParseError::Incomplete)?;
    *rest = after_token.trim_start();
    Ok(())
}

fn take_digits<'a>(rest: &mut &'a str) -> &'a str {
    let count = rest.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, after) = rest.split_at(count);
    *rest = after;
    digits
}
