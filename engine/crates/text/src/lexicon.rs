//! Rewrites words and phrases into what should be said for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

use crate::letters::{is_hangul_syllable, is_unspaced, line_ends};

/// In characters. A wider gap between two words ends a phrase, which bounds what is held back.
const WIDEST_GAP: usize = 200;

/// A key with a capital letter matches exactly, any other in any case. The longest match wins, then the exact one.
#[derive(Default, Clone, Debug)]
pub struct Lexicon {
    /// A trie with a root for each `Case`, or nothing.
    nodes: Arc<[Node]>,
}

#[derive(Default, Debug)]
struct Node {
    next: BTreeMap<char, usize>,
    spoken: Option<String>,
}

#[derive(Clone, Copy)]
enum Case {
    Any,
    Exact,
}

/// The answer depends on text that has not come yet.
struct Undecided;

impl Lexicon {
    pub fn new(entries: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut nodes: Vec<Node> = Vec::new();
        for (key, spoken) in entries {
            let key = Vec::from_iter(key.split_whitespace()).join(" ");
            if key.chars().all(|c| c == ' ' || is_emoji_selector(c)) {
                return Err(format!("has a blank key, for {spoken:?}"));
            }
            nodes.resize_with(nodes.len().max(2), Node::default);
            let case = if key.contains(char::is_uppercase) {
                Case::Exact
            } else {
                Case::Any
            };
            // Text is decomposed a character at a time, which can leave the marks of the two forms in different orders.
            for form in [key.nfc().collect(), key.nfd().collect(), key] {
                let mut at = case as usize;
                for c in form.chars() {
                    spell(c, case, |c| {
                        let fresh = nodes.len();
                        at = *nodes[at].next.entry(c).or_insert(fresh);
                        nodes.resize_with(fresh.max(at + 1), Node::default);
                    });
                }
                nodes[at].spoken = Some(spoken.clone());
            }
        }
        Ok(Self {
            nodes: nodes.into(),
        })
    }

    pub fn rewrite(&self, text: &str) -> String {
        let mut rewriter = Rewriter::new(self.clone());
        rewriter.push(text) + &rewriter.finish()
    }

    /// The length of the longest key that `text` starts with, and what to say for it.
    fn longest(
        &self,
        text: &str,
        case: Case,
        is_all: bool,
    ) -> Result<Option<(usize, &str)>, Undecided> {
        let (mut node, mut found, mut at, mut last) = (&self.nodes[case as usize], None, 0, ' ');
        loop {
            let next = text[at..].chars().next();
            if next.is_none() && !is_all {
                return Err(Undecided);
            }
            if let Some(spoken) = node
                .spoken
                .as_deref()
                .filter(|_| next.is_none_or(|next| is_boundary(last, next)))
            {
                found = Some((at, spoken));
            }
            let Some(next) = next else { return Ok(found) };
            if next.is_whitespace() {
                let spaced = node.next.get(&' ');
                if spaced.is_none() && (!is_unspaced(last) || node.next.is_empty()) {
                    return Ok(found);
                }
                let (mut lines, mut previous) = (0, last);
                for (count, c) in text[at..]
                    .chars()
                    .take_while(|c| c.is_whitespace())
                    .enumerate()
                {
                    (lines, previous, at) = (lines + line_ends(previous, c), c, at + c.len_utf8());
                    if lines > 1 || count == WIDEST_GAP {
                        return Ok(found);
                    }
                }
                match (spaced, text[at..].chars().next()) {
                    (_, None) => return if is_all { Ok(found) } else { Err(Undecided) },
                    (Some(&index), _) => (node, last) = (&self.nodes[index], ' '),
                    // A line was wrapped within a word.
                    (None, Some(next)) if lines == 1 && is_unspaced(next) => {
                        let Some(child) = self.step(node, next, case) else {
                            return Ok(found);
                        };
                        (node, last, at) = (child, next, at + next.len_utf8());
                    }
                    (None, _) => return Ok(found),
                }
            } else if is_emoji_selector(next) && text[..at].ends_with(is_emoji_selector) {
                // These take no step in the trie, so a run of them would be held without end.
                return Ok(found);
            } else {
                let Some(child) = self.step(node, next, case) else {
                    return Ok(found);
                };
                (node, last, at) = (
                    child,
                    if is_mark(next) { last } else { next },
                    at + next.len_utf8(),
                );
            }
        }
    }

