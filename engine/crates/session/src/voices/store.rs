//! Voices on disk, one file each. `docs/voices.md` has the format.
//!
//! A file appears by being renamed over the old one, and nothing is held in memory. So a voice is
//! always whole, and processes that share the folder see each other's changes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use plugin_api::{Error, Result};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::hash::sha256;
use super::privacy;

const MAGIC: &str = "descant-voice";
const VERSION: u32 = 1;
const EXTENSION: &str = "voice";
/// The prefix of a file that is still being written.
const UNFINISHED: &str = ".unfinished-";
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const MAX_VOICES: usize = 1000;
const MAX_NAME_BYTES: usize = 80;
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// The header of a voice's file: everything but the clip.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredVoice {
    /// The name by which requests ask for the voice, as the uploader spelled it.
    pub name: String,
    /// When the voice was stored, in seconds since 1970.
    pub created_at: u64,
    /// The uploader's record of the speaker's consent.
    pub consent: Option<String>,
    /// The words that are spoken in the clip.
    pub transcript: Option<String>,
    /// What a recogniser has heard in a clip that came with no transcript. Only a model that needs
    /// a transcript is given it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heard_transcript: Option<String>,
    /// The part of the recording that is cloned, and that the transcripts are of. `None` is all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
    /// The words of the whole recording, if the uploader gave those and only an excerpt is cloned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording_transcript: Option<String>,
    /// Free text about the voice.
    pub description: Option<String>,
    /// The clip's media type, as told from its content.
    pub media_type: Option<String>,
    /// The clip's length, by which a file that was cut short is noticed.
    pub clip_bytes: usize,
    /// The clip's hash, by which damage is noticed.
    pub clip_sha256: String,
    /// A speaker embedding that stands in place of a clip. It is empty if there is a clip.
    pub embedding: Vec<f32>,
}

/// A part of a stored recording, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// Where it starts.
    pub start: f64,
    /// Where it ends.
    pub end: f64,
}

/// What happens if a voice is stored under a name that is in use.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum IfTaken {
    /// The new voice takes the old one's place.
    #[default]
    Replace,
    /// The old voice stays, and [`is_name_taken`] holds for the error.
    Refuse,
}

/// Whether `error` is the refusal that [`IfTaken::Refuse`] asks for.
pub fn is_name_taken(error: &Error) -> bool {
    error.message == name_taken_error().message
}

fn name_taken_error() -> Error {
    Error::invalid("name", "is that of another stored voice")
}

/// A folder of stored voices.
pub struct Store {
    folder: PathBuf,
    /// Held while a file is changed, so that adding a transcript undoes no other change.
    changing: Mutex<()>,
}

/// The form in which names are compared. An accent may be typed as one character or as two.
pub fn folded(name: &str) -> String {
    lowered(name).nfc().collect()
}

