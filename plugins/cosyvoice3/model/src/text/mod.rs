//! The text front end: turns a text of any length into pieces that are each spoken on their own.

mod english;
mod limit;
mod markup;
mod rewrite;
mod split;
#[cfg(test)]
mod tests;

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use self::limit::Limit;
use self::markup::Markup;
use self::split::Sentences;

pub struct Rules<'a> {
    /// The tokenizer's added tokens.
    pub markup: &'a [&'a str],
    /// Whether the publisher's front end applies. It never does to a text that holds both `<|` and `|>`.
    pub rewrites: bool,
    /// That front end spells out numbers only in English. With `None`, the text's words decide.
    pub is_english: Option<bool>,
    pub count_tokens: &'a dyn Fn(&str) -> usize,
}

impl Rules<'_> {
    /// The pieces to speak, in order. There are none if the text has nothing to speak.
    pub fn pieces(&self, text: &str) -> Vec<String> {
        let text = text
            .replace('\u{feff}', "")
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let text = text.trim_end_matches('\n');
        if !is_speakable(text) {
            return Vec::new();
        }
        let (script, markup) = (Script::of(text), Markup::new(self.markup));
        let limit = Limit {
            script,
            markup: &markup,
            count_tokens: self.count_tokens,
        };

        let sentences = if self.rewrites && !(text.contains("<|") && text.contains("|>")) {
            let rewritten = match script {
                Script::Chinese => rewrite::chinese(text.trim()),
                Script::Other
                    if self
                        .is_english
                        .unwrap_or_else(|| english::is_english(text, &markup)) =>
                {
                    english::spell_numbers(text.trim(), &markup)
                }
                Script::Other => text.trim().to_owned(),
            };
            Sentences::tidied(&rewritten, script)
        } else if limit.allows(text) {
            return vec![text.to_owned()];
        } else {
            Sentences::verbatim(text, script)
        };
        let packed = sentences.pack(|text| match script {
            Script::Chinese => text.chars().count(),
            Script::Other => limit.length(text),
        });
        let parts = packed.into_iter().flat_map(|piece| limit.cut(piece));
        parts
            .filter(|part| is_speakable(part))
            .map(str::to_owned)
            .collect()
    }
}

/// Decides the rewrites, the sentence ends, and whether length is in characters or in tokens.
#[derive(Clone, Copy, PartialEq)]
enum Script {
    Chinese,
    Other,
}

impl Script {
    fn of(text: &str) -> Self {
        if text.contains(|c| ('\u{4e00}'..='\u{9fff}').contains(&c)) {
            Self::Chinese
        } else {
            Self::Other
        }
    }
}

/// Markup is speakable too: each token holds a letter.
fn is_speakable(text: &str) -> bool {
    text.chars().any(|c| {
        matches!(
            c.general_category_group(),
            GeneralCategoryGroup::Letter | GeneralCategoryGroup::Number
        )
    })
}
