//! The JSON fields that describe a finished speech reply.

use descant_session::Summary;
use descant_text::Cue;
use plugin_api::Finish;
use serde_json::{Value, json};

use super::request::SubtitleWriter;
use super::review::add_review;

/// A reply's token counts, in OpenAI's shape.
pub fn usage(finish: Finish) -> Value {
    json!({
        "input_tokens": finish.input_tokens,
        "output_tokens": finish.output_tokens,
        "total_tokens": finish.input_tokens + finish.output_tokens,
        "input_token_details": {"text_tokens": finish.input_tokens, "audio_tokens": 0},
    })
}

/// Adds a reply's warnings, usage, finish reason and subtitles to the object `fields`, with what a
/// recogniser has found in it.
pub fn with_summary(
    mut fields: Value,
    summary: &Summary,
    subtitle_writer: Option<SubtitleWriter>,
) -> Value {
    if !summary.warnings.is_empty() {
        fields["warnings"] = summary.warnings.messages().into();
    }
    fields["usage"] = usage(summary.finish);
    fields["finish_reason"] = summary.finish.reason.name().into();
    if let Some(write_subtitles) = subtitle_writer {
        fields["subtitles"] = write_subtitles(&summary.cues).into();
        fields["segments"] = summary.cues.iter().map(segment).collect();
    }
    add_review(&mut fields, summary);
    fields
}

fn segment(cue: &Cue) -> Value {
    json!({"start": cue.start.as_secs_f64(), "end": cue.end.as_secs_f64(), "text": cue.text})
}
