//! The delay pattern: row `r` holds codebook `i`'s code of frame `r - i`.

use std::ops::Range;

use crate::rows::Layout;

/// All the rows that some frames reach into, without their text ids.
pub fn delayed(frames: &[i32], Layout { codebooks, pad }: Layout) -> Vec<i32> {
    let rows = frames.len() / codebooks + codebooks - 1;
    let mut codes = vec![pad; rows * codebooks];
    for (index, frame) in frames.chunks(codebooks).enumerate() {
        for (book, &code) in frame.iter().enumerate() {
            codes[(index + book) * codebooks + book] = code;
        }
    }
    codes
}

/// The rows of the reply's audio so far.
pub struct Pattern {
    layout: Layout,
    codes: Vec<i32>,
    /// The number of frames that the speech goes on from, if it does.
    prefix: Option<usize>,
    /// The number of frames, once the model has chosen it.
    end: Option<usize>,
}

impl Pattern {
    /// A prefix gives as many rows as it has frames. The model fills in the later codes of its last
    /// frames.
    pub fn new(layout: Layout, prefix: Option<&[i32]>) -> Self {
        let codes = match prefix {
            Some(frames) => delayed(frames, layout)[..frames.len()].to_vec(),
            None => Vec::new(),
        };
        Self {
            layout,
            codes,
            prefix: prefix.map(|frames| frames.len() / layout.codebooks),
            end: None,
        }
    }

    pub fn codes(&self) -> &[i32] {
        &self.codes
    }

    pub fn rows(&self) -> usize {
        self.codes.len() / self.layout.codebooks
    }

    /// How many frames are left out of the audio. The publisher cuts the prefix, and one frame
    /// more.
    pub fn unheard(&self) -> usize {
        self.prefix.map_or(0, |frames| frames + 1)
    }

    /// Whether the next row's frame may be the last. At least one must be heard.
    pub fn may_end(&self, min_frames: usize) -> bool {
        (self.rows() + 1).saturating_sub(self.unheard()) >= min_frames.max(1)
    }

    /// Adds a row, and gives its codes. A codebook whose frame is before the start or after the end
    /// has the pad.
    pub fn push(&mut self, ends: bool, picks: &[i32]) -> Vec<i32> {
        let row = self.rows();
        if ends && self.end.is_none() {
            self.end = Some(row + 1);
        }
        let mut codes = picks.to_vec();
        for (book, code) in codes.iter_mut().enumerate() {
            let is_before_start = row < book;
            let is_after_end = self.end.is_some_and(|end| row >= end + book);
            if is_before_start || is_after_end {
                *code = self.layout.pad;
            }
        }
        self.codes.extend(&codes);
        codes
    }

    /// Whether the end has been chosen, so that further rows only finish the delayed codebooks.
    pub fn is_draining(&self) -> bool {
        self.end.is_some()
    }

    /// How many frames have a code of every codebook.
    pub fn complete_frames(&self) -> usize {
        self.rows().saturating_sub(self.layout.codebooks - 1)
    }

    pub fn has_ended(&self) -> bool {
        self.end == Some(self.complete_frames())
    }

    /// The codes of some complete frames, with the delay undone.
    pub fn frames(&self, range: Range<usize>) -> Vec<i32> {
        let codebooks = self.layout.codebooks;
        let mut codes = Vec::with_capacity(range.len() * codebooks);
        for frame in range {
            for book in 0..codebooks {
                codes.push(self.codes[(frame + book) * codebooks + book]);
            }
        }
        codes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_round_trip(codebooks: usize, count: usize, prefix: Option<usize>) {
        let layout = Layout { codebooks, pad: -7 };
        let frames: Vec<i32> = (0..(count * codebooks) as i32).collect();
        let rows = delayed(&frames, layout);
        let mut pattern = Pattern::new(layout, prefix.map(|prefix| &frames[..prefix * codebooks]));
        while !pattern.has_ended() {
            let row = pattern.rows();
            let expected = &rows[row * codebooks..][..codebooks];
            assert_eq!(pattern.may_end(0), prefix != Some(row));
            // What is picked outside the frames, or after the first end, does not count.
            let picks: Vec<i32> = expected.iter().map(|&code| code.max(0)).collect();
            assert_eq!(pattern.push(row + 1 >= count, &picks), expected);
        }
        assert_eq!(pattern.frames(0..pattern.complete_frames()), frames);
    }

    #[test]
    fn the_delayed_rows_of_any_frames_give_those_frames_back_from_any_prefix() {
        for codebooks in 2..6 {
            for count in 1..9 {
                check_round_trip(codebooks, count, None);
                for prefix in 1..count - 1 {
                    check_round_trip(codebooks, count, Some(prefix));
                }
            }
        }
    }
}
