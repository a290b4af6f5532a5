//! The voices that Piper's publisher has on the hub.

use std::collections::BTreeMap;

use plugin_api::published::{Catalogue, PublishedModel, PublishedVoice};
use plugin_api::{Host, Result};
use serde::Deserialize;

const CATALOGUE_FILE: &str = "voices.json";

/// One voice in [`CATALOGUE_FILE`].
#[derive(Deserialize)]
struct Entry {
    language: Language,
    num_speakers: usize,
    files: BTreeMap<String, File>,
}

#[derive(Deserialize)]
struct Language {
    name_english: String,
    country_english: String,
}

#[derive(Deserialize)]
struct File {
    size_bytes: u64,
}

pub fn models() -> Vec<PublishedModel> {
    vec![PublishedModel {
        name: "piper".into(),
        checkpoint: "rhasspy/piper-voices".into(),
        summary: "small fixed voices, quick on any CPU".into(),
        megabytes: 64,
        languages: "one a voice".into(),
        licence: "by voice".into(),
        catalogue: Some(Catalogue {
            option: "voices".into(),
            name_pattern: r"^[a-z]{2,3}_[A-Z]{2}-\w+-\w+$".into(),
        }),
        ..PublishedModel::default()
    }]
}

pub fn voices(host: &Host) -> Result<Vec<PublishedVoice>> {
    let entries: BTreeMap<String, Entry> = host.json(CATALOGUE_FILE)?;
    let voices = entries.iter();
    Ok(voices
        .map(|(name, entry)| PublishedVoice::new(name, &entry.summary()))
        .collect())
}

impl Entry {
    fn summary(&self) -> String {
        let bytes: u64 = self.files.values().map(|file| file.size_bytes).sum();
        let mut summary = format!(
            "{} ({}), {} MB",
            self.language.name_english,
            self.language.country_english,
            bytes.div_ceil(1_000_000)
        );
        if self.num_speakers > 1 {
            summary += &format!(", {} speakers", self.num_speakers);
        }
        summary
    }
}
