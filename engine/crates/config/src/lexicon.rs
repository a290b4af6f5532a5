//! The table `[lexicon]`.

use descant_text::Lexicon;
use indexmap::IndexMap;
use serde::Deserialize;

/// A lexicon, read from a table that maps each word or phrase to the text to speak instead.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "IndexMap<String, String>")]
pub struct LexiconConfig(pub Lexicon);

impl TryFrom<IndexMap<String, String>> for LexiconConfig {
    type Error = String;

    fn try_from(entries: IndexMap<String, String>) -> Result<Self, String> {
        Lexicon::new(entries).map(Self)
    }
}
