//! Random texts and random cuts, for the tests that cutting a text changes nothing.

use fastrand::Rng;

/// Joins up to `max_count` picks from `parts`.
pub fn random_text(rng: &mut Rng, parts: &[&str], max_count: usize) -> String {
    let count = rng.usize(..=max_count);
    (0..count)
        .map(|_| parts[rng.usize(..parts.len())])
        .collect()
}

/// Cuts `text` into pieces, some of which are empty.
pub fn random_pieces<'a>(rng: &mut Rng, mut text: &'a str) -> Vec<&'a str> {
    let max_bytes = rng.usize(1..20);
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.ceil_char_boundary(rng.usize(..=max_bytes)));
        pieces.push(piece);
        text = rest;
    }
    pieces
}
