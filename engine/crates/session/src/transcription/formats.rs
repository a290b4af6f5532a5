//! Writes a transcript in each of OpenAI's response formats.

use plugin_api::transcription::{TranscriptSegment, Word};
use serde_json::{Value as Json, json};

use super::language::english_name;
use super::transcript::Transcript;

/// A value of the field `response_format`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TranscriptFormat {
    /// An object with the text.
    Json,
    /// The text and a line break.
    Text,
    /// SRT subtitles.
    Srt,
    /// WebVTT subtitles.
    Vtt,
    /// An object with the text, the language, the length and the times.
    VerboseJson,
}

impl TranscriptFormat {
    /// Each format with its name in the API.
    pub const NAMES: [(&str, Self); 5] = [
        ("json", Self::Json),
        ("text", Self::Text),
        ("srt", Self::Srt),
        ("vtt", Self::Vtt),
        ("verbose_json", Self::VerboseJson),
    ];

    /// The format with this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let mut formats = Self::NAMES.into_iter();
        let (_, format) = formats.find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(format)
    }

    /// The value of a response's `Content-Type`.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json | Self::VerboseJson => "application/json",
            Self::Text | Self::Srt => "text/plain; charset=utf-8",
            Self::Vtt => "text/vtt; charset=utf-8",
        }
    }

    /// The whole body or file. Only the verbose format heeds `lists_words`.
    pub fn write(self, transcript: &Transcript, lists_words: bool) -> String {
        match self {
            Self::Json => json!({"text": transcript.text, "usage": usage(transcript)}).to_string(),
            Self::Text => format!("{}\n", transcript.text),
            Self::Srt => descant_text::srt(&transcript.cues()),
            Self::Vtt => descant_text::web_vtt(&transcript.cues()),
            Self::VerboseJson => verbose_json(transcript, lists_words).to_string(),
        }
    }
}

/// OpenAI counts whole seconds, rounded up, and some of its clients read only an integer.
fn usage(transcript: &Transcript) -> Json {
    json!({"type": "duration", "seconds": transcript.seconds.ceil() as u64})
}

fn verbose_json(transcript: &Transcript, lists_words: bool) -> Json {
    let code = transcript.language.as_deref().unwrap_or_default();
    let segments = transcript.segments.iter().enumerate();
    let mut fields = json!({
        "language": english_name(code).to_lowercase(),
        "duration": rounded(transcript.seconds),
        "text": transcript.text,
        "segments": Json::from_iter(segments.map(|(id, segment)| segment_json(id, segment))),
        "usage": usage(transcript),
    });
    if lists_words {
        fields["words"] = transcript.words().map(word_json).collect();
    }
    fields
}

fn segment_json(id: usize, segment: &TranscriptSegment) -> Json {
    json!({
        "id": id,
        "seek": segment.seek,
        "start": rounded(segment.start),
        "end": rounded(segment.end),
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": rounded(segment.temperature.into()),
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": segment.compression_ratio,
        "no_speech_prob": segment.no_speech_prob,
    })
}

fn word_json(word: &Word) -> Json {
    json!({
        "word": word.text.trim(),
        "start": rounded(word.start),
        "end": rounded(word.end),
    })
}

/// Rounds to three decimals, so that a sum of floats is not written with sixteen.
fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
