//! Cuts a request's text into the phrases that the network reads one at a time. How the text
//! arrives makes no difference.

use plugin_api::text::{Sentences, ends_in_phonemes};

/// Marks that end a clause only before a space, so not in `1,000` or `12:30`.
const SPACED_MARKS: &str = ",;:،؛";
/// Chinese and Japanese marks, which end a clause with no space after them.
const UNSPACED_MARKS: &str = "，、；：";
/// Quotes and brackets that may stand between a mark and its space.
const CLOSERS: &str = "\"')”’»";
/// The fewest letters of a clause that is spoken by itself. The listener is waiting for the first.
/// Each later cut only spares a wait for the writer, and costs the sentence some of its melody.
const SHORTEST_FIRST_CLAUSE: usize = 8;
const SHORTEST_LATER_CLAUSE: usize = 24;

/// A sentence, or a clause of a text that is still being written.
#[derive(Debug, PartialEq)]
pub struct Phrase {
    /// The words, with their punctuation.
    pub text: String,
    /// Whether a pause separates this phrase from the next.
    pub ends_sentence: bool,
}

/// Collects text as it arrives, and gives each phrase as soon as it is complete.
pub struct PhraseSplitter {
    sentences: Sentences,
    is_live: bool,
    shortest_clause: usize,
}

impl PhraseSplitter {
    /// With `is_live`, the text is still being written, and is also cut at clauses.
    pub fn new(is_live: bool) -> Self {
        Self {
            sentences: Sentences::default(),
            is_live,
            shortest_clause: SHORTEST_FIRST_CLAUSE,
        }
    }

    /// Gives the phrases that are now complete.
    pub fn push(&mut self, text: &str) -> Vec<Phrase> {
        if !self.is_live {
            return self.push_sentences(text);
        }
        let mut phrases = Vec::new();
        for character in text.chars() {
            phrases.extend(self.push_sentences(character.encode_utf8(&mut [0; 4])));
            if ends_clause(self.sentences.pending(), self.shortest_clause)
                && let Some(text) = self.sentences.finish()
            {
                phrases.push(Phrase {
                    text,
                    ends_sentence: false,
                });
            }
            if !phrases.is_empty() {
                self.shortest_clause = SHORTEST_LATER_CLAUSE;
            }
        }
        phrases
    }

    /// Gives what is left at the end of the text.
    pub fn finish(&mut self) -> Option<Phrase> {
        self.sentences.finish().map(whole_sentence)
    }

    fn push_sentences(&mut self, text: &str) -> Vec<Phrase> {
        let sentences = self.sentences.push(text);
        sentences.into_iter().map(whole_sentence).collect()
    }
}

fn whole_sentence(text: String) -> Phrase {
    Phrase {
        text,
        ends_sentence: true,
    }
}

/// Whether `text` has just reached the end of a clause of at least `shortest` letters.
fn ends_clause(text: &str, shortest: usize) -> bool {
    let before_mark = match text.strip_suffix(char::is_whitespace) {
        Some(words) => words
            .trim_end_matches(|c| CLOSERS.contains(c))
            .strip_suffix(|c| SPACED_MARKS.contains(c)),
        None => text.strip_suffix(|c| UNSPACED_MARKS.contains(c)),
    };
    let Some(words) = before_mark else {
        return false;
    };
    // After a digit, the mark may be inside a date such as `May 3, 2024`.
    if words.ends_with(char::is_numeric) || ends_in_phonemes(words) {
        return false;
    }
    words.chars().filter(|c| c.is_alphanumeric()).count() >= shortest
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "Well, hello there, my friend. On May 3, 2024, \
                        we had 1,000 guests, \"all at once,\" she said.";

    fn cut(is_live: bool, piece_length: usize) -> Vec<(String, bool)> {
        let mut phrases = PhraseSplitter::new(is_live);
        let characters = Vec::from_iter(TEXT.chars());
        let mut found = Vec::new();
        for piece in characters.chunks(piece_length) {
            found.extend(phrases.push(&String::from_iter(piece)));
        }
        found.extend(phrases.finish());
        found
            .into_iter()
            .map(|phrase| (phrase.text, phrase.ends_sentence))
            .collect()
    }

    #[test]
    fn live_text_is_cut_at_clauses_however_it_arrives() {
        let expected = [
            ("Well, hello there,", false),
            ("my friend.", true),
            ("On May 3, 2024, we had 1,000 guests,", false),
            ("\"all at once,\" she said.", true),
        ];
        for piece_length in [1, 5, TEXT.len()] {
            assert_eq!(
                cut(true, piece_length),
                expected.map(|(text, ends)| (String::from(text), ends))
            );
        }
    }

    #[test]
    fn a_clause_does_not_wait_for_the_next_word() {
        assert_eq!(PhraseSplitter::new(true).push("When it rained, ").len(), 1);
    }

    #[test]
    fn phonemes_in_brackets_are_never_cut() {
        let phrases = PhraseSplitter::new(true).push("She said [[ həlˈoʊ, wˈɜːld ]] twice, ");
        assert_eq!(phrases[0].text, "She said [[ həlˈoʊ, wˈɜːld ]] twice,");
    }

    #[test]
    fn a_whole_text_is_cut_only_at_sentences() {
        assert_eq!(cut(false, TEXT.len()).len(), 2);
    }
}
