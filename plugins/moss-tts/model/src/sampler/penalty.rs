//! The sets of codes that the penalty applies to.

/// A float holds this many of a set's bits, as a whole number.
const WORD_BITS: usize = 16;

/// Bit sets of the ids that have been generated, side by side.
pub struct PenaltySets {
    ids: usize,
    words: Vec<u16>,
}

impl PenaltySets {
    /// The words in one set of so many ids.
    pub fn words(ids: usize) -> usize {
        ids.div_ceil(WORD_BITS)
    }

    /// Empty sets.
    pub fn new(sets: usize, ids: usize) -> Self {
        Self {
            ids,
            words: vec![0; sets * Self::words(ids)],
        }
    }

    /// A set for each codebook, from the last `window` frames. A window of 0 is all of them.
    pub fn in_window(frames: &[i32], codebooks: usize, ids: usize, window: usize) -> Self {
        let mut sets = Self::new(codebooks, ids);
        let count = if window == 0 { usize::MAX } else { window };
        for frame in frames.rchunks(codebooks).take(count) {
            sets.add(frame);
        }
        sets
    }

    /// Adds each code of a frame to its codebook's set. The codebooks beyond the sets share the
    /// last set. A code that no head can pick is left out.
    pub fn add(&mut self, frame: &[i32]) {
        let set_words = Self::words(self.ids);
        let last_set = self.words.len() - set_words;
        for (book, &code) in frame.iter().enumerate() {
            let id = code as usize;
            if id < self.ids {
                let set = (book * set_words).min(last_set);
                self.words[set + id / WORD_BITS] |= 1 << (id % WORD_BITS);
            }
        }
    }

    /// The sets as the op takes them, with a float for each word.
    pub fn to_row(&self) -> Vec<f32> {
        self.words.iter().map(|&word| word.into()).collect()
    }

    /// Whether a set, in the form that [`Self::to_row`] gives, holds an id.
    pub(super) fn holds(set: &[f32], id: usize) -> bool {
        let word = set[id / WORD_BITS] as u32;
        (word >> (id % WORD_BITS)) & 1 == 1
    }
}
