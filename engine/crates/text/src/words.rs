//! Lists of words, and the last words of a text.

/// English words that neither end a phrase nor name anything, in lower case.
pub const FUNCTION_WORDS: &str = "a an the this that these those my your his her its our their \
    some any no each every of to in on at by for from with into about as and or but nor if so \
    than when while who which is are was were be been has have had will would i he she we they";

/// Whether `word` is one of the space-separated words of `list`.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// The letters and digits at the very end of `text`.
pub fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(char::is_alphanumeric).len()..]
}

/// The end of a text that keeps growing.
#[derive(Default, Clone)]
pub struct Tail(String);

impl Tail {
    const BYTES: usize = 128;

    pub fn push(&mut self, text: &str) {
        self.0.push_str(text);
        if self.0.len() > 4 * Self::BYTES {
            self.0 = self.as_str().into();
        }
    }

    /// The last few words.
    pub fn as_str(&self) -> &str {
        let start = self.0.len().saturating_sub(Self::BYTES);
        &self.0[self.0.ceil_char_boundary(start)..]
    }

    pub fn last_char(&self) -> Option<char> {
        self.0.chars().next_back()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