/// The form in which a name becomes a file's name.
fn lowered(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Refuses a name that a stored voice cannot have.
pub fn check_name(name: &str) -> Result<()> {
    let name = lowered(name);
    let is_forbidden = |c: char| c.is_control() || c == '/' || c == '\\';
    let problem = if name.is_empty() {
        "is missing or blank".into()
    } else if name.len() > MAX_NAME_BYTES {
        format!("must be at most {MAX_NAME_BYTES} bytes")
    } else if name.starts_with('.') || name.contains(is_forbidden) {
        "cannot start with a dot, or hold a slash or a control character".into()
    } else {
        return Ok(());
    };
    Err(Error::invalid("name", problem))
}

impl Store {
    /// The folder need not exist yet: it is created when the first voice is stored.
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            changing: Mutex::default(),
        }
    }

    /// The folder that holds the voices' files.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The file for a valid name. Its stem has only letters, digits and escapes, so it is inside
    /// the folder and the same on every file system.
    fn path(&self, name: &str) -> Option<PathBuf> {
        check_name(name).ok()?;
        let escaped = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).into(),
            _ => format!("%{byte:02x}"),
        };
        let stem: String = lowered(name).bytes().map(escaped).collect();
        Some(self.folder.join(format!("{stem}.{EXTENSION}")))
    }

    /// The file of the voice with this name. A folder may hold two names that differ only in how an
    /// accent is written, and then each opens under its own spelling.
    fn find(&self, name: &str) -> Option<PathBuf> {
        let exact = self.path(name);
        if name.is_ascii() || exact.as_ref().is_some_and(|path| path.exists()) {
            return exact;
        }
        let wanted = folded(name);
        for voice in self.list().ok()? {
            if folded(&voice.name) == wanted {
                return self.path(&voice.name);
            }
        }
        exact
    }

    /// Takes away other users' access to the voices that are already stored.
    pub fn make_private(&self) {
        for path in self.voice_files().unwrap_or_default() {
            // Another user's file, or a read-only folder, stays as it is.
            let _ = privacy::restrict(&path, &self.folder);
        }
    }

    fn io_error(&self, doing: &str, error: io::Error) -> Error {
        Error::failed(format!(
            "cannot {doing} in the voices folder {}: {error}",
            self.folder.display()
        ))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        match unless_absent(fs::read_dir(&self.folder)) {
            Ok(Some(entries)) => Ok(entries.flatten().map(|entry| entry.path()).collect()),
            Ok(None) => Ok(Vec::new()),
            Err(error) => Err(self.io_error("list the files", error)),
        }
    }

    fn voice_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = self.files()?;
        files.retain(|path| is_voice(path));
        Ok(files)
    }

    /// Every voice, sorted by name. A file that cannot be read is passed over with a warning.
    pub fn list(&self) -> Result<Vec<StoredVoice>> {
        let mut voices = Vec::new();
        for path in self.voice_files()? {
            match unless_absent(read_header(&path)) {
                // A voice in a file of another name, such as a copy, could not be asked for.
                Ok(Some((voice, _))) if self.path(&voice.name).as_ref() == Some(&path) => {
                    voices.push(voice)
                }
                Ok(_) => {}
                Err(error) => tracing::warn!("{}: {error}", path.display()),
            }
        }
        voices.sort_by_key(|voice| folded(&voice.name));
        Ok(voices)
    }

    /// Whether a file exists for this name, even one that cannot be read.
    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some_and(|path| path.exists())
    }

    /// A voice, and its clip as it was uploaded.
    pub fn get(&self, name: &str) -> Result<Option<(StoredVoice, Vec<u8>)>> {
        let Some(path) = self.find(name) else {
            return Ok(None);
        };
        unless_absent(read_with_clip(&path))
            .map_err(|error| self.io_error(&format!("read the voice {name:?}"), error))
    }

    /// Stores a voice, and fills in its clip's size and hash.
    pub fn put(&self, voice: &mut StoredVoice, clip: &[u8], if_taken: IfTaken) -> Result<()> {
        check_name(&voice.name)?;
        let _changing = self.changing.lock();
        let replaced = self.find(&voice.name).filter(|path| path.exists());
        if replaced.is_some() && if_taken == IfTaken::Refuse {
            return Err(name_taken_error());
        }
        let files = self.files()?;
        let count = files.iter().filter(|path| is_voice(path)).count();
        if replaced.is_none() && count >= MAX_VOICES {
            let problem =
                format!("is new, and the folder already holds the most voices, {MAX_VOICES}");
            return Err(Error::invalid("name", problem));
        }
        for path in files.iter().filter(|path| is_abandoned(path)) {
            // A file that cannot be removed is tried again when the next voice is stored.
            let _ = fs::remove_file(path);
        }
        voice.clip_bytes = clip.len();
        voice.clip_sha256 = sha256(&[clip]);
        match self.write(voice, clip, replaced.as_deref(), if_taken) {
            // Another process has stored a voice with this name since it was looked for.
            Err(error)
                if error.kind() == io::ErrorKind::AlreadyExists && if_taken == IfTaken::Refuse =>
            {
                Err(name_taken_error())
            }
            written => written.map_err(|error| self.io_error("store a voice", error)),
        }
    }

    /// Changes the header of the voice with this name, and returns it. The file is written only if
    /// `change` changes something. `None` if there is no such voice.
    pub fn update(
        &self,
        name: &str,
        change: impl FnOnce(&mut StoredVoice),
    ) -> Result<Option<StoredVoice>> {
        let _changing = self.changing.lock();
        let Some((old, clip)) = self.get(name)? else {
            return Ok(None);
        };
        let mut voice = old.clone();
        change(&mut voice);
        if voice != old {
            self.write(&voice, &clip, None, IfTaken::Replace)
                .map_err(|error| self.io_error("change a voice", error))?;
        }
        Ok(Some(voice))
    }

    /// `replaced` is the file of the voice that has this name now, perhaps in another spelling.
    fn write(
        &self,
        voice: &StoredVoice,
        clip: &[u8],
        replaced: Option<&Path>,
        if_taken: IfTaken,
    ) -> io::Result<()> {
        let path = self.path(&voice.name).unwrap_or_default();
        let header = format!("{MAGIC} {VERSION}\n{}\n", serde_json::to_string(voice)?);
        privacy::create_folder(&self.folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(UNFINISHED)
            .tempfile_in(&self.folder)?;
        privacy::share_with_group(file.path(), &self.folder)?;
        file.write_all(header.as_bytes())?;
        file.write_all(clip)?;
        file.as_file().sync_all()?;
        match if_taken {
            IfTaken::Replace => file.persist(&path)?,
            IfTaken::Refuse => file.persist_noclobber(&path)?,
        };

        if let Some(replaced) = replaced
            && replaced != path
        {
            // A file system may take both spellings for one name, and then this is the new file.
            let (other, _) = read_header(replaced)?;
            if other.name != voice.name {
                fs::remove_file(replaced)?;
            }
        }
        // Not every system can open a folder.
        if let Ok(folder) = File::open(&self.folder) {
            folder.sync_all()?;
        }
        Ok(())
    }

    /// Deletes a voice, and returns whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let _changing = self.changing.lock();
        let Some(path) = self.find(name) else {
            return Ok(false);
        };
        match unless_absent(fs::remove_file(path)) {
            Ok(removed) => Ok(removed.is_some()),
            Err(error) => Err(self.io_error("remove a voice", error)),
        }
    }
}

