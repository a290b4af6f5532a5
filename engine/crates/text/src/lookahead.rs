//! Lets a reader look ahead in text that is still arriving.
//!
//! A reader that looks past the end of the text so far gets [`Undecided`], and is run again when
//! more has come. Its decisions therefore never depend on how the text was cut into pieces.

/// The answer depends on text that has not arrived.
#[derive(Debug)]
pub struct Undecided;

/// An answer that no later text can change.
pub type Decided<T> = Result<T, Undecided>;

/// A position in the text that has arrived.
#[derive(Clone, Copy)]
pub struct Lookahead<'a> {
    text: &'a str,
    offset: usize,
    /// No text follows `text`.
    is_final: bool,
}

impl<'a> Lookahead<'a> {
    /// A separate cursor at this position, for which the text ends after `max_bytes`. The limit
    /// bounds both the text that is held back and the time that is spent on it.
    pub fn within(&self, max_bytes: usize) -> Self {
        let rest = self.rest();
        Self {
            text: &rest[..rest.floor_char_boundary(max_bytes)],
            offset: 0,
            is_final: self.is_final || rest.len() >= max_bytes,
        }
    }

    /// All that this cursor has passed.
    pub fn taken(&self) -> &'a str {
        &self.text[..self.offset]
    }

    /// Passes `text`, which must be what comes next.
    pub fn skip(&mut self, text: &str) {
        self.offset += text.len();
    }

    /// The next character, or `None` at the end.
    pub fn peek(&self) -> Decided<Option<char>> {
        match self.rest().chars().next() {
            None if !self.is_final => Err(Undecided),
            next => Ok(next),
        }
    }

    /// Whether there is a next character, and it passes `test`.
    pub fn is_at(&self, test: impl FnOnce(char) -> bool) -> Decided<bool> {
        Ok(self.peek()?.is_some_and(test))
    }

    pub fn is_at_line_end(&self) -> Decided<bool> {
        Ok(matches!(self.peek()?, None | Some('\n')))
    }

    /// Passes the next character, and returns it.
    pub fn take(&mut self) -> Decided<Option<char>> {
        let next = self.peek()?;
        self.offset += next.map_or(0, char::len_utf8);
        Ok(next)
    }

    /// Passes `token` if that comes next.
    pub fn eat(&mut self, token: &str) -> Decided<bool> {
        self.eat_matching(token, |found, wanted| found == wanted)
    }

    /// As [`Self::eat`], with ASCII letters in any case.
    pub fn eat_in_any_case(&mut self, token: &str) -> Decided<bool> {
        self.eat_matching(token, |found, wanted| found.eq_ignore_ascii_case(&wanted))
    }

    /// As [`Self::eat`], unless a letter or a digit follows `word`.
    pub fn eat_word(&mut self, word: &str) -> Decided<bool> {
        let mut after = *self;
        if !after.eat(word)? || after.is_at(char::is_alphanumeric)? {
            return Ok(false);
        }
        *self = after;
        Ok(true)
    }

    /// Passes the first of the space-separated `words` that comes next, and returns it.
    pub fn eat_word_of<'w>(&mut self, words: &'w str) -> Decided<Option<&'w str>> {
        for word in words.split(' ') {
            if self.eat_word(word)? {
                return Ok(Some(word));
            }
        }
        Ok(None)
    }

    /// Passes the whole run of characters that pass `test`, and returns it.
    pub fn take_while(&mut self, test: impl FnMut(char) -> bool) -> Decided<&'a str> {
        let run = self.take_available(test);
        self.peek()?;
        Ok(run)
    }

    /// Passes the spaces within a line, and returns them.
    pub fn take_spaces(&mut self) -> Decided<&'a str> {
        self.take_while(|c| c.is_whitespace() && c != '\n')
    }

    /// As [`Self::take_while`], without waiting for the run's end. It is only for a caller that
    /// treats the parts of a run as it would treat the whole.
    pub fn take_available(&mut self, mut test: impl FnMut(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !test(c)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }

    /// Passes everything up to and including `token`, if there is one.
    pub fn skip_past(&mut self, token: &str) -> Decided<bool> {
        match self.rest().find(token) {
            Some(start) => {
                self.offset += start + token.len();
                Ok(true)
            }
            None if self.is_final => Ok(false),
            None => Err(Undecided),
        }
    }

    fn eat_matching(&mut self, token: &str, is_same: impl Fn(u8, u8) -> bool) -> Decided<bool> {
        let rest = self.rest();
        let mut pairs = rest.bytes().zip(token.bytes());
        if !pairs.all(|(found, wanted)| is_same(found, wanted)) {
            return Ok(false);
        }
        if rest.len() < token.len() {
            return if self.is_final {
                Ok(false)
            } else {
                Err(Undecided)
            };
        }
        self.offset += token.len();
        Ok(true)
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }
}

/// The text that a reader has not decided on yet.
#[derive(Default)]
pub struct Pending(String);

impl Pending {
    /// Adds `text`, and runs `step` until the text is used up or a step is undecided. `is_final`
    /// says that no more text will come.
    ///
    /// A step must pass some text or change its own state, and must do neither before it is decided.
    pub fn read(
        &mut self,
        text: &str,
        is_final: bool,
        mut step: impl FnMut(&mut Lookahead) -> Decided<()>,
    ) {
        self.0.push_str(text);
        let mut used = 0;
        while used < self.0.len() {
            let mut ahead = Lookahead {
                text: &self.0[used..],
                offset: 0,
                is_final,
            };
            if step(&mut ahead).is_err() {
                break;
            }
            used += ahead.offset;
        }
        self.0.drain(..used);
    }
}
