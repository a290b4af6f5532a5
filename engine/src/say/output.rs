//! The audio that `say` writes: one file, or a folder with a file for each chapter.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf, is_separator};

use anyhow::{Context, Error, Result, anyhow, ensure};
use descant_audio::{FileEncoder, FileFormat, Format, Tags};

use super::pending_file::PendingFile;
use super::source::Source;

/// The most bytes of a chapter's title in its file's name, which may have 255 in all.
const MAX_TITLE_BYTES: usize = 120;
/// Windows and the file systems of memory cards allow none of these in a name.
const FORBIDDEN_IN_NAMES: &str = "/\\:*?\"<>|";

/// Where the audio goes, and in which format.
pub struct Target {
    pub path: PathBuf,
    pub format: FileFormat,
    /// The path is a folder, which gets a file for each chapter.
    pub is_folder: bool,
}

/// An output that is known to be writable. It is opened before the model loads, when the sample
/// rate is not yet known.
pub struct Destination {
    format: FileFormat,
    /// The tags of the whole work.
    tags: Tags,
    first_file: PendingFile,
    /// Empty if all the chapters go into one file.
    chapter_files: VecDeque<ChapterFile>,
}

struct ChapterFile {
    path: PathBuf,
    title: String,
    track: Option<(u16, u16)>,
}

/// How samples are encoded, apart from their format.
#[derive(Clone, Copy)]
pub struct EncoderSettings {
    pub model_rate: u32,
    pub asked_rate: Option<u32>,
    /// In dBTP.
    pub peak_limit: Option<f32>,
}

/// Audio that is being encoded.
pub struct Output {
    format: FileFormat,
    settings: EncoderSettings,
    tags: Tags,
    /// The files of the chapters that have not begun.
    chapter_files: VecDeque<ChapterFile>,
    open: OpenFile,
}

struct OpenFile {
    encoder: FileEncoder,
    file: PendingFile,
}

impl Target {
    /// With no `format`, the path's extension decides. A file with none is WAV, and the files in a
    /// folder are MP3.
    pub fn new(path: PathBuf, format: Option<FileFormat>) -> Result<Self> {
        let is_folder = path.to_string_lossy().ends_with(is_separator);
        let format = match format {
            Some(format) => format,
            None if is_folder => FileFormat::Streamable(Format::Mp3),
            None => format_of(&path)?,
        };
        Ok(Self {
            path,
            format,
            is_folder,
        })
    }

    /// The folder that holds finished segments until the output is whole.
    pub fn partial_folder(&self) -> PathBuf {
        if self.is_folder {
            return self.path.join("segments.partial");
        }
        self.path.with_added_extension("partial")
    }

    /// Opens the first file for `source`, whose own tags are `tags`.
    pub fn open(&self, source: &Source, tags: Tags) -> Result<Destination> {
        ensure!(
            self.path != Path::new("-") || !io::stdout().is_terminal(),
            "standard output is a terminal; pipe it, or give -o a file"
        );
        let mut chapter_files = VecDeque::new();
        if self.is_folder {
            std::fs::create_dir_all(&self.path)
                .with_context(|| format!("cannot write {}", self.path.display()))?;
            chapter_files = self.chapter_files(source);
        }
        let first_path = chapter_files.front().map_or(&self.path, |file| &file.path);
        Ok(Destination {
            format: self.format,
            tags,
            first_file: PendingFile::open(first_path)?,
            chapter_files,
        })
    }

    /// The files' names start with their chapters' numbers, so that they sort in reading order.
    fn chapter_files(&self, source: &Source) -> VecDeque<ChapterFile> {
        let digits = source.chapter_count.to_string().len().max(2);
        let track_count = u16::try_from(source.chapter_count).ok();
        let mut files = VecDeque::new();
        for chapter in &source.chapters {
            let stem = format!("{:0digits$} {}", chapter.number, safe_name(&chapter.title));
            let name = format!("{}.{}", stem.trim_end(), self.format.extension());
            files.push_back(ChapterFile {
                path: self.path.join(name),
                title: chapter.title.clone(),
                track: u16::try_from(chapter.number).ok().zip(track_count),
            });
        }
        files
    }
}

fn format_of(path: &Path) -> Result<FileFormat> {
    let extension = path.extension().unwrap_or("wav".as_ref()).to_string_lossy();
    FileFormat::of_extension(&extension).with_context(|| {
        let known = FileFormat::names().join(", .");
        format!("cannot write .{extension} files, only .{known}")
    })
}

/// A title as a part of a file's name on any system.
fn safe_name(title: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || c.is_control() || FORBIDDEN_IN_NAMES.contains(c);
    let words = title.split(is_gap).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join(" ");
    let name = &name[..name.floor_char_boundary(MAX_TITLE_BYTES)];
    name.trim_end_matches(['.', ' ']).into()
}

impl ChapterFile {
    fn tags(self, whole: &Tags) -> Tags {
        Tags {
            title: Some(self.title),
            track: self.track,
            chapters: Vec::new(),
            ..whole.clone()
        }
    }
}

impl Destination {
    /// Whether the output is a regular file, and not standard output, a pipe or a device.
    pub fn is_regular_file(&self) -> bool {
        self.first_file.is_regular_file()
    }

    /// Starts to encode.
    pub fn start(mut self, settings: EncoderSettings) -> Result<Output> {
        let first_tags = match self.chapter_files.pop_front() {
            Some(chapter) => chapter.tags(&self.tags),
            None => self.tags.clone(),
        };
        Ok(Output {
            open: OpenFile::start(self.first_file, self.format, settings, first_tags)?,
            format: self.format,
            settings,
            tags: self.tags,
            chapter_files: self.chapter_files,
        })
    }
}

impl Output {
    /// Encodes the next samples.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let bytes = self.open.encoder.push(samples).map_err(Error::msg)?;
        self.open.file.append(&bytes)
    }

    /// Ends a chapter that is not the last. A chapter's own file is put in its place at once.
    pub fn end_chapter(&mut self) -> Result<()> {
        let Some(chapter) = self.chapter_files.pop_front() else {
            self.open.encoder.end_chapter();
            return Ok(());
        };
        let file = PendingFile::open(&chapter.path)?;
        let next = OpenFile::start(file, self.format, self.settings, chapter.tags(&self.tags))?;
        std::mem::replace(&mut self.open, next).commit()
    }

    /// Ends the last file, and puts it in its place.
    pub fn commit(self) -> Result<()> {
        self.open.commit()
    }
}

impl OpenFile {
    fn start(
        file: PendingFile,
        format: FileFormat,
        settings: EncoderSettings,
        tags: Tags,
    ) -> Result<Self> {
        let mut encoder = FileEncoder::new(format, settings.model_rate, settings.asked_rate, tags)
            .map_err(|problem| anyhow!("--sample-rate {problem}"))?;
        if let Some(decibels) = settings.peak_limit {
            encoder.limit_true_peak(decibels);
        }
        Ok(Self { encoder, file })
    }

    /// Ends the stream, completes its header, and puts the file in its place.
    fn commit(mut self) -> Result<()> {
        let ending = self.encoder.finish().map_err(Error::msg)?;
        self.file.append(&ending.tail)?;
        self.file.overwrite_start(&ending.head)?;
        self.file.commit()
    }
}
