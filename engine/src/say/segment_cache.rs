//! The finished segments of a long text, kept beside the output so that an interrupted run can
//! resume.
//!
//! Each segment is a file named by the hash of its words and settings, so the text may be edited
//! between runs. The file holds a line of JSON, and then the samples as FLAC.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use descant_audio::{Encoder, Format};
use descant_config::{Deploy, ModelConfig};
use descant_runtime::Warnings;
use descant_session::{CachedSegment, SegmentCache};
use plugin_api::{Error, Finish, Result};
use sha2::{Digest, Sha256};

const EXTENSION: &str = "segment";
/// The start of the name of a segment's file while it is being written.
const TEMPORARY_PREFIX: &str = ".unfinished-";
/// FLAC must state a rate. Nothing reads it, since the samples are only stored.
const NOMINAL_RATE: u32 = 24_000;

/// A segment cache in a folder, which is made when the first segment is stored.
pub struct SegmentFolder {
    folder: PathBuf,
    /// The settings of the models, on which the audio depends as well as on a segment's key.
    model_settings: String,
    reused_count: AtomicUsize,
}

impl SegmentFolder {
    /// Tells the user if an earlier run left segments in `folder`.
    pub fn new(folder: PathBuf, deploy: &Deploy) -> Self {
        let cache = Self {
            folder,
            reused_count: AtomicUsize::new(0),
            model_settings: deploy.models.values().map(audible_settings).collect(),
        };
        let count = cache.count();
        if count > 0 {
            eprintln!("resuming: {} has {count} segments", cache.folder.display());
        }
        cache
    }

    /// The number of finished segments in the folder.
    pub fn count(&self) -> usize {
        self.files()
            .iter()
            .filter(|path| path.extension().is_some_and(|name| name == EXTENSION))
            .count()
    }

    /// The number of segments that have been read from the folder.
    pub fn reused_count(&self) -> usize {
        self.reused_count.load(Ordering::Relaxed)
    }

    /// Deletes the cache's own files, and then the folder if it is empty. The folder may have been
    /// there before, with other files in it.
    pub fn remove(&self) {
        for path in self.files() {
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
                continue;
            };
            if name.starts_with(TEMPORARY_PREFIX) || name.ends_with(EXTENSION) {
                let _ = fs::remove_file(&path);
            }
        }
        let _ = fs::remove_dir(&self.folder);
    }

    fn files(&self) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(&self.folder) else {
            return Vec::new();
        };
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// A segment's file is named by the first 128 bits of a SHA-256.
    fn path(&self, key: &str) -> PathBuf {
        let digest = Sha256::new()
            .chain_update(&self.model_settings)
            .chain_update(key)
            .finalize();
        let hash = u128::from_be_bytes(std::array::from_fn(|index| digest[index]));
        self.folder.join(format!("{hash:032x}.{EXTENSION}"))
    }

    /// Writes under a temporary name first, so that an interruption leaves no partial segment.
    fn write(&self, key: &str, segment: &CachedSegment, flac: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .tempfile_in(&self.folder)?;
        let header = (&segment.finish, segment.samples.len(), &segment.warnings);
        writeln!(file, "{}", serde_json::to_string(&header)?)?;
        file.write_all(flac)?;
        file.as_file().sync_all()?;
        file.persist(self.path(key))?;
        Ok(())
    }
}

/// The settings that change a model's audio. The session's key adds the files that the model was
/// loaded from.
fn audible_settings(model: &ModelConfig) -> String {
    let mut stage_precisions = Vec::new();
    for (name, stage) in model.stages.iter() {
        if let Some(precision) = stage.precision {
            stage_precisions.push((name, precision));
        }
    }
    format!(
        "{} {:?} {:?} {:?} {:?} {:?} {stage_precisions:?}\n",
        model.checkpoint,
        model.plugin,
        model.precision,
        model.options,
        model.weights.files,
        model.weights.rename
    )
}

impl SegmentCache for SegmentFolder {
    /// A damaged file counts as missing, so its segment is spoken again.
    fn get(&self, key: &str) -> Option<CachedSegment> {
        let file = fs::read(self.path(key)).ok()?;
        let newline = file.iter().position(|&byte| byte == b'\n')?;
        let (header, flac) = file.split_at(newline + 1);
        let (finish, sample_count, warnings): (Finish, usize, Warnings) =
            serde_json::from_slice(header).ok()?;

        let samples = if sample_count == 0 {
            Vec::new()
        } else {
            let max_seconds = sample_count as f32 / NOMINAL_RATE as f32 + 1.0;
            let audio = descant_audio::decode::decode(flac, max_seconds).ok()?;
            audio.samples
        };
        if samples.len() != sample_count {
            return None;
        }
        self.reused_count.fetch_add(1, Ordering::Relaxed);
        Some(CachedSegment {
            samples,
            finish,
            warnings,
        })
    }

    fn put(&self, key: &str, segment: &mut CachedSegment) -> Result<()> {
        let encoder = Encoder::file(Format::Flac, NOMINAL_RATE, None).map_err(Error::failed)?;
        let flac = encoder.whole(&segment.samples).map_err(Error::failed)?;
        // This run goes on with the samples that a resumed run would read from the file.
        descant_audio::round_to_16_bits(&mut segment.samples);
        self.write(key, segment, &flac).map_err(|error| {
            let folder = self.folder.display();
            Error::failed(format!("cannot write in {folder}: {error}"))
        })
    }
}
