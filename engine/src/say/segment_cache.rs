//! The segments of a long text that are done, kept beside the output so that an interrupted run can go on.
//!
//! Each is a file named by the hash of its words and settings, so a text may be edited between runs. It holds a line of
//! JSON, and then the samples as FLAC.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use descant_audio::{Encoder, Format};
use descant_config::{Deploy, ModelConfig};
use descant_runtime::Warnings;
use descant_session::{CachedSegment, SegmentCache};
use plugin_api::{Error, Finish, Result};
use sha2::{Digest, Sha256};

const EXTENSION: &str = "segment";
const UNFINISHED: &str = ".unfinished-";
/// FLAC must state a rate. Nothing reads it, since the samples are only stored.
const NOMINAL_RATE: u32 = 24_000;

pub struct SegmentFolder {
    folder: PathBuf,
    /// What else the audio depends on.
    models: String,
}

impl SegmentFolder {
    pub fn beside(output: &Path, deploy: &Deploy) -> Self {
        let models = deploy.models.values().map(audible_settings);
        let cache = Self {
            folder: output.with_added_extension("partial"),
            models: models.collect(),
        };
        if cache.count() > 0 {
            eprintln!(
                "resuming: {} has {} segments",
                cache.folder.display(),
                cache.count()
            );
        }
        cache
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    }

    pub fn count(&self) -> usize {
        self.files()
            .filter(|path| path.extension().is_some_and(|name| name == EXTENSION))
            .count()
    }

    /// Only its own files, in case the folder was there before.
    pub fn remove(&self) {
        let is_own = |name: &str| name.starts_with(UNFINISHED) || name.ends_with(EXTENSION);
        let own = self.files().filter(|path| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(is_own)
        });
        own.for_each(|path| _ = fs::remove_file(path));
        let _ = fs::remove_dir(&self.folder);
    }

    fn path(&self, key: &str) -> PathBuf {
        let digest = Sha256::new()
            .chain_update(&self.models)
            .chain_update(key)
            .finalize();
        self.folder.join(format!(
            "{:032x}.{EXTENSION}",
            u128::from_be_bytes(std::array::from_fn(|at| digest[at]))
        ))
    }
}

/// The settings that change a model's audio. The session's key adds the files that the model was loaded from.
fn audible_settings(model: &ModelConfig) -> String {
    let ModelConfig {
        checkpoint,
        plugin,
        precision,
        options,
        weights,
        stages,
        ..
    } = model;
    let stages = Vec::from_iter(
        stages
            .iter()
            .filter_map(|(name, stage)| Some((name, stage.precision?))),
    );
    format!(
        "{checkpoint} {plugin:?} {precision:?} {options:?} {:?} {:?} {stages:?}\n",
        weights.files, weights.rename
    )
}

impl SegmentCache for SegmentFolder {
    /// A damaged file is spoken again.
    fn get(&self, key: &str) -> Option<CachedSegment> {
        let file = fs::read(self.path(key)).ok()?;
        let (head, flac) = file.split_at(file.iter().position(|&byte| byte == b'\n')? + 1);
        let (finish, count, warnings): (Finish, usize, Warnings) =
            serde_json::from_slice(head).ok()?;
        let longest_seconds = count as f32 / NOMINAL_RATE as f32 + 1.0;
        let samples = if count == 0 {
            Vec::new()
        } else {
            descant_audio::decode::decode(flac, longest_seconds)
                .ok()?
                .samples
        };
        (samples.len() == count).then_some(CachedSegment {
            samples,
            finish,
            warnings,
        })
    }

    fn put(&self, key: &str, segment: &mut CachedSegment) -> Result<()> {
        let CachedSegment {
            samples,
            finish,
            warnings,
        } = segment;
        let flac = Encoder::file(Format::Flac, NOMINAL_RATE, None)
            .and_then(|encoder| encoder.whole(samples));
        let flac = flac.map_err(Error::failed)?;
        descant_audio::round_to_16_bits(samples);
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::Builder::new()
                .prefix(UNFINISHED)
                .tempfile_in(&self.folder)?;
            writeln!(
                file,
                "{}",
                serde_json::to_string(&(&*finish, samples.len(), &*warnings))?
            )?;
            file.write_all(&flac)?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.path(key)).map(drop)?)
        };
        write().map_err(|error| {
            Error::failed(format!(
                "cannot write in {}: {error}",
                self.folder.display()
            ))
        })
    }
}
