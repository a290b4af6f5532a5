//! Finds the added tokens in a text as the tokenizer does: leftmost, then longest.

use std::collections::{BTreeSet, HashSet};

/// The tokenizer's added tokens, indexed for matching.
pub(super) struct Markup<'a> {
    tokens: HashSet<&'a str>,
    /// The characters with which a token can start.
    initials: BTreeSet<char>,
    /// The tokens' lengths in bytes.
    lengths: BTreeSet<usize>,
}

/// One markup token, or all the text between two.
pub(super) struct Run<'t> {
    pub text: &'t str,
    pub is_markup: bool,
}

impl<'a> Markup<'a> {
    pub(super) fn new(tokens: &[&'a str]) -> Self {
        let tokens: HashSet<_> = tokens
            .iter()
            .copied()
            .filter(|token| !token.is_empty())
            .collect();
        Self {
            initials: tokens
                .iter()
                .filter_map(|token| token.chars().next())
                .collect(),
            lengths: tokens.iter().map(|token| token.len()).collect(),
            tokens,
        }
    }

    /// The text in the parts that are never cut: each is a markup token or one character.
    pub(super) fn atoms<'t>(&self, mut text: &'t str) -> impl Iterator<Item = &'t str> {
        std::iter::from_fn(move || {
            let first = text.chars().next()?;
            let mut length = first.len_utf8();
            if self.initials.contains(&first)
                && let Some(token) = self.longest_prefix(text)
            {
                length = token.len();
            }
            let (atom, rest) = text.split_at(length);
            text = rest;
            Some(atom)
        })
    }

    /// The text as markup tokens and the stretches between them.
    pub(super) fn runs<'t>(&self, mut rest: &'t str) -> impl Iterator<Item = Run<'t>> {
        std::iter::from_fn(move || {
            let first = self.atoms(rest).next()?;
            let is_markup = self.tokens.contains(first);
            let length = if is_markup {
                first.len()
            } else {
                self.atoms(rest)
                    .take_while(|atom| !self.tokens.contains(atom))
                    .map(str::len)
                    .sum()
            };
            let text = &rest[..length];
            rest = &rest[length..];
            Some(Run { text, is_markup })
        })
    }

    fn longest_prefix<'t>(&self, text: &'t str) -> Option<&'t str> {
        self.lengths
            .iter()
            .rev()
            .filter_map(|&length| text.get(..length))
            .find(|prefix| self.tokens.contains(prefix))
    }
}
