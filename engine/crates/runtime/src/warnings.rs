//! What a request's sender should know about its reply.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

/// A book in the wrong script has a warning for every sentence.
const MOST_KEPT: usize = 1000;

/// Each message once, in order. They may quote the client's text, so they are not for the log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Warnings {
    kept: IndexSet<String>,
    /// How many more there were.
    dropped: usize,
}

impl Warnings {
    pub fn push(&mut self, message: String) {
        if self.kept.len() < MOST_KEPT {
            self.kept.insert(message);
        } else if !self.kept.contains(&message) {
            self.dropped += 1;
        }
    }

    pub fn append(&mut self, other: Self) {
        self.dropped += other.dropped;
        self.extend(other.kept);
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Every message that was kept, and then a count of the others.
    pub fn messages(&self) -> Vec<String> {
        self.first(MOST_KEPT)
    }

    /// The first few messages, in a line that is short enough for a header.
    pub fn line(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.first(3).join("; "))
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
