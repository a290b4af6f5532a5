//! Removes what is no part of a text in any format: terminal escape codes, byte order marks and
//! embedded files. Every line end becomes `\n`.

use crate::chars::{LINE_ENDS, PARAGRAPH_SEPARATOR};
use crate::lookahead::{Decided, Lookahead, Pending};
use crate::words::Tail;

const ESCAPE: char = '\u{1b}';
const BELL: char = '\u{7}';
const BYTE_ORDER_MARK: char = '\u{feff}';
/// An escape code that has not ended by then is damaged, and its text is kept.
const MAX_ESCAPE_BYTES: usize = 2048;
/// What comes before the content of a `data:` address.
const BEFORE_EMBEDDED_FILE: &str = ";base64,";

#[derive(Default)]
pub struct ControlFilter {
    pending: Pending,
    read: Tail,
    is_in_embedded_file: bool,
}

impl ControlFilter {
    /// Takes more text, and gives it filtered, up to an escape code that has not ended.
    pub fn filter(&mut self, text: &str, is_final: bool) -> String {
        let mut filtered = String::new();
        let mut pending = std::mem::take(&mut self.pending);
        pending.read(text, is_final, |ahead| self.step(ahead, &mut filtered));
        self.pending = pending;
        filtered
    }

    fn step(&mut self, ahead: &mut Lookahead, filtered: &mut String) -> Decided<()> {
        let Some(c) = ahead.take()? else {
            return Ok(());
        };
        if self.is_in_embedded_file && (c.is_ascii_alphanumeric() || "+/=".contains(c)) {
            return Ok(());
        }
        match c {
            ESCAPE => ahead.skip(rest_of_escape_code(ahead)?),
            BYTE_ORDER_MARK => {}
            '\n' if self.read.last_char() == Some('\r') => {}
            PARAGRAPH_SEPARATOR => filtered.push_str("\n\n"),
            _ if LINE_ENDS.contains(&c) => filtered.push('\n'),
            _ => filtered.push(c),
        }
        self.read.push(c.encode_utf8(&mut [0; 4]));
        self.is_in_embedded_file = c == ',' && self.read.as_str().ends_with(BEFORE_EMBEDDED_FILE);
        Ok(())
    }
}

/// What follows the escape character in a code of ECMA-48, or nothing if the code is damaged.
fn rest_of_escape_code<'a>(ahead: &Lookahead<'a>) -> Decided<&'a str> {
    let mut code = ahead.within(MAX_ESCAPE_BYTES);
    let is_complete = match code.take()? {
        // A control sequence, such as a colour.
        Some('[') => {
            code.take_while(|c| ('0'..='?').contains(&c))?;
            code.take()?.is_some_and(|c| ('@'..='~').contains(&c))
        }
        // An operating system command, such as a link's address.
        Some(']') => {
            code.take_while(|c| !c.is_control())?;
            code.eat("\u{1b}\\")? || code.take()? == Some(BELL)
        }
        // A choice of character set, which `tput sgr0` prints.
        Some('(' | ')') => code.take()?.is_some_and(|c| c.is_ascii_alphanumeric()),
        _ => false,
    };
    Ok(if is_complete { code.taken() } else { "" })
}
