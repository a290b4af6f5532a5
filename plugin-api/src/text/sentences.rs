//! Cuts text into sentences as it arrives. Where the pieces were cut makes no difference.

/// In characters. A longer run is cut at a comma, or else at a space.
const LONGEST: usize = 400;
const ABBREVIATIONS: [&str; 16] =
    ["mr", "mrs", "ms", "dr", "prof", "st", "mt", "jr", "sr", "vs", "e.g", "i.e", "cf", "fig", "approx", "capt"];
const CLOSERS: &str = "\"')]*”’»」』）";
/// These end a sentence only before a space.
const SPACED_ENDS: &str = ".!?…";
const ENDS: &str = "。！？।؟";

/// Sentences end at punctuation and at blank lines. `3.14`, `Dr. Li` and hard-wrapped lines stay whole.
#[derive(Default)]
pub struct Sentences {
    pending: String,
}

impl Sentences {
    /// Gives the sentences that are now complete, without the space around them.
    pub fn push(&mut self, text: &str) -> Vec<String> {
        self.pending += text;
        let (mut rest, mut sentences) = (self.pending.trim_start(), Vec::new());
        while let Some(length) = first_length(rest) {
            sentences.push(rest[..length].trim_end().into());
            rest = rest[length..].trim_start();
        }
        self.pending = rest.into();
        sentences
    }

    /// Gives what is left at the end of the text.
    pub fn finish(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.pending).trim_end().to_owned()).filter(|rest| !rest.is_empty())
    }
}

/// A sentence is known to have ended once the first character of the next is seen.
fn first_length(text: &str) -> Option<usize> {
    let mut starts = text.char_indices().take(LONGEST).skip(1);
    let found = starts.find(|&(at, next)| !next.is_whitespace() && ends_before(&text[..at], next));
    found.map(|(at, _)| at).or_else(|| {
        let head = &text[..text.char_indices().nth(LONGEST)?.0];
        let after = |mark: &str| head.rfind(mark).map(|at| at + mark.len());
        let comma = [", ", "; ", "，", "、"].into_iter().filter_map(after).max();
        Some(comma.or_else(|| after(" ")).unwrap_or(head.len()))
    })
}

fn ends_before(before: &str, next: char) -> bool {
    let words = before.trim_end();
    let (gap, bare) = (&before[words.len()..], words.trim_end_matches(|c| CLOSERS.contains(c)));
    match bare.chars().next_back() {
        _ if gap.matches('\n').count() > 1 => true,
        Some(last) if ENDS.contains(last) => !gap.is_empty() || !CLOSERS.contains(next) && !ENDS.contains(next),
        Some(last) if SPACED_ENDS.contains(last) => !gap.is_empty() && !next.is_lowercase() && !is_abbreviated(bare),
        _ => false,
    }
}

/// Its last word is a title, an initial, or the number of an item in a list.
fn is_abbreviated(text: &str) -> bool {
    let Some(text) = text.strip_suffix('.') else { return false };
    let line = text.rsplit('\n').next().unwrap_or_default().trim_start();
    let word = line.rsplit(|c: char| !c.is_alphanumeric() && c != '.').next().unwrap_or_default();
    let is_initial = |part: &str| part.chars().count() == 1 && part.chars().all(char::is_uppercase);
    ABBREVIATIONS.contains(&&*word.to_lowercase())
        || word != "I" && word.split('.').all(is_initial)
        || (1..=2).contains(&line.len()) && line.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_are_the_same_however_the_text_arrives() {
        let (clause, run) = ("and so on ".repeat(30) + "it goes,", "字".repeat(LONGEST));
        let texts: [&[&str]; 6] = [
            &["Dr. Li paid 3.14 dollars. ", "J. R. Ewing said \"No!\" ", "So did I. ", "Then, e.g. Rome"],
            &["A line that is\r\nwrapped\r\n\r\n", "Wait... what? ", "\"Why?\" she asked."],
            &["你好。", "他说：「走吧！」", "好"],
            &["Steps:\n1. Boil it.\n", "2. Eat it in 1999. ", "Done."],
            &[&format!("{clause} "), &clause],
            &[&run, &run, "字"],
        ];
        for expected in texts {
            let letters = Vec::from_iter(expected.concat().chars());
            for size in [1, 2, 7, letters.len()] {
                let mut sentences = Sentences::default();
                let mut found =
                    Vec::from_iter(letters.chunks(size).flat_map(|piece| sentences.push(&String::from_iter(piece))));
                found.extend(sentences.finish());
                assert_eq!(found, Vec::from_iter(expected.iter().map(|sentence| sentence.trim())));
            }
        }
    }
}
