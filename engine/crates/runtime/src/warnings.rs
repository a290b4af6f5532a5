//! What a request's sender should know about its reply.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

/// The list is bounded because a book in the wrong script has a warning for every sentence.
const MAX_KEPT: usize = 1000;
const MAX_IN_A_LINE: usize = 3;

/// A request's warnings, each once and in order. They may quote the client's text, so never log
/// them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Warnings {
    kept: IndexSet<String>,
    /// How many messages came after the list was full.
    dropped: usize,
}

impl Warnings {
    /// Adds a message, unless the list already has it.
    pub fn push(&mut self, message: String) {
        if self.kept.len() < MAX_KEPT {
            self.kept.insert(message);
        } else if !self.kept.contains(&message) {
            self.dropped += 1;
        }
    }

    /// Adds all of another list's messages, and its count of dropped ones.
    pub fn append(&mut self, other: Self) {
        self.dropped += other.dropped;
        self.extend(other.kept);
    }

    /// Whether there is nothing to tell the client.
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Every message that was kept, and then a count of the others.
    pub fn messages(&self) -> Vec<String> {
        self.first(MAX_KEPT)
    }

    /// The first few messages, in a line that is short enough for a header.
    pub fn line(&self) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        Some(self.first(MAX_IN_A_LINE).join("; "))
    }

    fn first(&self, most: usize) -> Vec<String> {
        let mut messages = Vec::from_iter(self.kept.iter().take(most).cloned());
        let others = self.kept.len() - messages.len() + self.dropped;
        if others > 0 {
            messages.push(format!("and {others} more"));
        }
        messages
    }
}

impl Extend<String> for Warnings {
    fn extend<I: IntoIterator<Item = String>>(&mut self, messages: I) {
        for message in messages {
            self.push(message);
        }
    }
}
