//! Arithmetic on one row of logits. It runs for every token on the scheduler's thread, so the loops
//! are written for the compiler to vectorise.

use std::ops::Range;

/// A logit this far below the largest adds less than a billionth to the softmax's sum.
const NEGLIGIBLE: f32 = 21.0;
const LANES: usize = 16;

/// Gives some tokens a probability of 0. The range may reach beyond the vocabulary.
pub fn forbid(logits: &mut [f32], tokens: Range<usize>) {
    let end = tokens.end.min(logits.len());
    logits[tokens.start.min(end)..end].fill(f32::NEG_INFINITY);
}

/// The largest logit, or minus infinity if there is none.
pub fn largest(logits: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    let (runs, rest) = logits.as_chunks::<LANES>();
    let mut tops = [f32::NEG_INFINITY; LANES];
    for run in runs {
        tops = std::array::from_fn(|lane| larger(tops[lane], run[lane]));
    }
    tops.iter()
        .chain(rest)
        .copied()
        .fold(f32::NEG_INFINITY, larger)
}

/// The logarithm of the softmax's divisor. A logit less this is its token's log-probability.
pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let top = largest(logits);
    if top == f32::NEG_INFINITY {
        return top;
    }
    let floor = top - NEGLIGIBLE;
    let mut sum = 0.0;
    for &logit in logits {
        if logit > floor {
            sum += f64::from((logit - top).exp());
        }
    }
    top + sum.ln() as f32
}

/// The probability that the next token is one of `tokens`.
pub fn probability(logits: &[f32], tokens: &[i32]) -> f32 {
    let total = log_sum_exp(logits);
    tokens
        .iter()
        .map(|&token| (logits[token as usize] - total).exp())
        .sum()
}

/// Picks a token. `draw` is uniform in [0, 1), and plays no part at a temperature of 0.
pub fn pick(logits: &[f32], temperature: f32, draw: f32) -> usize {
    let top = largest(logits);
    let likeliest = logits.iter().position(|&logit| logit == top).unwrap_or(0);
    if temperature <= 0.0 {
        return likeliest;
    }
    let weight = |logit: f32| f64::from(((logit - top) / temperature).exp());
    let total: f64 = logits.iter().map(|&logit| weight(logit)).sum();
    let mut left = f64::from(draw) * total;
    for (token, &logit) in logits.iter().enumerate() {
        left -= weight(logit);
        if left < 0.0 {
            return token;
        }
    }
    likeliest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_softmax_sum_skips_forbidden_tokens() {
        let mut logits = vec![2.0; 40];
        forbid(&mut logits, 4..100);
        assert!((log_sum_exp(&logits) - (2.0 + 4f32.ln())).abs() < 1e-6);
        assert_eq!(log_sum_exp(&logits[4..]), f32::NEG_INFINITY);
    }

    #[test]
    fn draws_follow_the_tempered_probabilities() {
        let logits = [f32::NEG_INFINITY, 0.0, 3f32.ln()];
        assert_eq!(pick(&logits, 0.0, 0.0), 2);
        assert_eq!(pick(&logits, 1.0, 0.0), 1);
        assert_eq!(pick(&logits, 1.0, 0.24), 1);
        assert_eq!(pick(&logits, 1.0, 0.26), 2);
        assert_eq!(pick(&logits, 0.5, 0.09), 1);
        assert_eq!(pick(&logits, 0.5, 0.11), 2);
    }
}
