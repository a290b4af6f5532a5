//! Voices on disk, one file each. `docs/voices.md` has the format.
//!
//! A file appears by being renamed over the old one, and nothing is held in memory. So a voice is always whole, and
//! processes that share the folder see each other's changes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use plugin_api::{Error, Result};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::hash::sha256;
use super::privacy;

const MAGIC: &str = "descant-voice";
const VERSION: u32 = 1;
const EXTENSION: &str = "voice";
const UNFINISHED: &str = ".unfinished-";
const MAX_VOICES: usize = 1000;
const MAX_NAME_BYTES: usize = 80;
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// All of a voice but its clip.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredVoice {
    pub name: String,
    /// In seconds since 1970.
    pub created_at: u64,
    pub consent: Option<String>,
    pub transcript: Option<String>,
    pub description: Option<String>,
    /// Of the clip, by its content.
    pub media_type: Option<String>,
    pub clip_bytes: usize,
    pub clip_sha256: String,
    /// In place of a clip.
    pub embedding: Vec<f32>,
}

pub struct Store {
    folder: PathBuf,
}

/// The form in which names are compared. An accent may be typed as one character or as two.
pub fn folded(name: &str) -> String {
    lowered(name).nfc().collect()
}

/// The form in which a name becomes a file's name.
fn lowered(name: &str) -> String {
    name.trim().to_lowercase()
}

