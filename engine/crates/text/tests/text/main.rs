mod cutter;
mod files;
mod lexicon;
mod markup;

use fastrand::Rng;

/// Up to `most` of `parts`, in any order.
fn jumble(rng: &mut Rng, parts: &[&str], most: usize) -> String {
    (0..rng.usize(..=most))
        .map(|_| parts[rng.usize(..parts.len())])
        .collect()
}

/// `text` in pieces, some of them empty.
fn pieces<'a>(rng: &mut Rng, mut text: &'a str) -> Vec<&'a str> {
    let (mut pieces, longest) = (Vec::new(), rng.usize(1..20));
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.ceil_char_boundary(rng.usize(..=longest)));
        pieces.push(piece);
        text = rest;
    }
    pieces
}