fn is_voice(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == EXTENSION)
}

/// Whether the file was left by a process that was killed while it wrote.
fn is_abandoned(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(UNFINISHED) && age(path).is_some_and(|age| age > ABANDONED_AFTER)
}

fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn read_with_clip(path: &Path) -> io::Result<(StoredVoice, Vec<u8>)> {
    let (voice, mut file) = read_header(path)?;
    let mut clip = Vec::new();
    file.read_to_end(&mut clip)?;
    if clip.len() != voice.clip_bytes || sha256(&[&clip]) != voice.clip_sha256 {
        return Err(io::Error::other("its clip is damaged; add the voice again"));
    }
    Ok((voice, clip))
}

/// Reads the two lines of a file's header, and returns the file at the start of its clip.
fn read_header(path: &Path) -> io::Result<(StoredVoice, BufReader<File>)> {
    let mut file = BufReader::new(File::open(path)?);
    let Some(version) = format_version(&read_line(&mut file)?) else {
        return Err(io::Error::other("it is not a voice file"));
    };
    if version != VERSION {
        return Err(io::Error::other(format!(
            "its format is {version}, from a newer engine; this one reads {VERSION}"
        )));
    }
    let json = read_line(&mut file)?;
    let voice =
        serde_json::from_str(&json).map_err(|_| io::Error::other("its header is damaged"))?;
    Ok((voice, file))
}

fn format_version(first_line: &str) -> Option<u32> {
    first_line.strip_prefix(MAGIC)?.trim().parse().ok()
}

fn read_line(file: &mut impl BufRead) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_HEADER_BYTES).read_until(b'\n', &mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
