//! Finds tags such as `[pause 1.5s]` and `[voice ann]` in text that arrives in pieces.

use std::time::Duration;

use crate::piece::{Piece, append_text};

const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Anything longer is plain text. These limits bound the text that is held back.
const MAX_PAUSE_TAG_BYTES: usize = 80;
const MAX_VOICE_TAG_BYTES: usize = 160;

/// Splits text that arrives in pieces at its tags. The default finds only pauses.
#[derive(Default)]
pub struct Markup {
    /// Text that may still become a tag.
    pending: String,
    ready: Vec<Piece>,
    finds_voices: bool,
}

impl Markup {
    /// Finds changes of voice as well as pauses.
    pub fn with_voices() -> Self {
        Self {
            finds_voices: true,
            ..Self::default()
        }
    }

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
        match parse_tag(&self.pending, self.finds_voices) {
            Ok(tag) => {
                self.pending.clear();
                self.ready.push(match tag {
                    Tag::Pause(pause) => Piece::Pause(pause.checked()?),
                    Tag::Voice(name) => Piece::Voice(Some(name)),
                });
            }
            Err(ParseError::Incomplete) => {}
            Err(ParseError::NotATag) => self.flush_as_text(),
        }
        Ok(())
    }

    fn flush_as_text(&mut self) {
        append_text(&mut self.ready, &self.pending);
        self.pending.clear();
    }
}

/// Whether `text` is one whole `[pause]` or `[voice]` tag.
pub fn is_command(text: &str) -> bool {
    parse_tag(text, true).is_ok()
}

/// Reads a length such as `1.5s` or `300ms`. An error continues a sentence that starts with the
/// name of a field.
pub fn parse_pause_length(text: &str) -> Result<Duration, String> {
    let mut rest = text;
    match take_length(&mut rest) {
        Ok(pause) if rest.is_empty() => pause.checked(),
        _ => Err(format!(
            "has a pause of \"{text:.40}\", which is no length such as 1.5s or 300ms"
        )),
    }
}

enum Tag {
    Pause(PauseLength),
    Voice(String),
}

struct PauseLength {
    length: Duration,
    /// The number as the user wrote it, and its unit, for an error message.
    written: String,
}

impl PauseLength {
    fn checked(self) -> Result<Duration, String> {
        if self.length > MAX_PAUSE {
            let longest = MAX_PAUSE.as_secs();
            let written = self.written;
            return Err(format!(
                "has a pause of {written}, and the longest is {longest} s"
            ));
        }
        Ok(self.length)
    }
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

fn parse_tag(tag: &str, finds_voices: bool) -> Result<Tag, ParseError> {
    let mut rest = tag;
    take_token(&mut rest, "[")?;
    let is_voice = finds_voices && rest.starts_with(['v', 'V']);
    let max_bytes = if is_voice {
        MAX_VOICE_TAG_BYTES
    } else {
        MAX_PAUSE_TAG_BYTES
    };
    if tag.len() > max_bytes {
        return Err(ParseError::NotATag);
    }
    if is_voice {
        take_token(&mut rest, "voice ")?;
        return parse_voice_name(rest).map(Tag::Voice);
    }
    take_token(&mut rest, "pause")?;
    let length = take_length(&mut rest)?;
    take_token(&mut rest, "]")?;
    Ok(Tag::Pause(length))
}

/// Reads `NAME]`. A name with spaces needs quotes or a capital, since a transcript's
/// `[voice trails off]` names no voice.
fn parse_voice_name(rest: &str) -> Result<String, ParseError> {
    let written = rest.trim_end_matches(']').trim_end();
    let is_prose = written.contains(' ') && written.starts_with(char::is_lowercase);
    if is_prose || rest.contains(['\n', ',', '!', '?']) {
        return Err(ParseError::NotATag);
    }
    if !rest.ends_with(']') {
        return Err(ParseError::Incomplete);
    }
    match written.trim_matches(['"', '“', '”']) {
        "" => Err(ParseError::NotATag),
        name => Ok(name.into()),
    }
}

/// Takes a number, its unit and the spaces after them off the front of `text`.
fn take_length(text: &mut &str) -> Result<PauseLength, ParseError> {
    let from_number = *text;
    let mut rest = from_number;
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
    *text = rest;

    // The digits are read as whole nanoseconds, so that 0.1 s is exact. The fraction is padded or
    // cut to the unit's decimal places. The parse fails only on overflow.
    let places = unit.decimal_places;
    let digits = format!("{whole}{fraction:0<places$.places$}");
    Ok(PauseLength {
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
