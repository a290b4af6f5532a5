//! From the bytes of tokens to text. It holds back half a character, and whatever may yet become a
//! stop string.

/// The text of one reply, built token by token.
pub struct Detokenizer<'a> {
    stops: &'a [String],
    bytes: Vec<u8>,
    /// How many of the bytes have been given out.
    given: usize,
    /// Where each token ends.
    ends: Vec<usize>,
}

impl<'a> Detokenizer<'a> {
    /// The text ends before the first of `stops` to appear. None may be empty.
    pub fn new(stops: &'a [String]) -> Self {
        Self {
            stops,
            bytes: Vec::new(),
            given: 0,
            ends: Vec::new(),
        }
    }

    /// Gives the text that is now certain, and whether a stop string has ended it.
    pub fn push(&mut self, token: &[u8], is_last: bool) -> (String, bool) {
        self.bytes.extend(token);
        self.ends.push(self.bytes.len());
        let held = &self.bytes[self.given..];
        let stop = self.find_stop(held, |text, stop| text.starts_with(stop));
        let length = match stop {
            Some(offset) => offset,
            None if is_last => held.len(),
            None => {
                let partial_stop = self.find_stop(held, |text, stop| stop.starts_with(text));
                partial_stop
                    .unwrap_or(held.len())
                    .min(whole_characters(held))
            }
        };
        self.given += length;
        let text = String::from_utf8_lossy(&held[..length]).into();
        (text, stop.is_some())
    }

    /// The first offset in `bytes` from which the text `matches` one of the stop strings.
    fn find_stop(&self, bytes: &[u8], matches: fn(&[u8], &[u8]) -> bool) -> Option<usize> {
        (0..bytes.len()).find(|&offset| {
            self.stops
                .iter()
                .any(|stop| matches(&bytes[offset..], stop.as_bytes()))
        })
    }

    /// The tokens all of whose bytes have been given out.
    pub fn tokens_given(&self) -> usize {
        self.ends.partition_point(|&end| end <= self.given)
    }
}

/// The length without a last character that more bytes could complete.
fn whole_characters(bytes: &[u8]) -> usize {
    let Some(last_chunk) = bytes.utf8_chunks().last() else {
        return 0;
    };
    let tail = last_chunk.invalid();
    let is_unfinished = std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    if is_unfinished {
        bytes.len() - tail.len()
    } else {
        bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn any_tokens_give_the_whole_text_up_to_the_first_stop() {
        let stops = ["ab你".to_owned(), "bb".into()];
        let pieces: [&[u8]; 7] = [b"a", b"b", b"ab", b"\xe4", b"\xbd\xa0", b"\xf0\x9f", b"c "];
        for seed in 0..2000 {
            let tokens = Vec::from_iter(
                (0..8)
                    .map(|at| pieces[(Stream::seeded(seed, "tokens").uniform(at) * 7.0) as usize]),
            );
            let mut detokenizer = Detokenizer::new(&stops);
            let mut text = String::new();
            let mut has_stopped = false;
            for (index, token) in tokens.iter().enumerate() {
                let (more, is_stop) = detokenizer.push(token, index == 7);
                text += &more;
                if is_stop {
                    has_stopped = true;
                    break;
                }
            }
            let whole = String::from_utf8_lossy(&tokens.concat()).into_owned();
            let stop = stops.iter().filter_map(|stop| whole.find(stop)).min();
            assert_eq!(text, whole[..stop.unwrap_or(whole.len())], "{tokens:?}");
            assert_eq!(has_stopped, stop.is_some(), "{tokens:?}");
            assert_eq!(has_stopped, detokenizer.tokens_given() < 8, "{tokens:?}");
        }
    }
}
