//! From the alignment heads' attention to the position at which each token is spoken.

use plugin_api::{Result, Rows};

const LANES: usize = 8;

/// How well each token matches each position of the audio, summed over the alignment heads.
pub struct Matches {
    positions: usize,
    /// A row of positions for each token.
    scores: Vec<f32>,
}

impl Matches {
    /// `queries` and `keys` have an entry for each head. Only the first `positions` keys count.
    pub fn new(queries: &[Rows], keys: &[Rows], positions: usize) -> Result<Self> {
        let tokens = queries.first().map_or(0, Rows::len);
        let mut scores = vec![0.0; tokens * positions];
        let mut weights = vec![0.0; positions];
        for (queries, keys) in queries.iter().zip(keys) {
            let size = queries.channels;
            let rows = scores.chunks_mut(positions);
            for (query, row) in queries.as_floats()?.chunks(size).zip(rows) {
                attend(query, keys.as_floats()?, &mut weights);
                for (score, weight) in row.iter_mut().zip(&weights) {
                    *score += weight;
                }
            }
        }
        // Every position then counts equally, however little attention it gets.
        for position in 0..positions {
            let column = scores.iter().skip(position).step_by(positions);
            let norm = column.map(|score| score * score).sum::<f32>().sqrt();
            for score in scores.iter_mut().skip(position).step_by(positions) {
                *score /= norm.max(f32::MIN_POSITIVE);
            }
        }
        Ok(Self { positions, scores })
    }

    /// Each token's first position, by dynamic time warping: the path with the best sum of scores
    /// that goes from the first token and position to the last, and never turns back.
    pub fn first_positions(&self) -> Vec<usize> {
        let width = self.positions;
        let mut steps = Vec::with_capacity(self.scores.len());
        // The best sums up to each position, in the row before and in this row. Each begins with a
        // place before the first position.
        let mut above = vec![f32::NEG_INFINITY; width + 1];
        above[0] = 0.0;
        for row in self.scores.chunks(width) {
            let mut sums = vec![f32::NEG_INFINITY; width + 1];
            for (at, score) in row.iter().enumerate() {
                let (step, sum) = if above[at] >= above[at + 1].max(sums[at]) {
                    (Step::Both, above[at])
                } else if above[at + 1] > sums[at] {
                    (Step::NextToken, above[at + 1])
                } else {
                    (Step::NextPosition, sums[at])
                };
                sums[at + 1] = sum + score;
                steps.push(step);
            }
            above = sums;
        }

        let mut firsts = vec![0; self.scores.len() / width];
        let mut tokens_left = firsts.len();
        let mut positions_left = width;
        while tokens_left > 0 && positions_left > 0 {
            firsts[tokens_left - 1] = positions_left - 1;
            let step = steps[(tokens_left - 1) * width + positions_left - 1];
            if step != Step::NextPosition {
                tokens_left -= 1;
            }
            if step != Step::NextToken {
                positions_left -= 1;
            }
        }
        firsts
    }
}

/// How the path came to a cell.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    NextToken,
    NextPosition,
    Both,
}

/// Fills `weights` with one query's attention to the first keys.
fn attend(query: &[f32], keys: &[f32], weights: &mut [f32]) {
    let scale = (query.len() as f32).sqrt().recip();
    for (weight, key) in weights.iter_mut().zip(keys.chunks(query.len())) {
        *weight = scale * dot(query, key);
    }
    let top = weights.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for weight in weights.iter_mut() {
        *weight = (*weight - top).exp();
    }
    let total: f32 = weights.iter().sum();
    for weight in weights {
        *weight /= total;
    }
}

/// Sums in several lanes, so that the compiler can vectorise the loop.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a_runs, a_rest) = a.as_chunks::<LANES>();
    let (b_runs, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a_runs.iter().zip(b_runs) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    sums.iter().sum::<f32>() + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_hot(indices: &[usize]) -> Rows {
        let mut values = vec![0.0; 3 * indices.len()];
        for (row, index) in indices.iter().enumerate() {
            values[3 * row + index] = 5.0;
        }
        Rows::floats(3, values)
    }

    #[test]
    fn each_token_begins_where_its_attention_does() {
        let queries = one_hot(&[0, 1, 2]);
        let keys = one_hot(&[0, 0, 0, 1, 2, 2, 0, 0]);
        let firsts = Matches::new(&[queries], &[keys], 6)
            .unwrap()
            .first_positions();
        assert_eq!(firsts[0], 0);
        assert!((2..=3).contains(&firsts[1]), "{firsts:?}");
        assert!((3..=4).contains(&firsts[2]), "{firsts:?}");
    }

    #[test]
    fn more_tokens_than_positions_share_them() {
        let matches = Matches::new(&[one_hot(&[0, 0, 1, 1])], &[one_hot(&[0])], 1).unwrap();
        assert_eq!(matches.first_positions(), [0; 4]);
    }
}
