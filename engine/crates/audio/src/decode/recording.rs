//! Reads a recording of any length piece by piece, at the rate that a model takes.

use super::bytes::FileBytes;
use super::decoder::Decoder;
use super::pcm::PcmLayout;
use crate::resample::BlockResampler;

/// Gives the samples that [`decode`](super::decode) and then [`resample`](super::resample) would,
/// and holds only one piece of them at a time.
pub struct RecordingReader {
    decoder: Decoder<'static>,
    resampler: BlockResampler,
    seconds: f64,
}

impl RecordingReader {
    /// Opens an audio file, or the sound of a video, to be read at `rate`. It goes through all of
    /// the file's packets, so a file that is cut short or longer than `max_seconds` fails here.
    pub fn of_file(file: FileBytes<'static>, rate: u32, max_seconds: f32) -> Result<Self, String> {
        Self::new(Decoder::of_file(file, max_seconds)?, rate)
    }

    /// As [`Self::of_file`], to be read at [`Self::own_rate`].
    pub fn at_own_rate(file: FileBytes<'static>, max_seconds: f32) -> Result<Self, String> {
        let decoder = Decoder::of_file(file, max_seconds)?;
        let rate = decoder.rate();
        Self::new(decoder, rate)
    }

    /// The sample rate of the file, in Hz.
    pub fn own_rate(&self) -> u32 {
        self.decoder.rate()
    }

    /// Opens bytes that are all samples, to be read at `rate`.
    pub fn of_pcm(
        bytes: FileBytes<'static>,
        layout: PcmLayout,
        rate: u32,
        max_seconds: f32,
    ) -> Result<Self, String> {
        Self::new(Decoder::of_pcm(bytes, layout, max_seconds)?, rate)
    }

    fn new(decoder: Decoder<'static>, rate: u32) -> Result<Self, String> {
        Ok(Self {
            seconds: decoder.survey()? as f64 / f64::from(decoder.rate()),
            resampler: BlockResampler::new(decoder.rate(), rate)?,
            decoder,
        })
    }

    /// About how long the recording is, by its container. Only reading it gives the exact length.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Whether every sample has been read.
    pub fn has_ended(&self) -> bool {
        self.decoder.has_ended()
    }

    /// The next piece of mono samples, which lasts about `seconds` unless it is the last. Nothing
    /// may be read after an error.
    pub fn read(&mut self, seconds: f64) -> Result<Vec<f32>, String> {
        let frames = (seconds * f64::from(self.decoder.rate())).ceil() as usize;
        let decoded = self.decoder.read(frames)?;
        let mut samples = self.resampler.push(&decoded)?;
        if self.has_ended() {
            samples.extend(self.resampler.finish()?);
        }
        Ok(samples)
    }
}