    fn step<'a>(&'a self, from: &'a Node, c: char, case: Case) -> Option<&'a Node> {
        let mut node = Some(from);
        spell(c, case, |c| {
            node = node
                .and_then(|node| node.next.get(&c))
                .map(|&index| &self.nodes[index])
        });
        node
    }
}

/// A lexicon at work on text that arrives in pieces.
pub struct Rewriter {
    lexicon: Lexicon,
    held: String,
    /// The last characters that were read and written, marks aside.
    last_read: char,
    last_written: char,
}

impl Rewriter {
    pub fn new(lexicon: Lexicon) -> Self {
        Self {
            lexicon,
            held: String::new(),
            last_read: ' ',
            last_written: ' ',
        }
    }

    pub fn push(&mut self, text: &str) -> String {
        if self.lexicon.nodes.is_empty() {
            return text.into();
        }
        self.held += text;
        self.rewrite(false)
    }

    pub fn finish(&mut self) -> String {
        let rest = self.rewrite(true);
        (self.last_read, self.last_written) = (' ', ' ');
        rest
    }

    fn rewrite(&mut self, is_all: bool) -> String {
        let (mut rest, mut written) = (self.held.as_str(), String::new());
        while let Some(next) = rest.chars().next() {
            let is_start = is_boundary(self.last_read, next);
            let find = |case| {
                if is_start {
                    self.lexicon.longest(rest, case, is_all)
                } else {
                    Ok(None)
                }
            };
            let (Ok(any), Ok(exact)) = (find(Case::Any), find(Case::Exact)) else {
                break;
            };
            let found = any
                .into_iter()
                .chain(exact)
                .max_by_key(|&(length, _)| length);
            let (length, spoken) = found.unwrap_or((next.len_utf8(), &rest[..next.len_utf8()]));
            // Words that were apart stay apart: `R&D` is not `RandD`.
            if is_start
                && spoken
                    .starts_with(|first| !is_mark(first) && !is_boundary(self.last_written, first))
            {
                written.push(' ');
            }
            written += spoken;
            let last_of = |text: &str| text.chars().rfind(|&c| !is_mark(c));
            self.last_read = last_of(&rest[..length]).unwrap_or(self.last_read);
            self.last_written = last_of(spoken).unwrap_or(self.last_written);
            rest = &rest[length..];
        }
        self.held.drain(..self.held.len() - rest.len());
        written
    }
}

/// The characters that stand for `c` in the trie.
fn spell(c: char, case: Case, mut emit: impl FnMut(char)) {
    decompose_canonical(c, |c| match (c, case) {
        _ if is_emoji_selector(c) => {}
        ('’', _) => emit('\''),
        ('ς', Case::Any) => emit('σ'),
        (_, Case::Any) => c.to_lowercase().for_each(&mut emit),
        (_, Case::Exact) => emit(c),
    });
}

fn is_emoji_selector(c: char) -> bool {
    matches!(c, '\u{fe0e}' | '\u{fe0f}')
}

/// Belongs to the character before it, as the vowel and the final of a decomposed Hangul syllable do.
fn is_mark(c: char) -> bool {
    is_combining_mark(c) || ('\u{1160}'..='\u{11ff}').contains(&c)
}

fn is_boundary(last: char, next: char) -> bool {
    let is_in_word = |c: char| (c.is_alphanumeric() || c == '\u{ad}') && !is_unspaced(c);
    // Korean sets its particles directly after a foreign word.
    let is_hangul = |c: char| is_hangul_syllable(c) || ('\u{1100}'..='\u{115f}').contains(&c);
    !(is_mark(next) || is_in_word(last) && is_in_word(next) && is_hangul(last) == is_hangul(next))
}
