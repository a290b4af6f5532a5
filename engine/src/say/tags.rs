//! The title, the author and the cover that `say` writes into a file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use descant_audio::{Cover, Tags};

use super::source::Source;

#[derive(Args)]
pub struct TagFlags {
    /// For an M4B, M4A or MP3 file [default: the document's]
    #[arg(long)]
    title: Option<String>,
    /// For an M4B, M4A or MP3 file [default: the document's]
    #[arg(long)]
    author: Option<String>,
    /// A JPEG or PNG picture, for an M4B, M4A or MP3 file [default: the EPUB's]
    #[arg(long, value_name = "FILE")]
    cover: Option<PathBuf>,
}

impl TagFlags {
    pub fn is_any_given(&self) -> bool {
        self.title.is_some() || self.author.is_some() || self.cover.is_some()
    }

    /// The tags of one file that holds all of `source`.
    pub fn tags(&self, source: &Source, is_book: bool) -> Result<Tags> {
        let metadata = &source.metadata;
        let title = self.title.clone().or(metadata.title.clone());
        let mut chapters = Vec::new();
        if is_book {
            chapters.extend(source.chapters.iter().map(|chapter| chapter.title.clone()));
        }
        Ok(Tags {
            album: title.clone().filter(|_| is_book),
            title,
            author: self.author.clone().or(metadata.author.clone()),
            track: None,
            cover: self.cover(source)?,
            is_audiobook: is_book,
            chapters,
        })
    }

    fn cover(&self, source: &Source) -> Result<Option<Cover>> {
        if let Some(path) = &self.cover {
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let cover = Cover::new(bytes).context("--cover must be a JPEG or PNG picture")?;
            return Ok(Some(cover));
        }
        let Some(bytes) = &source.metadata.cover else {
            return Ok(None);
        };
        let cover = Cover::new(bytes.clone());
        if cover.is_none() {
            eprintln!(
                "warning: the book's cover is left out, since it is not a JPEG or PNG picture; \
                 --cover gives another"
            );
        }
        Ok(cover)
    }
}
