//! The fields that steer a reply, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::random::Stream;
use plugin_api::{Error, Field, Fields, Json, Request, Result, Sampling};

use crate::config::one_or_many;

/// Stop strings are searched for on the thread that drives every request.
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;

pub struct Settings {
    pub sampling: Sampling,
    pub draws: Stream,
    pub max_tokens: usize,
    pub ignore_eos: bool,
    pub stops: Vec<String>,
}

/// The host checks requests and deploy files against these.
pub fn sampling_fields() -> Vec<Field> {
    vec![
        Field::new(
            "temperature",
            FieldType::Number {
                min: 0.0,
                max: 100.0,
            },
        ),
        Field::count("top_k", -1),
        Field::new("top_p", FieldType::Number { min: 0.0, max: 1.0 }),
        Field::new(
            "repetition_penalty",
            FieldType::Number {
                min: 0.01,
                max: 100.0,
            },
        ),
    ]
}

/// The defaults in `generation_config.json`, which are greedy unless it has `do_sample`.
pub fn published(generation: &Json) -> Result<Fields> {
    let mut given = generation.as_object().cloned().unwrap_or_default();
    if generation["do_sample"] != true {
        given.insert("temperature".into(), 0.into());
    }
    Fields::checked(&sampling_fields(), &given)
}

impl Settings {
    pub fn new(request: &Request, defaults: &Fields) -> Result<Self> {
        let fields = request.fields.or(defaults);
        Ok(Self {
            sampling: Sampling {
                temperature: fields.number("temperature").unwrap_or(1.0),
                top_k: fields.count("top_k").unwrap_or(0),
                top_p: fields.number("top_p").unwrap_or(1.0),
                repetition_penalty: fields.number("repetition_penalty").unwrap_or(1.0),
            },
            draws: Stream::seeded(request.seed, "text"),
            max_tokens: request
                .max_new_tokens
                .or(defaults.count("max_tokens"))
                .unwrap_or(1024),
            ignore_eos: request.ignore_eos,
            stops: fields.0.get("stop").map_or(Ok(Vec::new()), stops)?,
        })
    }
}

fn stops(given: &Json) -> Result<Vec<String>> {
    let invalid = || {
        let problem = format!("must be up to {MAX_STOPS} strings of up to {MAX_STOP_BYTES} bytes");
        Error::invalid("stop", problem)
    };
    let given = one_or_many(given);
    if given.len() > MAX_STOPS {
        return Err(invalid());
    }
    let mut stops = Vec::new();
    for stop in given {
        match stop.as_str() {
            Some("") => {}
            Some(stop) if stop.len() <= MAX_STOP_BYTES => stops.push(stop.into()),
            _ => return Err(invalid()),
        }
    }
    Ok(stops)
}
