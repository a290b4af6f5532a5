//! Finds the part of a long transcript that belongs to an excerpt of its recording.

use super::split::word_ranges;

/// More errors than this share of the heard words mean that the transcript lacks the excerpt.
const MAX_ERROR_SHARE: f64 = 0.4;

/// The cheapest way found to match some of the heard words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Match {
    errors: usize,
    /// The word of the transcript at which it starts.
    first_word: usize,
}

/// The run of words in `transcript` that is most like what a recogniser has `heard` in an excerpt.
/// It keeps the transcript's own spelling. `None` if no run is much like it.
pub fn excerpt_like<'a>(transcript: &'a str, heard: &str) -> Option<&'a str> {
    let ranges = word_ranges(transcript);
    let words: Vec<String> = ranges
        .iter()
        .map(|range| key(&transcript[range.clone()]))
        .collect();
    let heard: Vec<String> = word_ranges(heard)
        .into_iter()
        .map(|range| key(&heard[range]))
        .collect();

    // This is an edit distance in which the match may start and end at any word. `matches[n]` ends
    // after `n` words of the transcript.
    let mut matches: Vec<Match> = (0..=words.len())
        .map(|first_word| Match {
            errors: 0,
            first_word,
        })
        .collect();
    let with_errors = |found: Match, more: usize| Match {
        errors: found.errors + more,
        ..found
    };
    for heard_word in &heard {
        let mut next = vec![with_errors(matches[0], 1)];
        for (index, word) in words.iter().enumerate() {
            let paired = with_errors(matches[index], usize::from(word != heard_word));
            let added = with_errors(matches[index + 1], 1);
            let missed = with_errors(next[index], 1);
            next.push(paired.min(added).min(missed));
        }
        matches = next;
    }

    // Of equal matches the longest wins, since a last word that was misheard is still spoken.
    let (end, best) = matches
        .iter()
        .enumerate()
        .rev()
        .min_by_key(|(_, found)| found.errors)?;
    if end <= best.first_word || best.errors as f64 > MAX_ERROR_SHARE * heard.len() as f64 {
        return None;
    }
    Some(&transcript[ranges[best.first_word].start..ranges[end - 1].end])
}

fn key(word: &str) -> String {
    word.to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRANSCRIPT: &str =
        "Good morning. Dr. Siobhán Li sails at seven, from Leith. Bring a coat!";

    #[test]
    fn the_excerpt_has_the_transcripts_spelling() {
        let heard = "Dr. Shivon Li sails at seven from Leaf.";
        assert_eq!(
            excerpt_like(TRANSCRIPT, heard),
            Some("Dr. Siobhán Li sails at seven, from Leith.")
        );
        assert_eq!(
            excerpt_like(TRANSCRIPT, "bring a coat"),
            Some("Bring a coat!")
        );
        assert_eq!(
            excerpt_like("今天下雨，我们不出门。明天见。", "我们不出门"),
            Some("我们不出门。")
        );
    }

    #[test]
    fn other_words_match_nothing() {
        assert_eq!(excerpt_like(TRANSCRIPT, "The gulls follow a boat."), None);
        assert_eq!(excerpt_like(TRANSCRIPT, ""), None);
        assert_eq!(excerpt_like("", "Hello."), None);
    }
}