pub fn check_name(name: &str) -> Result<()> {
    let problem = match lowered(name) {
        name if name.is_empty() => "is missing or blank".into(),
        name if name.len() > MAX_NAME_BYTES => format!("must be at most {MAX_NAME_BYTES} bytes"),
        name if name.contains(|c: char| c.is_control() || c == '/' || c == '\\')
            || name.starts_with('.') =>
        {
            "cannot start with a dot, or hold a slash or a control character".into()
        }
        _ => return Ok(()),
    };
    Err(Error::invalid("name", problem))
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Only letters, digits and escapes, so it is inside the folder and the same on every file system.
    fn path(&self, name: &str) -> Option<PathBuf> {
        let escaped = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).into(),
            _ => format!("%{byte:02x}"),
        };
        let stem: String = lowered(name).bytes().map(escaped).collect();
        check_name(name)
            .ok()
            .map(|()| self.folder.join(format!("{stem}.{EXTENSION}")))
    }

    /// The file of the voice with this name. A folder may hold two that differ only in how an accent is written, and
    /// then each opens under its own spelling.
    fn find(&self, name: &str) -> Option<PathBuf> {
        let exact = self.path(name);
        if name.is_ascii() || exact.as_ref().is_some_and(|path| path.exists()) {
            return exact;
        }
        let wanted = folded(name);
        let stored = self
            .list()
            .ok()?
            .into_iter()
            .find(|about| folded(&about.name) == wanted);
        stored.map_or(exact, |about| self.path(&about.name))
    }

    /// Takes away what other users could do with the voices that are already stored.
    pub fn make_private(&self) {
        for path in self
            .files()
            .unwrap_or_default()
            .into_iter()
            .filter(|path| is_voice(path))
        {
            // Another user's file, or a read-only folder, stays as it is.
            let _ = privacy::restrict(&path, &self.folder);
        }
    }

    fn fault(&self, doing: &str, error: io::Error) -> Error {
        Error::failed(format!(
            "cannot {doing} in the voices folder {}: {error}",
            self.folder.display()
        ))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let entries = unless_absent(fs::read_dir(&self.folder))
            .map_err(|error| self.fault("list the files", error))?;
        Ok(entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect())
    }

    /// By name. A file that cannot be read is passed over with a warning.
    pub fn list(&self) -> Result<Vec<StoredVoice>> {
        let about = |path: PathBuf| {
            let opened = unless_absent(open(&path))
                .inspect_err(|error| tracing::warn!("{}: {error}", path.display()));
            // Under another name, such as a copy's, it could not be asked for.
            opened
                .ok()?
                .map(|(about, _)| about)
                .filter(|about| self.path(&about.name) == Some(path))
        };
        let mut all: Vec<_> = self
            .files()?
            .into_iter()
            .filter(|path| is_voice(path))
            .filter_map(about)
            .collect();
        all.sort_by_key(|about| folded(&about.name));
        Ok(all)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some_and(|path| path.exists())
    }

    /// With its clip, as it was given.
    pub fn get(&self, name: &str) -> Result<Option<(StoredVoice, Vec<u8>)>> {
        let read = |path: PathBuf| {
            let ((about, mut file), mut clip) = (open(&path)?, Vec::new());
            file.read_to_end(&mut clip)?;
            let is_whole = clip.len() == about.clip_bytes && sha256(&[&clip]) == about.clip_sha256;
            if is_whole {
                Ok((about, clip))
            } else {
                Err(io::Error::other("its clip is damaged; add the voice again"))
            }
        };
        let Some(path) = self.find(name) else {
            return Ok(None);
        };
        unless_absent(read(path))
            .map_err(|error| self.fault(&format!("read the voice {name:?}"), error))
    }

    /// Replaces a voice of the same name. `about` is completed with the clip's size and hash.
    pub fn put(&self, about: &mut StoredVoice, clip: &[u8]) -> Result<()> {
        check_name(&about.name)?;
        let path = self.path(&about.name).unwrap_or_default();
        let replaced = self.find(&about.name).filter(|path| path.exists());
        let files = self.files()?;
        if replaced.is_none() && files.iter().filter(|path| is_voice(path)).count() >= MAX_VOICES {
            return Err(Error::invalid(
                "name",
                format!("is new, and the folder already holds the most voices, {MAX_VOICES}"),
            ));
        }
        files
            .iter()
            .filter(|path| is_abandoned(path))
            .for_each(|path| _ = fs::remove_file(path));
        (about.clip_bytes, about.clip_sha256) = (clip.len(), sha256(&[clip]));
        let write = || {
            privacy::create_folder(&self.folder)?;
            let mut file = tempfile::Builder::new()
                .prefix(UNFINISHED)
                .tempfile_in(&self.folder)?;
            privacy::share_with_group(file.path(), &self.folder)?;
            file.write_all(
                format!("{MAGIC} {VERSION}\n{}\n", serde_json::to_string(about)?).as_bytes(),
            )?;
            file.write_all(clip)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            // A file system may itself take two spellings for one name, and then there is no other file.
            if let Some(replaced) = replaced.as_ref().filter(|replaced| **replaced != path)
                && open(replaced)?.0.name != about.name
            {
                fs::remove_file(replaced)?;
            }
            // Not every system can open a folder.
            File::open(&self.folder).map_or(Ok(()), |folder| folder.sync_all())
        };
        write().map_err(|error| self.fault("store a voice", error))
    }

    /// Whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let removed = self
            .find(name)
            .map_or(Ok(None), |path| unless_absent(fs::remove_file(path)));
        Ok(removed
            .map_err(|error| self.fault("remove a voice", error))?
            .is_some())
    }
}

fn is_voice(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == EXTENSION)
}

/// Left by a process that was killed while it wrote.
fn is_abandoned(path: &Path) -> bool {
    let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED))
        && age() > Some(Duration::from_secs(3600))
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Leaves the file at its clip.
fn open(path: &Path) -> io::Result<(StoredVoice, BufReader<File>)> {
    let mut file = BufReader::new(File::open(path)?);
    let mut line = || {
        let mut bytes = Vec::new();
        file.by_ref()
            .take(MAX_HEADER_BYTES)
            .read_until(b'\n', &mut bytes)
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    match line()?
        .strip_prefix(MAGIC)
        .and_then(|version| version.trim().parse().ok())
    {
        Some(VERSION) => Ok((
            serde_json::from_str(&line()?)
                .map_err(|_| io::Error::other("its header is damaged"))?,
            file,
        )),
        Some(version) => Err(io::Error::other(format!(
            "its format is {version}, from a newer engine; this one reads {VERSION}"
        ))),
        None => Err(io::Error::other("it is not a voice file")),
    }
}
