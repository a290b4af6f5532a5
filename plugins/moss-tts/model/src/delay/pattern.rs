//! The delay pattern: row `r` holds codebook `i`'s code of frame `r - i`.

use std::ops::Range;

use plugin_api::Rows;

use crate::rows::Layout;

/// All the rows that some frames reach into, without their text ids.
pub fn delayed(frames: &[i32], Layout { books, pad }: Layout) -> Vec<i32> {
    let code = |at: usize| {
        (at / books)
            .checked_sub(at % books)
            .and_then(|frame| frames.get(frame * books + at % books))
    };
    (0..frames.len() + (books - 1) * books)
        .map(|at| code(at).copied().unwrap_or(pad))
        .collect()
}

/// The rows of the reply's audio so far.
pub struct Pattern {
    layout: Layout,
    codes: Vec<i32>,
    /// The frames that it goes on from, if it does.
    prefix: Option<usize>,
    /// The number of frames, once the model has chosen it.
    end: Option<usize>,
}

impl Pattern {
    /// A prefix gives as many rows as it has frames. The model fills in the later codes of its last frames.
    pub fn new(layout: Layout, prefix: Option<&[i32]>) -> Self {
        let codes = prefix.map_or(Vec::new(), |frames| {
            delayed(frames, layout)[..frames.len()].into()
        });
        Self {
            layout,
            codes,
            prefix: prefix.map(|frames| frames.len() / layout.books),
            end: None,
        }
    }

    pub fn codes(&self) -> &[i32] {
        &self.codes
    }

    pub fn rows(&self) -> usize {
        self.codes.len() / self.layout.books
    }

    /// The publisher cuts the prefix from the audio, and one frame more.
    pub fn unheard(&self) -> usize {
        self.prefix.map_or(0, |frames| frames + 1)
    }

    /// Whether the next row's frame may be the last. At least one must be heard.
    pub fn may_end(&self, min_frames: usize) -> bool {
        (self.rows() + 1).saturating_sub(self.unheard()) >= min_frames.max(1)
    }

    /// Adds a row, and gives its codes. A codebook whose frame is before the start or after the end has the pad.
    pub fn push(&mut self, ends: bool, picks: &[i32]) -> Vec<i32> {
        let row = self.rows();
        self.end = self.end.or(ends.then_some(row + 1));
        let is_live = |book| {
            row.checked_sub(book)
                .is_some_and(|frame| self.end.is_none_or(|end| frame < end))
        };
        let codes: Vec<_> = picks
            .iter()
            .enumerate()
            .map(|(book, &code)| if is_live(book) { code } else { self.layout.pad })
            .collect();
        self.codes.extend(&codes);
        codes
    }

    pub fn is_draining(&self) -> bool {
        self.end.is_some()
    }

    pub fn complete_frames(&self) -> usize {
        self.rows().saturating_sub(self.layout.books - 1)
    }

    pub fn has_ended(&self) -> bool {
        self.end == Some(self.complete_frames())
    }

    /// They must be complete.
    pub fn frames(&self, range: Range<usize>) -> Rows {
        let books = self.layout.books;
        Rows::ids(
            books,
            range
                .flat_map(|frame| {
                    (0..books).map(move |book| self.codes[(frame + book) * books + book])
                })
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delayed_rows_of_any_frames_give_those_frames_back_from_any_prefix() {
        for (books, count) in (2..6).flat_map(|books| (1..9).map(move |count| (books, count))) {
            let (layout, frames) = (
                Layout { books, pad: -7 },
                Vec::from_iter(0..(count * books) as i32),
            );
            let rows = delayed(&frames, layout);
            for prefix in [None].into_iter().chain((1..count.max(2) - 1).map(Some)) {
                let mut pattern =
                    Pattern::new(layout, prefix.map(|prefix| &frames[..prefix * books]));
                while !pattern.has_ended() {
                    let (row, picks) = (
                        pattern.rows(),
                        rows.chunks(books).nth(pattern.rows()).unwrap(),
                    );
                    assert_eq!(pattern.may_end(0), prefix != Some(row));
                    // What is picked outside the frames, or after the first end, does not count.
                    assert_eq!(
                        pattern.push(
                            row + 1 >= count,
                            &Vec::from_iter(picks.iter().map(|&code| code.max(0)))
                        ),
                        picks
                    );
                }
                assert_eq!(
                    pattern.frames(0..pattern.complete_frames()),
                    Rows::ids(books, frames.clone())
                );
            }
        }
    }
}
