//! Cuts text into sentences as it arrives. The result does not depend on how the text is chunked.

mod ends;
mod long_run;

use super::words::ends_in_phonemes;

/// The most characters in a sentence. A longer run is cut at a comma, at a space, or failing
/// those between two characters.
const MAX_SENTENCE_CHARS: usize = 400;

/// Sentences end at punctuation and at blank lines. `3.14`, `Dr. Li` and hard-wrapped lines stay
/// whole.
#[derive(Default)]
pub struct Sentences {
    pending: String,
    /// How much of `pending` is known to hold no end.
    seen_bytes: usize,
    seen_characters: usize,
}

impl Sentences {
    /// Gives the sentences that are now complete, without the space around them.
    pub fn push(&mut self, text: &str) -> Vec<String> {
        let mut pending = std::mem::take(&mut self.pending) + text;
        let mut rest = pending.trim_start();
        let mut sentences = Vec::new();
        while let Some(length) = self.find_sentence_end(rest) {
            sentences.push(rest[..length].trim_end().into());
            rest = rest[length..].trim_start();
            self.seen_bytes = 0;
            self.seen_characters = 0;
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
        sentences
    }

    /// The start of the next sentence, which is not yet known to have ended.
    pub fn pending(&self) -> &str {
        &self.pending
    }

    /// Gives what is left at the end of the text.
    pub fn finish(&mut self) -> Option<String> {
        let pending = std::mem::take(self).pending;
        let last = pending.trim_end();
        (!last.is_empty()).then(|| last.into())
    }

    /// A sentence is known to have ended once the start of the next is seen.
    fn find_sentence_end(&mut self, text: &str) -> Option<usize> {
        for next in text[self.seen_bytes..].chars() {
            let (before, after) = text.split_at(self.seen_bytes);
            if !next.is_whitespace() {
                // With no answer, more text must come before this place can be judged.
                let is_boundary = ends::is_sentence_boundary(before, after)?;
                if is_boundary && !ends_in_phonemes(before) {
                    return Some(before.len());
                }
            }
            if self.seen_characters == MAX_SENTENCE_CHARS {
                return Some(long_run::find_cut(&text[..before.len() + next.len_utf8()]));
            }
            self.seen_bytes += next.len_utf8();
            self.seen_characters += 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_are_the_same_however_the_text_arrives() {
        let clause = "and so on ".repeat(30) + "it goes,";
        let run = "字".repeat(MAX_SENTENCE_CHARS);
        let texts: &[&[&str]] = &[
            &[
                "Dr. Li paid 3.14 dollars. ",
                "J. R. Ewing said \"No!\" ",
                "So did I. ",
                "Then, e.g. Rome",
            ],
            &[
                "A line that is\r\nwrapped\r\n\r\n",
                "Wait... what? ",
                "\"Why?\" she asked.",
            ],
            &["你好。", "他说：「走吧！」", "好"],
            &["Steps:\n1. Boil it.\n", "2. Eat it in 1999. ", "Done."],
            &[&format!("{clause} "), &clause],
            &[&run, &run, "字"],
            &[
                &"a".repeat(MAX_SENTENCE_CHARS - 9),
                "[sighs, then laughs] b",
            ],
            &[&"a".repeat(MAX_SENTENCE_CHARS - 1), "<|im_end|>"],
            &[
                "See No. 5 and p. 7. ",
                "No. ",
                "I am 30. ",
                "Plan it, etc. and go.",
            ],
            &[
                "hello there. ",
                "how are you? ",
                "i got it. ",
                "it is 5 ft. long... or so",
            ],
            &[
                "Am 3. Mai kam z. B. Hr. Roth. ",
                "„Geh!“ ",
                "»Nein.« ",
                "Gut.",
            ],
            &[
                "Das war ihr 4. Anlauf. ",
                "Eine Frage bzgl. Ihrer Rechnung. ",
                "Montag, 3. Oktober, ist sein 100. Geburtstag. ",
                "Es sind 3. ",
                "Maike zahlt zzgl. MwSt. den Rest.",
            ],
            &[
                "Gen. Lee met Gov. Ray at five E S T. ",
                "Say [[ wʌn. Tuː ]] now. ",
                "Go.",
            ],
            &[
                "M. Roy dit : « Bonjour. ",
                "Ça va ? » ",
                "« Oui ! » dit-elle.",
            ],
            &["La Sra. Gil vino. ", "¿Qué? —dijo él. ", "¡Ya!"],
            &[
                "Он жил на ул. Мира, т. е. тут. ",
                "— Привет! — сказал я. ",
                "Да.",
            ],
            &["Τι κάνεις; ", "Καλά\u{37e} ", "Ναι; ", "So; Then"],
            &[
                "Բարև։ ",
                "ሰላም።",
                "ٹھیک ہے۔ ",
                "ကောင်းပြီ။ ",
                "សួស្តី។ ",
                "ལེགས་སོ། །",
                "ठीक है॥ ",
                "Ok",
            ],
            &[
                "ﾊｲ｡",
                "３．１４です．",
                "「行こう！」と言った。",
                "“好!”",
                "好",
            ],
            &[
                "วันนี้อากาศดีมาก ๆ เราจึงออกไปเดินเล่นที่สวนสาธารณะ ",
                "แล้วกลับบ้าน ตอนเย็น",
            ],
        ];
        for expected in texts {
            let letters = Vec::from_iter(expected.concat().chars());
            for size in [1, 2, 7, letters.len()] {
                let mut sentences = Sentences::default();
                let mut found = Vec::from_iter(
                    letters
                        .chunks(size)
                        .flat_map(|piece| sentences.push(&String::from_iter(piece))),
                );
                found.extend(sentences.finish());
                assert_eq!(
                    found,
                    Vec::from_iter(expected.iter().map(|sentence| sentence.trim()))
                );
            }
        }
    }
}
