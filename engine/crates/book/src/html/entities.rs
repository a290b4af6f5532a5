//! Deals with the two parts of XML that an HTML tokenizer does not know: declared entities, and
//! CDATA sections.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::{Captures, Regex};

/// The most text that a file's own entities may stand for, in all.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static DOCTYPE_WITH_DECLARATIONS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)<!DOCTYPE[^>\[]*\[(.*?)\]\s*>"));
static DECLARATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<!ENTITY\s+(?:(\w[\w.-]*)\s+(?:"([^"]*)"|'([^']*)'))?"#));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"&(\w[\w.-]*);"));
static CDATA: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)<!\[CDATA\[(.*?)\]\]>"));

/// Replaces the entities that a file declares with their text. Fails if an entity is made of other
/// entities or of a file, or if the entities stand for too much text.
pub fn expand(source: &str) -> Result<Cow<'_, str>> {
    let Some(doctype) = DOCTYPE_WITH_DECLARATIONS.captures(source) else {
        return Ok(source.into());
    };
    let entities = declared_entities(doctype.extract::<1>().1[0])?;
    let range = doctype.get_match().range();
    let mut expanded_bytes = 0;
    let body = REFERENCE.replace_all(&source[range.end..], |reference: &Captures| {
        let Some(value) = entities.get(&reference[1]) else {
            return reference[0].to_owned();
        };
        expanded_bytes += value.len();
        if expanded_bytes > MAX_EXPANDED_BYTES {
            return String::new();
        }
        value.to_string()
    });
    ensure!(
        expanded_bytes <= MAX_EXPANDED_BYTES,
        "its XML entities expand to over {} MiB, which is the limit",
        MAX_EXPANDED_BYTES >> 20
    );
    Ok([&source[..range.start], &body].concat().into())
}

fn declared_entities(declarations: &str) -> Result<HashMap<&str, &str>> {
    let mut entities = HashMap::new();
    for declaration in DECLARATION.captures_iter(declarations) {
        let value = declaration.get(2).or(declaration.get(3));
        let (Some(name), Some(value)) = (declaration.get(1), value) else {
            bail!("it declares an external or a parameter XML entity, which is not allowed");
        };
        entities.insert(name.as_str(), value.as_str());
    }
    for value in entities.values() {
        let mut references = REFERENCE.captures_iter(value);
        ensure!(
            !references.any(|reference| entities.contains_key(&reference[1])),
            "its XML entities expand into other entities, which is not allowed"
        );
    }
    Ok(entities)
}

/// Replaces each CDATA section with its escaped text.
pub fn escape_cdata(source: &str) -> Cow<'_, str> {
    CDATA.replace_all(source, |section: &Captures| escape(&section[1]))
}

/// Escapes a text or the value of an attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
}
