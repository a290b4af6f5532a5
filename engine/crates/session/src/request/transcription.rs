//! A recording, and what a recogniser is to do with it.

use descant_audio::decode::{FileBytes, PcmLayout, SampleType};
use plugin_api::transcription::TranscriptionRequest;
use plugin_api::{Error, Result};

use super::fields::FieldReader;

/// A client may send the whole transcript so far as the prompt, of which a model reads the end.
const MAX_PROMPT_BYTES: usize = 256 << 10;

/// The input of a request for speech to text.
#[derive(Clone)]
pub struct Transcription {
    /// What to listen to.
    pub recording: Recording,
    /// What text to give. Its language may be any name or code.
    pub request: TranscriptionRequest,
}

/// Audio that is not decoded yet. A clone shares its bytes.
#[derive(Clone)]
pub struct Recording {
    pub(crate) bytes: FileBytes<'static>,
    /// `None` for a file, whose content tells its format.
    pub(crate) layout: Option<PcmLayout>,
    pub(crate) max_seconds: f32,
    /// What errors call the recording.
    pub(crate) field: String,
}

impl Recording {
    /// An audio file or a video, which is refused if it lasts more than `max_seconds`.
    pub fn file(bytes: impl AsRef<[u8]> + Send + Sync + 'static, max_seconds: f32) -> Self {
        Self {
            bytes: FileBytes::new(bytes),
            layout: None,
            max_seconds,
            field: "file".into(),
        }
    }

    /// Samples with no header, which are refused if they last more than `max_seconds`.
    pub fn pcm(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        layout: PcmLayout,
        max_seconds: f32,
    ) -> Self {
        Self {
            layout: Some(layout),
            field: "audio".into(),
            ..Self::file(bytes, max_seconds)
        }
    }

    /// Mono samples, of any length.
    pub fn samples(samples: &[f32], rate: u32) -> Self {
        let layout = PcmLayout {
            rate,
            channels: 1,
            sample_type: SampleType::F32,
        };
        let bytes: Vec<u8> = samples.iter().copied().flat_map(f32::to_le_bytes).collect();
        Self::pcm(bytes, layout, f32::INFINITY)
    }
}

impl Transcription {
    pub(super) fn read(recording: Recording, fields: &mut FieldReader) -> Result<Self> {
        let prompt = fields.text("prompt")?;
        let prompt = prompt.filter(|prompt| !prompt.trim().is_empty());
        if prompt.as_ref().map_or(0, String::len) > MAX_PROMPT_BYTES {
            let problem = format!("must be at most {MAX_PROMPT_BYTES} bytes");
            return Err(Error::invalid("prompt", problem));
        }
        let request = TranscriptionRequest {
            language: fields.text("language")?,
            prompt,
            temperature: fields.number("temperature", 0.0..=1.0)?.unwrap_or(0.0),
            ..TranscriptionRequest::default()
        };
        Ok(Self { recording, request })
    }
}
