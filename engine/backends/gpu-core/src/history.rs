//! Where each lane's histories are in the buffer that holds them all.
//!
//! A lane holds all the model's histories, one after the other. Each history is a ring buffer.

use std::collections::HashMap;

use plugin_api::blueprint::{History, HistoryId};

use crate::device::{VECTOR_WORDS, WORD_BYTES};

pub(crate) struct HistoryRings {
    histories: Vec<History>,
    /// Where each history starts in a lane, in words.
    starts: Vec<usize>,
    lane_words: usize,
    /// For each lane that has used a history, the row of each history that is written next.
    pub heads: HashMap<usize, Vec<usize>>,
}

impl HistoryRings {
    pub fn new(histories: &[History]) -> Self {
        let mut starts = Vec::new();
        let mut lane_words = 0;
        for history in histories {
            starts.push(lane_words);
            lane_words += (history.rows * history.channels).next_multiple_of(VECTOR_WORDS);
        }
        Self {
            histories: histories.to_vec(),
            starts,
            lane_words,
            heads: HashMap::new(),
        }
    }

    pub fn lane_bytes(&self) -> usize {
        WORD_BYTES * self.lane_words
    }

    /// The word at which a lane's history starts.
    pub fn base(&self, lane: usize, history: HistoryId) -> usize {
        lane * self.lane_words + self.starts[history.0]
    }

    /// Moves a history's head on by `rows`, and returns where the head was.
    pub fn advance(&mut self, lane: usize, history: HistoryId, rows: usize) -> usize {
        let heads = self
            .heads
            .entry(lane)
            .or_insert_with(|| vec![0; self.histories.len()]);
        let head = heads[history.0];
        heads[history.0] = (head + rows) % self.histories[history.0].rows;
        head
    }
}
