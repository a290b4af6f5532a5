//! Request fields and deploy options, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Reference, Request, Result};

/// In characters.
const DEFAULT_MAX_INSTRUCTIONS: usize = 500;

pub const LANGUAGES: [&str; 11] = [
    "Auto",
    "Cantonese",
    "Chinese",
    "English",
    "French",
    "German",
    "Italian",
    "Japanese",
    "Korean",
    "Russian",
    "Spanish",
];

/// The options that take one of a few words. The first is the default.
const CHOICES: [(&str, [&str; 2]); 3] = [
    ("talker", ["base", "rl"]),
    ("sampler", ["ras", "standard"]),
    ("estimator", ["native", "onnx"]),
];

/// A deployment may give each of these a default, and a request may override it.
pub fn request_fields() -> Vec<Field> {
    let number = |name, min, max| Field::new(name, FieldType::Number { min, max });
    vec![
        number("temperature", 0.0, 100.0),
        Field::count("top_k", -1),
        number("top_p", 0.0, 1.0),
        number("repetition_penalty", 0.01, 100.0),
        number("presence_penalty", -2.0, 2.0),
        number("frequency_penalty", -2.0, 2.0),
        Field::count("min_tokens", 0),
        Field::new("language", FieldType::Text),
        Field::new("instructions", FieldType::Text),
    ]
}

/// The deploy file's options: a default for each request field, and what is fixed at load.
pub fn options() -> Vec<Field> {
    let mut fields = request_fields();
    fields.extend(CHOICES.map(|(name, _)| Field::new(name, FieldType::Text)));
    fields.extend([
        Field::new("flow_steps", FieldType::Integer { min: 1, max: 100 }),
        Field::new("voice", FieldType::Text),
        Field::count("max_instructions_length", 0),
    ]);
    fields
}

/// The request fields that have no effect: the publisher's sampler has no penalties.
pub fn unused_fields(options: &Fields) -> Vec<String> {
    if options.text("sampler") == Some("standard") {
        return Vec::new();
    }
    [
        "repetition_penalty",
        "presence_penalty",
        "frequency_penalty",
    ]
    .map(String::from)
    .into()
}

/// A bad default is an error at load, not in every request.
pub fn check_options(options: &Fields) -> Result<()> {
    for (name, valid) in CHOICES {
        if let Some(given) = options.text(name)
            && !valid.contains(&given)
        {
            return Err(Error::not_one_of(name, given, valid));
        }
    }
    is_english(options)?;
    instructions(options, options)?;
    Ok(())
}

/// What the talker is told besides the text.
pub enum Mode {
    /// The speech goes on from the clip, whose transcript this is.
    ZeroShot(String),
    /// The speech follows these instructions.
    Instruct(String),
    /// The talker gets neither a transcript nor instructions.
    CrossLingual,
}

/// One request, with the deployment's defaults filled in.
pub struct Settings {
    pub clip: Reference,
    pub mode: Mode,
    /// `None` if the text itself must show whether it is English.
    pub is_english: Option<bool>,
    /// The request's fields, over the deployment's.
    pub fields: Fields,
    pub seed: i64,
    /// The same for all requests that give no seed, so that they share the flow's cache of a clip.
    pub flow_seed: i64,
    pub max_codes: Option<usize>,
    pub ignore_eos: bool,
    pub is_streamed: bool,
    pub speed: Option<f32>,
}

impl Settings {
    pub fn new(options: &Fields, mut request: Request) -> Result<Self> {
        let Some(clip) = request.references.pop() else {
            return Err(Error::invalid(
                "ref_audio",
                "is missing: CosyVoice3 needs a clip to clone, or a stored `voice`",
            ));
        };
        let fields = request.fields.or(options);
        let mode = choose_mode(&clip, &request.fields, options)?;
        Ok(Self {
            clip,
            mode,
            is_english: is_english(&fields)?,
            fields,
            seed: request.seed,
            flow_seed: if request.is_seeded { request.seed } else { 0 },
            max_codes: request.max_new_tokens,
            ignore_eos: request.ignore_eos,
            is_streamed: request.incremental,
            speed: request.speed,
        })
    }
}

/// A transcript in the request wins over the deployment's instructions, and any instructions win
/// over a stored voice's transcript.
fn choose_mode(clip: &Reference, request_fields: &Fields, options: &Fields) -> Result<Mode> {
    let any_instructions = instructions(&request_fields.or(options), options)?;
    if let Some(transcript) = &clip.transcript
        && !clip.transcript_is_stored
    {
        if instructions(request_fields, options)?.is_some() {
            return Err(Error::invalid(
                "instructions",
                "cannot come with a transcript (`ref_text`): CosyVoice3 follows one or the other",
            ));
        }
        return Ok(Mode::ZeroShot(transcript.clone()));
    }
    if let Some(instructions) = any_instructions {
        return Ok(Mode::Instruct(instructions));
    }
    match &clip.transcript {
        Some(transcript) => Ok(Mode::ZeroShot(transcript.clone())),
        None => Ok(Mode::CrossLingual),
    }
}

/// The host has turned a request's language code into a name. A deploy file's option may still be a
/// code.
fn is_english(fields: &Fields) -> Result<Option<bool>> {
    const CODES: [&str; 10] = ["yue", "zh", "en", "fr", "de", "it", "ja", "ko", "ru", "es"];
    let given = fields.text("language").unwrap_or_default();
    let language = given.trim().to_lowercase();
    let name = language.split(['-', '_', ' ']).next().unwrap_or_default();
    let is_known = LANGUAGES
        .iter()
        .chain(&CODES)
        .any(|known| known.eq_ignore_ascii_case(name));
    match name {
        "" | "auto" => Ok(None),
        "en" | "eng" | "english" => Ok(Some(true)),
        _ if is_known => Ok(Some(false)),
        _ => Err(Error::not_one_of("language", given, LANGUAGES)),
    }
}

/// The instructions in `fields`, unless they are blank. Fails if they are over the limit in
/// `options`.
fn instructions(fields: &Fields, options: &Fields) -> Result<Option<String>> {
    let limit = options
        .count("max_instructions_length")
        .unwrap_or(DEFAULT_MAX_INSTRUCTIONS);
    let text = fields.text("instructions").unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(None);
    }
    let length = text.chars().count();
    if length > limit {
        let problem = format!("must be at most {limit} characters, not {length}");
        return Err(Error::invalid("instructions", problem));
    }
    Ok(Some(text.to_owned()))
}
