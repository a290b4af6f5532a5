//! Cuts a stream of rows into overlapping windows, for a program that has no state and whose
//! output at each row depends on `context` rows to either side. The outputs that are kept from the
//! windows, joined, equal the output of one call on the whole stream.

use std::ops::Range;

use crate::Rows;

/// One call's part of a stream. Both ranges count input rows from the start of the stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The rows to give to the program: `kept`, and the context around it.
    pub input: Range<usize>,
    /// The rows whose outputs are exact.
    pub kept: Range<usize>,
}

impl Window {
    /// The window that gives the outputs of the rows `kept`, in a stream of `total_rows`.
    pub fn around(kept: Range<usize>, context: usize, total_rows: usize) -> Self {
        let input = kept.start.saturating_sub(context)..total_rows.min(kept.end + context);
        Self { input, kept }
    }

    /// The windows that cover a whole stream, each of which keeps at most `length` rows.
    pub fn covering(
        total_rows: usize,
        length: usize,
        context: usize,
    ) -> impl Iterator<Item = Self> {
        (0..total_rows).step_by(length).map(move |start| {
            Self::around(start..total_rows.min(start + length), context, total_rows)
        })
    }

    /// The part of the call's output to keep, if each input row gives `outputs_per_row` outputs.
    /// An output may be counted in rows or in floats.
    pub fn kept_outputs(&self, outputs_per_row: usize) -> Range<usize> {
        let start = self.kept.start - self.input.start;
        let end = self.kept.end - self.input.start;
        start * outputs_per_row..end * outputs_per_row
    }
}

/// Makes windows from rows of floats that arrive in pieces, and holds only the rows still needed.
#[derive(Clone, Debug)]
pub struct WindowBuffer {
    channels: usize,
    context: usize,
    /// The stream from `first_row` on.
    values: Vec<f32>,
    first_row: usize,
    /// Earlier windows have kept the outputs of this many rows.
    done_rows: usize,
}

impl WindowBuffer {
    /// An empty buffer for rows of `channels` floats.
    pub fn new(channels: usize, context: usize) -> Self {
        Self {
            channels,
            context,
            values: Vec::new(),
            first_row: 0,
            done_rows: 0,
        }
    }

    /// Adds whole rows. If more outputs can now be computed, gives their window and its input.
    pub fn push(&mut self, values: &[f32], is_last: bool) -> Option<(Window, Rows)> {
        self.values.extend_from_slice(values);
        let total_rows = self.first_row + self.values.len() / self.channels;
        let end = if is_last {
            total_rows
        } else {
            total_rows.saturating_sub(self.context)
        };
        if end <= self.done_rows {
            return None;
        }
        let window = Window::around(self.done_rows..end, self.context, total_rows);
        let input = Rows::floats(self.channels, self.values.clone());

        let first_needed = end.saturating_sub(self.context);
        self.values
            .drain(..(first_needed - self.first_row) * self.channels);
        self.first_row = first_needed;
        self.done_rows = end;
        Some((window, input))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTEXT: usize = 2;

    /// A filter that reads `CONTEXT` rows to either side, with zeros beyond the ends.
    fn moving_sum(rows: &[f32]) -> Vec<f32> {
        let sum = |row: usize| {
            let end = rows.len().min(row + CONTEXT + 1);
            rows[row.saturating_sub(CONTEXT)..end].iter().sum()
        };
        (0..rows.len()).map(sum).collect()
    }

    fn stream() -> Vec<f32> {
        (1..=23).map(|row| (row * row) as f32).collect()
    }

    #[test]
    fn windows_over_a_whole_stream_give_the_output_of_one_call() {
        let stream = stream();
        for length in [1, 5, 23, 40] {
            let mut joined: Vec<f32> = Vec::new();
            for window in Window::covering(stream.len(), length, CONTEXT) {
                joined.extend(&moving_sum(&stream[window.input.clone()])[window.kept_outputs(1)]);
            }
            assert_eq!(joined, moving_sum(&stream));
        }
    }

    #[test]
    fn buffered_windows_give_the_output_of_one_call() {
        let stream = stream();
        for length in [1, 5, 23] {
            let mut buffer = WindowBuffer::new(1, CONTEXT);
            let mut windows: Vec<_> = stream
                .chunks(length)
                .map(|piece| buffer.push(piece, false))
                .collect();
            windows.push(buffer.push(&[], true));
            let mut joined: Vec<f32> = Vec::new();
            for (window, input) in windows.into_iter().flatten() {
                joined.extend(&moving_sum(input.as_floats().unwrap())[window.kept_outputs(1)]);
            }
            assert_eq!(joined, moving_sum(&stream));
        }
    }
}
