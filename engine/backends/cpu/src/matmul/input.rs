//! The rows that a matmul reads.

/// Rows of floats, and the window of them that each output row reads.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    /// The rows, from the first channel that the matrix reads.
    pub values: &'a [f32],
    /// Computes the rows, in place of `values`. Only a matrix of integers takes this.
    pub write: Option<WriteRows<'a>>,
    /// The floats from one row to the next.
    pub row_len: usize,
    /// For each output row, the row of its first tap.
    pub starts: &'a [usize],
    /// The rows from one tap to the next.
    pub dilation: usize,
}

/// Fills a slice with whole rows, starting at the row with the given number.
pub(crate) type WriteRows<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);
