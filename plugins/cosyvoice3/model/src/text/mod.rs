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

/// How one request's text is prepared.
pub struct Rules<'a> {
    /// The tokenizer's added tokens.
    pub markup: &'a [&'a str],
    /// Whether the publisher's front end applies. It never does to a text that holds both `<|` and
    /// `|>`.
    pub rewrites: bool,
    /// Whether the text is English, the only language whose numbers are spelled out. With `None`,
    /// the text's words decide.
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
        let script = Script::of(text);
        let markup = Markup::new(self.markup);
        let limit = Limit {
            script,
            markup: &markup,
            count_tokens: self.count_tokens,
        };

        let has_control_token = text.contains("<|") && text.contains("|>");
        let sentences = if self.rewrites && !has_control_token {
            Sentences::tidied(&self.rewrite(text, script, &markup), script)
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

    /// Applies the publisher's rewrites for the text's language.
    fn rewrite(&self, text: &str, script: Script, markup: &Markup) -> String {
        if script == Script::Chinese {
            return rewrite::chinese(text.trim());
        }
        let is_english = self
            .is_english
            .unwrap_or_else(|| english::is_english(text, markup));
        if is_english {
            english::spell_numbers(text.trim(), markup)
        } else {
            text.trim().to_owned()
        }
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

/// Whether a text holds a letter or a digit. Markup is speakable too: each token holds a letter.
fn is_speakable(text: &str) -> bool {
    text.chars().any(|c| {
        matches!(
            c.general_category_group(),
            GeneralCategoryGroup::Letter | GeneralCategoryGroup::Number
        )
    })
}
