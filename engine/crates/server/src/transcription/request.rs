//! The form of a transcription request, as OpenAI spells it.

use descant_session::request::Recording;
use descant_session::{Request, TranscriptFormat};
use plugin_api::describe::FieldType;
use plugin_api::transcription::TranscriptionTask;
use plugin_api::{Error, Field, Fields, Result};
use serde_json::Value;

use crate::json::Object;

/// The fields that stay text, even where they look like a number.
const TEXT_FIELDS: [&str; 4] = ["model", "language", "prompt", "response_format"];
const GRANULARITIES: &str = "timestamp_granularities";
/// Ignoring any of these fields would give a reply that is not what was asked for.
const UNSUPPORTED_FIELDS: [&str; 3] =
    ["include", "known_speaker_names", "known_speaker_references"];

/// A recording to transcribe, and how to frame the reply.
pub struct TranscriptionForm {
    /// What the session runs.
    pub request: Request,
    pub format: TranscriptFormat,
    /// The reply lists each word with its times.
    pub lists_words: bool,
}

impl TranscriptionForm {
    /// Reads the `parts` that came beside the recording.
    pub fn read(
        recording: Recording,
        task: TranscriptionTask,
        mut parts: Vec<(String, String)>,
    ) -> Result<Self> {
        // Forms send the fields that were left empty too, and those count as absent.
        parts.retain(|(_, text)| !text.trim().is_empty());
        for name in UNSUPPORTED_FIELDS {
            if !take_list(&mut parts, name).is_empty() {
                return Err(Error::invalid(name, "is not supported; leave it out"));
            }
        }
        let granularities = take_list(&mut parts, GRANULARITIES);
        let keywords = take_list(&mut parts, "keywords");
        let languages = take_list(&mut parts, "languages");

        let mut fields = Object::from_iter(parts.into_iter().map(typed));
        // Among several possible languages, the model detects the one that is spoken.
        if let [language] = languages.as_slice() {
            fields.entry("language").or_insert(language.as_str().into());
        }
        add_to_prompt(&mut fields, &keywords);
        let format = read_format(fields.remove("response_format"))?;
        let lists_words = read_granularities(&granularities, format)?;
        let is_streamed = read_stream(&fields, format)?;

        let mut request = Request::transcription(recording, task, lists_words, fields)?;
        request.is_streamed = is_streamed;
        Ok(Self {
            request,
            format,
            lists_words,
        })
    }
}

/// Puts words that the recording may have at the end of the prompt, which shows the model how they
/// are spelled.
pub fn add_to_prompt(fields: &mut Object, words: &[String]) {
    if words.is_empty() {
        return;
    }
    let given = fields.get("prompt").and_then(Value::as_str);
    let prompt = format!("{} {}.", given.unwrap_or_default(), words.join(", "));
    fields.insert("prompt".into(), prompt.trim_start().into());
}

/// Removes the items of a list, each of which is a part called `name` or `name[]`.
fn take_list(parts: &mut Vec<(String, String)>, name: &str) -> Vec<String> {
    let is_item = |(part_name, _): &mut (String, String)| {
        part_name.strip_suffix("[]").unwrap_or(part_name) == name
    };
    let items = parts.extract_if(.., is_item);
    items.map(|(_, text)| text.trim().into()).collect()
}

/// A form has only text, so a value that spells a flag or a number is taken as one.
fn typed((name, text): (String, String)) -> (String, Value) {
    if TEXT_FIELDS.contains(&name.as_str()) {
        return (name, text.into());
    }
    let spelling = text.trim().to_ascii_lowercase();
    let value = if let Ok(flag) = spelling.parse::<bool>() {
        flag.into()
    } else if let Ok(integer) = spelling.parse::<i64>() {
        integer.into()
    } else if let Ok(number) = spelling.parse::<f64>()
        && number.is_finite()
    {
        number.into()
    } else {
        text.into()
    };
    (name, value)
}

fn read_format(given: Option<Value>) -> Result<TranscriptFormat> {
    let Some(Value::String(name)) = given else {
        return Ok(TranscriptFormat::Json);
    };
    TranscriptFormat::named(name.trim()).ok_or_else(|| {
        let valid = TranscriptFormat::NAMES.map(|(name, _)| name);
        Error::not_one_of("response_format", &name, valid)
    })
}

/// Returns whether the times of words are asked for.
fn read_granularities(asked: &[String], format: TranscriptFormat) -> Result<bool> {
    let valid = ["segment", "word"];
    if let Some(other) = asked.iter().find(|name| !valid.contains(&name.as_str())) {
        return Err(Error::not_one_of(GRANULARITIES, other, valid));
    }
    if !asked.is_empty() && format != TranscriptFormat::VerboseJson {
        let problem = "needs `response_format` to be \"verbose_json\"";
        return Err(Error::invalid(GRANULARITIES, problem));
    }
    Ok(asked.iter().any(|name| name == "word"))
}

fn read_stream(fields: &Object, format: TranscriptFormat) -> Result<bool> {
    let schema = [Field::new("stream", FieldType::Flag)];
    let is_streamed = Fields::checked(&schema, fields)?.flag("stream") == Some(true);
    let has_times = !matches!(format, TranscriptFormat::Json | TranscriptFormat::Text);
    if is_streamed && has_times {
        let problem = "gives text with no times, so `response_format` must be \"json\" or \"text\"";
        return Err(Error::invalid("stream", problem));
    }
    Ok(is_streamed)
}
