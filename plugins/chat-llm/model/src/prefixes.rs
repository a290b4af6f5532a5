//! Lets a turn of a conversation start from the KV cache of the turn before it.
//!
//! A state is kept under the digest of its tokens, so whatever is found is right. A turn keeps its
//! state after its prompt and after its reply. In a later prompt, those places lie at known distances
//! from the tokens that end messages.

use plugin_api::{Io, Lane};
use sha2::{Digest, Sha256};

/// How many of a prompt's latest messages are searched for a state.
const SEARCHED_MESSAGES: usize = 4;
/// A first message of fewer tokens is not worth a step of its own.
const MIN_FIRST_MESSAGE_TOKENS: usize = 32;

/// The starts of one prompt whose states may be cached.
pub struct Prefixes<'a> {
    prompt: &'a [i32],
    /// The position of each token that ends a message.
    message_ends: Vec<usize>,
}

impl<'a> Prefixes<'a> {
    pub fn new(prompt: &'a [i32], end_ids: &[i32]) -> Self {
        let positions = 0..prompt.len();
        Self {
            prompt,
            message_ends: positions
                .filter(|&at| end_ids.contains(&prompt[at]))
                .collect(),
        }
    }

    /// The length of the first message, if it is long and others follow it.
    pub fn first_message_end(&self) -> Option<usize> {
        match self.message_ends[..] {
            [first, _, ..] if first >= MIN_FIRST_MESSAGE_TOKENS => Some(first),
            _ => None,
        }
    }

    /// Starts `lane` from the longest prefix that is cached, and returns its length, or else 0.
    pub async fn recall_longest(&self, io: &Io, lane: &Lane) -> usize {
        for length in self.lengths() {
            if io.recall_state(&key(&self.prompt[..length]), [lane]).await {
                return length;
            }
        }
        0
    }

    /// The lengths at which an earlier turn may have kept its state, longest first.
    fn lengths(&self) -> Vec<usize> {
        let Some((last_end, earlier_ends)) = self.message_ends.split_last() else {
            return Vec::new();
        };
        // Every prompt goes on for the same few tokens after its last message, to open the reply.
        let opening = self.prompt.len() - last_end;
        let mut lengths = Vec::new();
        for &end in earlier_ends.iter().rev().take(SEARCHED_MESSAGES) {
            lengths.extend([end + opening, end]);
        }
        lengths.extend(self.first_message_end());
        lengths.dedup();
        lengths
    }
}

/// Offers the state of `lane`, which has read exactly `tokens`, to the stage's cache.
pub async fn keep(io: &Io, lane: &Lane, tokens: &[i32]) {
    io.keep_state(&key(tokens), [lane]).await;
}

fn key(tokens: &[i32]) -> String {
    let bytes: Vec<u8> = tokens.iter().flat_map(|id| id.to_le_bytes()).collect();
    format!("{:?}", &Sha256::digest(bytes)[..])
}
