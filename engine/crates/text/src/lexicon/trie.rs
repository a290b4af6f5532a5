//! Finds the longest key at the start of a text that may be incomplete.

use std::collections::BTreeMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::decompose_canonical;

use super::boundary::{is_emoji_selector, is_mark, is_word_boundary};
use crate::chars::{count_line_ends, is_unspaced};

/// A longer run of whitespace between two words ends a phrase, which bounds the text held back.
const MAX_GAP_CHARS: usize = 200;

#[derive(Default, Debug)]
pub struct Trie {
    /// Empty, or a root for each [`Case`] and then the other nodes.
    nodes: Vec<Node>,
}

#[derive(Default, Debug)]
struct Node {
    children: BTreeMap<char, usize>,
    /// What to say, if a key ends here.
    spoken: Option<String>,
}

/// How a key matches. The value is the index of the root under which such keys are kept.
#[derive(Clone, Copy)]
enum Case {
    Insensitive = 0,
    Sensitive = 1,
}

pub struct Match<'a> {
    /// How much of the text the key covers.
    pub key_bytes: usize,
    pub spoken: &'a str,
}

/// The answer depends on text that has not come yet.
pub struct NeedMoreText;

/// How far a search has come, in the trie and in the text.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    node: &'a Node,
    offset: usize,
    /// The last character that was matched, other than a combining mark.
    last: char,
}

enum Step<'a> {
    Moved(Cursor<'a>),
    /// No key goes on as the text does.
    Mismatch,
    EndOfText,
}

impl Trie {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The key must have single spaces between its words.
    pub fn insert(&mut self, key: &str, spoken: &str) {
        if self.nodes.is_empty() {
            self.nodes = vec![Node::default(), Node::default()];
        }
        let case = if key.contains(char::is_uppercase) {
            Case::Sensitive
        } else {
            Case::Insensitive
        };
        // Text is decomposed one character at a time, which can leave the marks of the composed
        // and the decomposed form in different orders. So every form of the key is inserted.
        let forms: [String; 3] = [key.nfc().collect(), key.nfd().collect(), key.into()];
        for form in forms {
            let mut index = case as usize;
            for c in form.chars() {
                for_each_label(c, case, |label| index = self.child_or_insert(index, label));
            }
            self.nodes[index].spoken = Some(spoken.into());
        }
    }

    fn child_or_insert(&mut self, parent: usize, label: char) -> usize {
        let unused = self.nodes.len();
        let child = *self.nodes[parent].children.entry(label).or_insert(unused);
        if child == unused {
            self.nodes.push(Node::default());
        }
        child
    }

    /// The longest key that `text` starts with. `is_final` says that no more text will come. The
    /// trie must not be empty.
    pub fn longest_match(
        &self,
        text: &str,
        is_final: bool,
    ) -> Result<Option<Match<'_>>, NeedMoreText> {
        let insensitive = self.longest_in_case(text, Case::Insensitive, is_final)?;
        let sensitive = self.longest_in_case(text, Case::Sensitive, is_final)?;
        let key_bytes = |found: &Option<Match>| found.as_ref().map(|found| found.key_bytes);
        if key_bytes(&insensitive) > key_bytes(&sensitive) {
            Ok(insensitive)
        } else {
            Ok(sensitive)
        }
    }

    fn longest_in_case(
        &self,
        text: &str,
        case: Case,
        is_final: bool,
    ) -> Result<Option<Match<'_>>, NeedMoreText> {
        let mut cursor = Cursor {
            node: &self.nodes[case as usize],
            offset: 0,
            last: ' ',
        };
        let mut longest = None;
        loop {
            let next = text[cursor.offset..].chars().next();
            if let Some(spoken) = &cursor.node.spoken
                && next.is_none_or(|next| is_word_boundary(cursor.last, next))
            {
                longest = Some(Match {
                    key_bytes: cursor.offset,
                    spoken,
                });
            }
            let step = match next {
                None => Step::EndOfText,
                Some(c) if c.is_whitespace() => self.step_over_gap(cursor, text, case),
                Some(c)
                    if is_emoji_selector(c)
                        && text[..cursor.offset].ends_with(is_emoji_selector) =>
                {
                    // A selector takes no edge, so a run of selectors would be held without end.
                    Step::Mismatch
                }
                Some(c) => self.step_over_char(cursor, c, case),
            };
            match step {
                Step::Moved(moved) => cursor = moved,
                Step::EndOfText if !is_final => return Err(NeedMoreText),
                Step::EndOfText | Step::Mismatch => return Ok(longest),
            }
        }
    }

    fn step_over_char<'a>(&'a self, cursor: Cursor<'a>, c: char, case: Case) -> Step<'a> {
        let mut node = Some(cursor.node);
        for_each_label(c, case, |label| {
            node = node.and_then(|node| self.child(node, label))
        });
        let Some(node) = node else {
            return Step::Mismatch;
        };
        Step::Moved(Cursor {
            node,
            offset: cursor.offset + c.len_utf8(),
            last: if is_mark(c) { cursor.last } else { c },
        })
    }

    /// Steps over a run of whitespace. The run matches a space in a key. In a script without
    /// spaces, the run may also be a line that was wrapped within a word.
    fn step_over_gap<'a>(&'a self, cursor: Cursor<'a>, text: &str, case: Case) -> Step<'a> {
        let after_space = self.child(cursor.node, ' ');
        let may_be_wrapped = is_unspaced(cursor.last) && !cursor.node.children.is_empty();
        if after_space.is_none() && !may_be_wrapped {
            return Step::Mismatch;
        }
        let Some(gap) = Gap::within_phrase(&text[cursor.offset..]) else {
            return Step::Mismatch;
        };
        let offset = cursor.offset + gap.bytes;
        let Some(next) = text[offset..].chars().next() else {
            return Step::EndOfText;
        };
        if let Some(node) = after_space {
            return Step::Moved(Cursor {
                node,
                offset,
                last: ' ',
            });
        }
        if gap.line_ends == 1 && is_unspaced(next) {
            return self.step_over_char(
                Cursor {
                    offset,
                    last: next,
                    ..cursor
                },
                next,
                case,
            );
        }
        Step::Mismatch
    }

    fn child(&self, parent: &Node, label: char) -> Option<&Node> {
        parent.children.get(&label).map(|&index| &self.nodes[index])
    }
}

/// A run of whitespace.
struct Gap {
    bytes: usize,
    line_ends: usize,
}

impl Gap {
    /// The gap that `text` starts with, unless the gap ends a paragraph or is too long.
    fn within_phrase(text: &str) -> Option<Self> {
        let mut gap = Self {
            bytes: 0,
            line_ends: 0,
        };
        let mut previous = ' ';
        for (index, c) in text.chars().take_while(|c| c.is_whitespace()).enumerate() {
            gap.bytes += c.len_utf8();
            gap.line_ends += count_line_ends(previous, c);
            if gap.line_ends > 1 || index == MAX_GAP_CHARS {
                return None;
            }
            previous = c;
        }
        Some(gap)
    }
}

/// Calls `emit` with the label of each edge that stands for `c` in the trie.
fn for_each_label(c: char, case: Case, mut emit: impl FnMut(char)) {
    decompose_canonical(c, |part| match (part, case) {
        _ if is_emoji_selector(part) => {}
        ('’', _) => emit('\''),
        // A capital sigma has two lowercase forms.
        ('ς', Case::Insensitive) => emit('σ'),
        (_, Case::Insensitive) => {
            for lowercase in part.to_lowercase() {
                emit(lowercase);
            }
        }
        (_, Case::Sensitive) => emit(part),
    });
}
