//! Request fields and deploy options, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Request, Result, Sampling};
use serde_json::{Map, Value as Json};

use crate::cloning::Voice;
use crate::config::{Config, TaskType};

const DEFAULT_MAX_INSTRUCTIONS: usize = 500;
const DEFAULT_TEMPERATURE: f32 = 0.9;
const DEFAULT_TOP_K: usize = 50;
const DEFAULT_REPETITION_PENALTY: f32 = 1.05;
const DEFAULT_MIN_FRAMES: usize = 2;

/// The publisher's names, which `generation_config.json` uses too.
fn sampler_fields() -> Vec<Field> {
    let number = |name, min, max| Field::new(name, FieldType::Number { min, max });
    vec![
        Field::new("do_sample", FieldType::Flag),
        number("temperature", 0.0, 100.0),
        Field::count("top_k", -1),
        number("top_p", 0.0, 1.0),
        number("repetition_penalty", 0.01, 100.0),
        Field::new("subtalker_dosample", FieldType::Flag),
        number("subtalker_temperature", 0.0, 100.0),
        Field::count("subtalker_top_k", -1),
        number("subtalker_top_p", 0.0, 1.0),
    ]
}

/// A deployment may give each of these a default, and a request may override it.
fn shared_fields() -> Vec<Field> {
    let mut fields = sampler_fields();
    fields.extend([
        Field::count("min_tokens", 0),
        Field::new("language", FieldType::Text),
        Field::new("instructions", FieldType::Text),
        Field::new("non_streaming_mode", FieldType::Flag).labelled(
            "Whole text first",
            "The model reads all of the text before it speaks.",
        ),
    ]);
    fields
}

/// The options that a deployment may set.
pub fn options() -> Vec<Field> {
    let mut fields = shared_fields();
    fields.extend([
        Field::new("voice", FieldType::Text),
        Field::count("max_instructions_length", 0),
    ]);
    fields
}

/// The fields that a request may set, beside those that every model takes.
pub fn request_fields() -> Vec<Field> {
    let mut fields = shared_fields();
    fields.push(Field::new("task_type", FieldType::Text).hidden());
    fields.push(Field::new("x_vector_only_mode", FieldType::Flag).hidden());
    fields
}

/// The options over the checkpoint's own settings. A bad default is an error now, not in every
/// request.
pub fn defaults(
    config: &Config,
    generation: Option<Map<String, Json>>,
    options: &Fields,
) -> Result<Fields> {
    let generation = Fields::checked(&sampler_fields(), &generation.unwrap_or_default())
        .map_err(|error| Error::failed(error).within("generation_config.json"))?;
    voice(config, options.text("voice"))?;
    language(config, options)?;
    instructions(options)?;
    Ok(options.or(&generation))
}

/// One request's fields, checked and with the defaults filled in.
pub struct Settings {
    /// The codec-side id of a built-in voice.
    pub speaker: Option<i32>,
    /// The voice to clone, for a Base checkpoint.
    pub cloned_voice: Option<Voice>,
    /// The codec-side id of the language. `None` lets the model choose.
    pub language: Option<i32>,
    pub instructions: Option<String>,
    /// All the text is in the prompt, instead of one token coming with each frame.
    pub whole_text: bool,
    /// A long text is spoken as several utterances.
    pub splits_text: bool,
    /// How each frame's first code is sampled.
    pub talker: Sampling,
    /// How each frame's other codes are sampled.
    pub predictor: Sampling,
    pub seed: i64,
    /// The end cannot be picked until this many frames exist.
    pub min_frames: usize,
    /// The request's limit. `None` leaves a bound that grows with the text.
    pub max_frames: Option<usize>,
}

