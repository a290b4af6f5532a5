//! From text to notes, in plain Rust. A speech model would tokenize the text here, and sample ids
//! from a transformer.

use plugin_api::{Finish, FinishReason};

const REST: i32 = 0;

pub struct Melody {
    tune: Vec<i32>,
    frames: usize,
    reason: FinishReason,
}

impl Melody {
    /// A frame for each character, up to `max_new_tokens`. With `ignore_eos` the tune repeats until
    /// that bound.
    pub fn new(text: &str, notes: u32, max_new_tokens: Option<usize>, ignore_eos: bool) -> Self {
        let note = |c: char| {
            if c.is_alphanumeric() {
                (1 + u32::from(c) % (notes - 1)) as i32
            } else {
                REST
            }
        };
        let tune: Vec<_> = text.chars().map(note).collect();
        let bound = max_new_tokens.unwrap_or(tune.len());
        let (frames, reason) = if ignore_eos || bound < tune.len() {
            (bound, FinishReason::Length)
        } else {
            (tune.len(), FinishReason::Stop)
        };
        Self {
            tune,
            frames,
            reason,
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = i32> {
        self.tune.iter().copied().cycle().take(self.frames)
    }

    pub fn finish(&self) -> Finish {
        Finish {
            reason: self.reason,
            input_tokens: self.tune.len(),
            output_tokens: self.frames,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_melody_ends_with_its_text_or_at_its_bound() {
        let play = |max_new_tokens, ignore_eos| {
            let melody = Melody::new("a b", 9, max_new_tokens, ignore_eos);
            (melody.notes().collect::<Vec<_>>(), melody.finish().reason)
        };
        assert_eq!(play(None, false), (vec![2, REST, 3], FinishReason::Stop));
        assert_eq!(play(Some(5), false), (vec![2, REST, 3], FinishReason::Stop));
        assert_eq!(play(Some(2), false), (vec![2, REST], FinishReason::Length));
        assert_eq!(
            play(Some(5), true),
            (vec![2, REST, 3, 2, REST], FinishReason::Length)
        );
    }
}
