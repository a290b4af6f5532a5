//! Request fields and deploy options, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Request, Result, Sampling};
use serde_json::Value as Json;

const SOLVERS: [&str; 2] = ["rk4", "euler"];
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;
const DEFAULT_MAX_TOKENS: usize = 1024;
/// The thinker is greedy by default.
const THINKER_SAMPLING: Sampling = Sampling {
    temperature: 0.0,
    top_k: 0,
    top_p: 1.0,
    repetition_penalty: 1.0,
};
const TALKER_SAMPLING: Sampling = Sampling {
    temperature: 0.9,
    top_k: 40,
    top_p: 0.8,
    repetition_penalty: 1.05,
};

/// A deployment may give each of these a default, and a request may override it.
fn shared_fields() -> Vec<Field> {
    let number = |name: &str, min, max| Field::new(name, FieldType::Number { min, max });
    let mut fields = Vec::new();
    for prefix in ["", "talker_"] {
        fields.push(number(&format!("{prefix}temperature"), 0.0, 100.0));
        fields.push(Field::count(&format!("{prefix}top_k"), -1));
        fields.push(number(&format!("{prefix}top_p"), 0.0, 1.0));
        fields.push(number(&format!("{prefix}repetition_penalty"), 0.01, 100.0));
    }
    fields.extend(["presence_penalty", "frequency_penalty"].map(|name| number(name, -2.0, 2.0)));
    fields.push(Field::count("max_audio_tokens", 1));
    fields
}

/// The fields that a request may set, beside those that every model takes.
pub fn request_fields() -> Vec<Field> {
    let mut fields = shared_fields();
    fields.extend(["stop", "logit_bias"].map(|name| Field::new(name, FieldType::Anything)));
    fields
}

/// The options that a deployment may set.
pub fn options() -> Vec<Field> {
    let range = |name, min, max| Field::new(name, FieldType::Integer { min, max });
    let mut fields = shared_fields();
    fields.extend([
        Field::new("speech", FieldType::Flag),
        Field::new("voice", FieldType::Text),
        Field::count("max_tokens", 1),
        Field::count("max_pixels", 1),
        Field::new("solver", FieldType::Text),
        range("flow_steps", 1, 100),
        range("first_chunk_blocks", 1, 64),
        range("max_chunk_blocks", 1, 64),
        range("look_ahead_blocks", 0, 64),
    ]);
    fields
}

/// Checks what the options' types cannot: the solver's name.
pub fn check_options(options: &Fields) -> Result<()> {
    match options.text("solver") {
        Some(name) if !SOLVERS.contains(&name) => Err(Error::not_one_of("solver", name, SOLVERS)),
        _ => Ok(()),
    }
}

/// One request's fields, checked and with the defaults filled in.
pub struct Settings {
    /// The voice's name. `None` is the default voice.
    pub voice: Option<String>,
    /// Whether the reply has audio as well as text.
    pub speaks: bool,
    /// Whether audio is made in chunks as the codes come, and not all at the end.
    pub is_streamed: bool,
    pub seed: i64,
    pub ignore_eos: bool,
    /// The limit on the reply's text tokens.
    pub max_tokens: usize,
    /// The limit on the talker's codes. `None` leaves a bound that grows with the text.
    pub max_audio_tokens: Option<usize>,
    pub thinker: Sampling,
    pub talker: Sampling,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// Token ids, each with what to add to its logit.
    pub logit_bias: Vec<(usize, f32)>,
    /// The strings at which the reply ends.
    pub stops: Vec<String>,
}

impl Settings {
    /// Reads a request over the deployment's `options`. `vocabulary` is the thinker's.
    pub fn new(options: &Fields, request: Request, vocabulary: usize) -> Result<Self> {
        let fields = request.fields.or(options);
        let sampling = |prefix: &str, default: Sampling| {
            let number = |name: &str| fields.number(&format!("{prefix}{name}"));
            Sampling {
                temperature: number("temperature").unwrap_or(default.temperature),
                top_k: fields
                    .count(&format!("{prefix}top_k"))
                    .unwrap_or(default.top_k),
                top_p: number("top_p").unwrap_or(default.top_p),
                repetition_penalty: number("repetition_penalty")
                    .unwrap_or(default.repetition_penalty),
            }
        };
        let logit_bias = match fields.0.get("logit_bias") {
            Some(given) => parse_logit_bias(given, vocabulary)?,
            None => Vec::new(),
        };
        let stops = match fields.0.get("stop") {
            Some(given) => parse_stops(given)?,
            None => Vec::new(),
        };
        Ok(Self {
            voice: request.voice,
            speaks: !request.is_silent,
            is_streamed: request.incremental,
            seed: request.seed,
            ignore_eos: request.ignore_eos,
            max_tokens: request
                .max_new_tokens
                .or(options.count("max_tokens"))
                .unwrap_or(DEFAULT_MAX_TOKENS),
            max_audio_tokens: fields.count("max_audio_tokens"),
            thinker: sampling("", THINKER_SAMPLING),
            talker: sampling("talker_", TALKER_SAMPLING),
            presence_penalty: fields.number("presence_penalty").unwrap_or(0.0),
            frequency_penalty: fields.number("frequency_penalty").unwrap_or(0.0),
            logit_bias,
            stops,
        })
    }
}

/// Reads `stop`: one string, or a list. Empty strings are dropped.
fn parse_stops(given: &Json) -> Result<Vec<String>> {
    let invalid = || {
        let problem =
            format!("must be at most {MAX_STOPS} strings, each of at most {MAX_STOP_BYTES} bytes");
        Error::invalid("stop", problem)
    };
    let items = match given {
        Json::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    if items.len() > MAX_STOPS {
        return Err(invalid());
    }
    let mut stops = Vec::new();
    for item in items {
        let text = item.as_str().ok_or_else(invalid)?;
        if text.len() > MAX_STOP_BYTES {
            return Err(invalid());
        }
        if !text.is_empty() {
            stops.push(text.into());
        }
    }
    Ok(stops)
}

fn parse_logit_bias(given: &Json, vocabulary: usize) -> Result<Vec<(usize, f32)>> {
    let invalid = || {
        let problem = format!("must map token ids below {vocabulary} to numbers from -100 to 100");
        Error::invalid("logit_bias", problem)
    };
    let mut biases = Vec::new();
    for (id, bias) in given.as_object().ok_or_else(invalid)? {
        let id: usize = id.parse().map_err(|_| invalid())?;
        let bias = bias.as_f64().ok_or_else(invalid)?;
        if id >= vocabulary || bias.abs() > 100.0 {
            return Err(invalid());
        }
        biases.push((id, bias as f32));
    }
    Ok(biases)
}
