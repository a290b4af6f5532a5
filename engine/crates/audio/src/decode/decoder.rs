//! Decodes a file of any format to mono samples at its own rate, as far as it is asked to.

use super::bytes::FileBytes;
use super::compressed::Compressed;
use super::error::{catch_panic, no_samples};
use super::mono::Downmix;
use super::pcm::{Pcm, PcmLayout};
use super::wav;

pub struct Decoder<'a> {
    source: Source<'a>,
    downmix: Downmix,
    has_ended: bool,
}

enum Source<'a> {
    Pcm(Pcm<'a>),
    Compressed(Box<Compressed<'a>>),
}

impl<'a> Decoder<'a> {
    /// Reads the headers of a file, whose format is told by its content.
    pub fn of_file(file: FileBytes<'a>, max_seconds: f32) -> Result<Self, String> {
        if file.as_ref().is_empty() {
            return Err("is empty".into());
        }
        if wav::is_riff(file.as_ref())
            && let Some((layout, range)) = wav::plain_samples(file.as_ref())?
        {
            return Self::from_pcm(Pcm::new(file, range, layout), max_seconds);
        }
        let compressed = catch_panic(|| Compressed::open(file))?;
        Ok(Self {
            downmix: compressed.new_downmix(max_seconds)?,
            source: Source::Compressed(Box::new(compressed)),
            has_ended: false,
        })
    }

    /// Takes bytes that are all samples, with no header.
    pub fn of_pcm(
        bytes: FileBytes<'a>,
        layout: PcmLayout,
        max_seconds: f32,
    ) -> Result<Self, String> {
        if layout.channels == 0 {
            return Err("has no channels".into());
        }
        let range = 0..bytes.as_ref().len();
        Self::from_pcm(Pcm::new(bytes, range, layout), max_seconds)
    }

    fn from_pcm(pcm: Pcm<'a>, max_seconds: f32) -> Result<Self, String> {
        Ok(Self {
            downmix: Downmix::new(pcm.rate(), max_seconds, 0, 0)?,
            source: Source::Pcm(pcm),
            has_ended: false,
        })
    }

    pub fn rate(&self) -> u32 {
        self.downmix.rate()
    }

    pub fn media_type(&self) -> &'static str {
        match &self.source {
            Source::Pcm(_) => "audio/wav",
            Source::Compressed(compressed) => compressed.media_type(),
        }
    }

    /// Whether every sample has been given.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Goes through the whole file without decoding it, and gives its length in frames, to within a
    /// codec's padding. Fails if the file is empty, cut short or too long.
    pub fn survey(&self) -> Result<usize, String> {
        let frames = match &self.source {
            Source::Pcm(pcm) => pcm.frames_left(),
            Source::Compressed(compressed) => catch_panic(|| compressed.survey(&self.downmix))?,
        };
        self.downmix.check_length(frames)?;
        if frames == 0 {
            return Err(no_samples());
        }
        Ok(frames)
    }

    /// The next samples: at least `frames` of them, unless the file ends sooner.
    pub fn read(&mut self, frames: usize) -> Result<Vec<f32>, String> {
        catch_panic(|| self.decode_until(frames))?;
        if self.has_ended && self.downmix.frame_count() == 0 {
            return Err(no_samples());
        }
        let samples = if self.has_ended {
            self.downmix.take_all()
        } else {
            self.downmix.take_settled()
        };
        if !samples.iter().all(|sample| sample.is_finite()) {
            return Err("holds samples that are not finite numbers".into());
        }
        Ok(samples)
    }

    fn decode_until(&mut self, frames: usize) -> Result<(), String> {
        while !self.has_ended && self.downmix.settled_frames() < frames {
            let has_more = match &mut self.source {
                Source::Pcm(pcm) => pcm.decode_block(&mut self.downmix)?,
                Source::Compressed(compressed) => compressed.decode_packet(&mut self.downmix)?,
            };
            self.has_ended = !has_more;
        }
        Ok(())
    }
}
