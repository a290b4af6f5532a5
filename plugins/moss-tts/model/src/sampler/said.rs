//! The sets of codes that the penalty applies to.

use plugin_api::Rows;

/// A float holds this many of a set's bits, as a whole number.
const WORD_BITS: usize = 16;

pub struct Said {
    ids: usize,
    words: Vec<u16>,
}

impl Said {
    /// Of one set.
    pub fn words(ids: usize) -> usize {
        ids.div_ceil(WORD_BITS)
    }

    pub fn new(sets: usize, ids: usize) -> Self {
        Self {
            ids,
            words: vec![0; sets * Self::words(ids)],
        }
    }

    /// A set for each codebook, from the last `window` frames. A window of 0 is all of them.
    pub fn in_window(frames: &[i32], books: usize, ids: usize, window: usize) -> Self {
        let mut said = Self::new(books, ids);
        frames
            .rchunks(books)
            .take(if window == 0 { usize::MAX } else { window })
            .for_each(|frame| said.add(frame));
        said
    }

    /// The codebooks beyond the sets share the last. A code that no head can pick is left out.
    pub fn add(&mut self, frame: &[i32]) {
        let (each, all) = (Self::words(self.ids), self.words.len());
        for (book, id) in frame
            .iter()
            .map(|&code| code as usize)
            .enumerate()
            .filter(|(_, id)| *id < self.ids)
        {
            self.words[(book * each).min(all - each) + id / WORD_BITS] |= 1 << (id % WORD_BITS);
        }
    }

    pub fn to_row(&self) -> Rows {
        Rows::floats(
            self.words.len(),
            self.words.iter().map(|&word| word.into()).collect(),
        )
    }

    pub(super) fn holds(set: &[f32], id: usize) -> bool {
        set[id / WORD_BITS] as u32 >> (id % WORD_BITS) & 1 == 1
    }
}