impl Settings {
    pub fn new(config: &Config, defaults: &Fields, mut request: Request) -> Result<Self> {
        let fields = request.fields.or(defaults);
        check_task(config.tts_model_type, &fields)?;
        let voice = voice(config, request.voice.as_deref().or(fields.text("voice")))?;
        let mut language = language(config, &fields)?;
        if let Some(dialect) = voice.as_ref().and_then(|voice| config.dialect_of(voice))
            && matches!(language.as_str(), "auto" | "chinese")
        {
            language = dialect.into();
        }
        let instructions = instructions(&fields)?;
        if config.tts_model_type == TaskType::VoiceDesign && instructions.is_none() {
            return Err(Error::invalid(
                "instructions",
                "must describe the voice: this is a VoiceDesign checkpoint",
            ));
        }

        let all_greedy = fields.number("temperature") == Some(0.0);
        let sampling = |prefix: &str, switch: &str, repetition_penalty: f32| {
            let is_greedy = all_greedy || fields.flag(switch) == Some(false);
            let temperature = fields
                .number(&format!("{prefix}temperature"))
                .unwrap_or(DEFAULT_TEMPERATURE);
            Sampling {
                temperature: if is_greedy { 0.0 } else { temperature },
                top_k: fields
                    .count(&format!("{prefix}top_k"))
                    .unwrap_or(DEFAULT_TOP_K),
                top_p: fields.number(&format!("{prefix}top_p")).unwrap_or(1.0),
                repetition_penalty,
            }
        };
        let cloned_voice = match config.tts_model_type {
            TaskType::Base => Some(Voice::from_request(&mut request)?),
            _ => None,
        };
        // Text that comes a token with each frame is spoken faster and faster, so only live text is
        // fed that way.
        let whole_text = fields
            .flag("non_streaming_mode")
            .unwrap_or(!request.has_live_text);
        Ok(Self {
            // VoiceDesign would make up another voice for each utterance.
            splits_text: request.has_live_text
                && !whole_text
                && config.tts_model_type != TaskType::VoiceDesign,
            cloned_voice,
            speaker: voice.and_then(|voice| config.speaker_id(&voice)),
            language: config.language_id(&language),
            instructions: instructions.filter(|_| config.follows_instructions()),
            whole_text,
            talker: sampling(
                "",
                "do_sample",
                fields
                    .number("repetition_penalty")
                    .unwrap_or(DEFAULT_REPETITION_PENALTY),
            ),
            predictor: sampling("subtalker_", "subtalker_dosample", 1.0),
            seed: request.seed,
            min_frames: if request.ignore_eos {
                usize::MAX
            } else {
                fields.count("min_tokens").unwrap_or(DEFAULT_MIN_FRAMES)
            },
            max_frames: request.max_new_tokens,
        })
    }
}

fn check_task(task: TaskType, fields: &Fields) -> Result<()> {
    if let Some(asked) = fields
        .text("task_type")
        .filter(|asked| !asked.eq_ignore_ascii_case(task.name()))
    {
        return Err(Error::not_one_of("task_type", asked, [task.name()]));
    }
    if task != TaskType::Base && fields.flag("x_vector_only_mode") == Some(true) {
        let problem = format!(
            "is for the Base task, and this checkpoint does only {}",
            task.name()
        );
        return Err(Error::invalid("x_vector_only_mode", problem));
    }
    Ok(())
}

/// The built-in voice that was asked for, as the config spells it, or else the first one.
fn voice(config: &Config, asked: Option<&str>) -> Result<Option<String>> {
    let voices = config.voices();
    // A Base checkpoint's voices are stored ones, which the host finds.
    let Some(asked) =
        asked.filter(|asked| *asked != "default" && config.tts_model_type != TaskType::Base)
    else {
        return Ok(voices.into_iter().next());
    };
    match voices
        .iter()
        .find(|voice| voice.to_lowercase() == asked.to_lowercase())
    {
        Some(voice) => Ok(Some(voice.clone())),
        None => Err(Error::not_one_of(
            "voice",
            asked,
            voices.iter().map(String::as_str).chain(["default"]),
        )),
    }
}

/// The language that was asked for, in lower case.
fn language(config: &Config, fields: &Fields) -> Result<String> {
    let asked = fields
        .text("language")
        .map(str::trim)
        .filter(|asked| !asked.is_empty())
        .unwrap_or("auto");
    let languages = config.languages();
    let found = languages
        .iter()
        .map(|language| language.to_lowercase())
        .find(|name| *name == asked.to_lowercase());
    found.ok_or_else(|| Error::not_one_of("language", asked, &languages))
}

fn instructions(fields: &Fields) -> Result<Option<String>> {
    let limit = fields
        .count("max_instructions_length")
        .unwrap_or(DEFAULT_MAX_INSTRUCTIONS);
    let given = fields
        .text("instructions")
        .filter(|text| !text.trim().is_empty());
    match given.map(|text| text.chars().count()) {
        Some(length) if length > limit => Err(Error::invalid(
            "instructions",
            format!("must be at most {limit} characters, not {length}"),
        )),
        _ => Ok(given.map(String::from)),
    }
}
