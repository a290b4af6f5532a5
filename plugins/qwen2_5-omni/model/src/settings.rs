//! Request fields and deploy options, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Request, Result, Sampling};
use serde_json::Value as Json;

const SOLVERS: [&str; 2] = ["rk4", "euler"];
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;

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

pub fn request_fields() -> Vec<Field> {
    let mut fields = shared_fields();
    fields.extend(["stop", "logit_bias"].map(|name| Field::new(name, FieldType::Anything)));
    fields
}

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

pub fn check_options(options: &Fields) -> Result<()> {
    match options.text("solver") {
        Some(name) if !SOLVERS.contains(&name) => Err(Error::not_one_of("solver", name, SOLVERS)),
        _ => Ok(()),
    }
}

pub struct Settings {
    /// `None` is the default.
    pub voice: Option<String>,
    pub speaks: bool,
    pub is_streamed: bool,
    pub seed: i64,
    pub ignore_eos: bool,
    pub max_tokens: usize,
    /// `None` leaves a bound that grows with the text.
    pub max_audio_tokens: Option<usize>,
    pub thinker: Sampling,
    pub talker: Sampling,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub logit_bias: Vec<(usize, f32)>,
    pub stops: Vec<String>,
}

impl Settings {
    pub fn new(options: &Fields, request: Request, vocabulary: usize) -> Result<Self> {
        let fields = request.fields.or(options);
        let sampling = |prefix: &str, usual: Sampling| {
            let number = |name: &str| fields.number(&format!("{prefix}{name}"));
            Sampling {
                temperature: number("temperature").unwrap_or(usual.temperature),
                top_k: fields
                    .count(&format!("{prefix}top_k"))
                    .unwrap_or(usual.top_k),
                top_p: number("top_p").unwrap_or(usual.top_p),
                repetition_penalty: number("repetition_penalty")
                    .unwrap_or(usual.repetition_penalty),
            }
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
                .unwrap_or(1024),
            max_audio_tokens: fields.count("max_audio_tokens"),
            thinker: sampling(
                "",
                Sampling {
                    temperature: 0.0,
                    top_k: 0,
                    top_p: 1.0,
                    repetition_penalty: 1.0,
                },
            ),
            talker: sampling(
                "talker_",
                Sampling {
                    temperature: 0.9,
                    top_k: 40,
                    top_p: 0.8,
                    repetition_penalty: 1.05,
                },
            ),
            presence_penalty: fields.number("presence_penalty").unwrap_or(0.0),
            frequency_penalty: fields.number("frequency_penalty").unwrap_or(0.0),
            logit_bias: fields
                .0
                .get("logit_bias")
                .map_or(Ok(Vec::new()), |given| logit_bias(given, vocabulary))?,
            stops: fields.0.get("stop").map_or(Ok(Vec::new()), stops)?,
        })
    }
}

fn stops(given: &Json) -> Result<Vec<String>> {
    let items = given
        .as_array()
        .map_or(std::slice::from_ref(given), Vec::as_slice);
    let stops = items
        .iter()
        .map(|item| item.as_str().filter(|text| text.len() <= MAX_STOP_BYTES))
        .collect::<Option<Vec<_>>>();
    let problem = || {
        Error::invalid(
            "stop",
            format!("must be at most {MAX_STOPS} strings, each of at most {MAX_STOP_BYTES} bytes"),
        )
    };
    let stops = stops
        .filter(|stops| stops.len() <= MAX_STOPS)
        .ok_or_else(problem)?;
    Ok(stops
        .into_iter()
        .filter(|text| !text.is_empty())
        .map(String::from)
        .collect())
}

fn logit_bias(given: &Json, vocabulary: usize) -> Result<Vec<(usize, f32)>> {
    let pair = |(id, bias): (&String, &Json)| {
        id.parse().ok().filter(|&id| id < vocabulary).zip(
            bias.as_f64()
                .filter(|bias| bias.abs() <= 100.0)
                .map(|bias| bias as f32),
        )
    };
    let pairs = given
        .as_object()
        .and_then(|biases| biases.iter().map(pair).collect());
    pairs.ok_or_else(|| {
        Error::invalid(
            "logit_bias",
            format!("must map token ids below {vocabulary} to numbers from -100 to 100"),
        )
    })
}
