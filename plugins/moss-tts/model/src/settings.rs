//! Request fields and deploy options, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Reference, Request, Result, Role, Sampling};

use crate::variant::Variant;

/// The default sampling for the choice between going on and ending.
const TEXT_SAMPLING: Sampling = Sampling {
    temperature: 1.5,
    top_k: 50,
    top_p: 1.0,
    repetition_penalty: 1.0,
};
/// The template states the wanted length in frames, at this rate.
const FRAMES_PER_SECOND: f64 = 12.5;
/// In frames.
const DEFAULT_PENALTY_WINDOW: usize = 50;
const MODES: [&str; 3] = [
    "voice_clone",
    "voice_clone_and_continuation",
    "continuation",
];

/// A deployment may give each of these a default, and a request may override it.
pub fn request_fields() -> Vec<Field> {
    let number = |name: &str, min, max| Field::new(name, FieldType::Number { min, max });
    let mut fields = Vec::new();
    for prefix in ["", "audio_", "text_"] {
        fields.push(number(&format!("{prefix}temperature"), 0.0, 100.0));
        fields.push(Field::count(&format!("{prefix}top_k"), -1));
        fields.push(number(&format!("{prefix}top_p"), 0.0, 1.0));
    }
    fields.extend(
        ["repetition_penalty", "audio_repetition_penalty"].map(|name| number(name, 0.01, 100.0)),
    );
    let frames = FieldType::Integer {
        min: 1,
        max: 45_000,
    };
    fields.extend([
        Field::new("instructions", FieldType::Text),
        Field::new("language", FieldType::Text),
        Field::new("ambient_sound", FieldType::Text)
            .labelled("Sound", "Describe it, such as rain on a tin roof."),
        Field::new("mode", FieldType::Text).hidden(),
        Field::new("do_sample", FieldType::Flag),
        Field::count("repetition_window", 0),
        Field::count("min_tokens", 0),
        number("duration_seconds", 0.001, 3600.0).labelled("Length", "The seconds to aim for."),
        Field::new("token_count", frames).hidden(),
    ]);
    fields
}

/// The deploy file's options: a default for each request field, and what is fixed at load.
pub fn options() -> Vec<Field> {
    let mut fields = request_fields();
    fields.extend([
        Field::new("variant", FieldType::Text),
        Field::new("voice", FieldType::Text),
        Field::new("codec", FieldType::Checkpoint),
    ]);
    fields
}

/// A bad default is an error at load, not in every request.
pub fn check_options(options: &Fields) -> Result<()> {
    mode(options)?;
    Ok(())
}

/// The field in which a variant must be told what to make, and what that field describes.
fn description_field(variant: Variant) -> Option<(&'static str, &'static str)> {
    match variant {
        Variant::VoiceGenerator => Some(("instructions", "the voice")),
        Variant::SoundEffect => Some(("ambient_sound", "the sound")),
        _ => None,
    }
}

/// The request fields for which a variant's template or sampler has no place.
pub fn unused_fields(variant: Variant) -> Vec<String> {
    let names: &[&str] = match variant {
        Variant::Realtime => &[
            "instructions",
            "ambient_sound",
            "duration_seconds",
            "token_count",
            "text_temperature",
            "text_top_k",
            "text_top_p",
        ],
        Variant::Ttsd => &["duration_seconds", "token_count", "repetition_window"],
        Variant::Tts | Variant::SoundEffect | Variant::VoiceGenerator => &["repetition_window"],
    };
    names.iter().map(|&name| name.into()).collect()
}

/// The fields that a request must have, since the deployment gives them no default.
pub fn required_fields(variant: Variant, options: &Fields) -> Vec<String> {
    match description_field(variant) {
        Some((field, _)) if options.text(field).is_none() => vec![field.into()],
        _ => Vec::new(),
    }
}

/// The fields without which the host's trial request would be refused.
pub fn trial_fields(variant: Variant) -> Fields {
    match description_field(variant) {
        Some((field, _)) => Fields::default().with(field, "Calm and quiet."),
        None => Fields::default(),
    }
}

/// How the talker uses the clips.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The prompt shows the clips as references.
    Clone,
    /// The prompt shows the clips, and the speech also goes on from them.
    CloneAndContinue,
    /// The speech goes on from the clips.
    Continue,
}

/// The request's fields and then the deployment's. The first layer that has a value wins.
type Layers<'a> = [&'a Fields; 2];

/// One request, with the deployment's defaults filled in.
pub struct Settings {
    is_realtime: bool,
    /// The speakers' clips, and then the earlier turns.
    references: Vec<Reference>,
    mode: Mode,
    /// The words of [`Self::prefix`], or nothing if there is no prefix.
    pub transcript: String,
    pub instructions: Option<String>,
    pub language: Option<String>,
    pub ambient_sound: Option<String>,
    /// The length that the template asks the model for.
    pub wanted_frames: Option<usize>,
    /// How codes are picked.
    pub codes: Sampling,
    /// How the Delay talker chooses between going on and ending.
    pub ending: Sampling,
    /// How many of the latest frames Realtime's repetition penalty looks at.
    pub penalty_window: usize,
    pub seed: i64,
    /// The end cannot be picked until this many frames exist.
    pub min_frames: usize,
    pub max_frames: Option<usize>,
}

impl Settings {
    pub fn new(variant: Variant, options: &Fields, request: Request) -> Result<Self> {
        let fields = request.fields.or(options);
        let layers = [&request.fields, options];
        if let Some((field, what)) = description_field(variant)
            && text(layers, field).is_none()
        {
            let problem = format!("is missing: this model needs a description of {what}");
            return Err(Error::invalid(field, problem));
        }
        let (mode, transcript) = choose_mode(variant, options, &request)?;
        let language = text(layers, "language");
        let shared_with_codes = ["temperature", "top_k", "top_p", "repetition_penalty"];
        let min_frames = if request.ignore_eos {
            usize::MAX
        } else {
            fields.count("min_tokens").unwrap_or(0)
        };
        Ok(Self {
            is_realtime: variant == Variant::Realtime,
            mode,
            transcript,
            instructions: text(layers, "instructions"),
            language: language.filter(|name| !name.trim().eq_ignore_ascii_case("auto")),
            ambient_sound: text(layers, "ambient_sound"),
            wanted_frames: layers.into_iter().find_map(wanted_frames),
            codes: sampling(layers, "audio_", &shared_with_codes, variant.sampling()),
            ending: sampling(layers, "text_", &["temperature"], TEXT_SAMPLING),
            penalty_window: fields
                .count("repetition_window")
                .unwrap_or(DEFAULT_PENALTY_WINDOW),
            seed: request.seed,
            min_frames,
            max_frames: request.max_new_tokens,
            references: request.references,
        })
    }

    /// The references that the prompt shows one by one.
    pub fn shown(&self) -> &[Reference] {
        if self.mode == Mode::Continue {
            &[]
        } else {
            &self.references
        }
    }

    /// The clips that, joined, the speech goes on from.
    pub fn prefix(&self) -> Option<&[Reference]> {
        (self.mode != Mode::Clone).then_some(&self.references)
    }

    /// What the encoder makes codes of, in order.
    pub fn recordings(&self) -> impl Iterator<Item = &[Reference]> {
        self.shown().chunks(1).chain(self.prefix())
    }

    /// Whether a clip is encoded as it is, to its last sample, as Realtime needs. For the other
    /// models its loudness is normalised, and a partial last frame is dropped.
    pub fn keeps_clips_whole(&self) -> bool {
        self.is_realtime
    }
}

/// The first value of a text field that is not blank.
fn text(layers: Layers, name: &str) -> Option<String> {
    let mut values = layers.into_iter().filter_map(|layer| layer.text(name));
    values
        .find(|text| !text.trim().is_empty())
        .map(String::from)
}

fn wanted_frames(fields: &Fields) -> Option<usize> {
    if let Some(frames) = fields.count("token_count") {
        return Some(frames);
    }
    // Read as f64, since `Fields::number` would round the duration to f32.
    let seconds = fields.0.get("duration_seconds")?.as_f64()?;
    Some(((seconds * FRAMES_PER_SECOND) as usize).max(1))
}

fn mode(fields: &Fields) -> Result<Option<Mode>> {
    match fields.text("mode") {
        None | Some("") => Ok(None),
        Some("voice_clone") => Ok(Some(Mode::Clone)),
        Some("voice_clone_and_continuation") => Ok(Some(Mode::CloneAndContinue)),
        Some("continuation") => Ok(Some(Mode::Continue)),
        Some(other) => Err(Error::not_one_of("mode", other, MODES)),
    }
}

/// The mode, and the transcript of all the clips if the speech goes on from them.
fn choose_mode(variant: Variant, options: &Fields, request: &Request) -> Result<(Mode, String)> {
    let clips = &request.references;
    let mut asked = mode(&request.fields)?;
    if variant == Variant::Realtime {
        if matches!(asked, Some(Mode::CloneAndContinue | Mode::Continue)) {
            return Err(Error::invalid(
                "mode",
                "must be \"voice_clone\": this model goes on only from turns in `context`",
            ));
        }
        return Ok((Mode::Clone, String::new()));
    }
    // A deployment's mode is for the requests that bring a clip.
    if asked.is_none() && !clips.is_empty() {
        asked = mode(options)?;
    }

    let has_own_text = clips
        .iter()
        .any(|clip| clip.transcript.is_some() && !clip.transcript_is_stored);
    let transcript = match &request.transcript {
        Some(text) => Some(text.trim().to_owned()),
        None => joined_transcripts(variant, clips),
    };
    match (asked, transcript) {
        (Some(Mode::Clone), _) => Ok((Mode::Clone, String::new())),
        (None, None) if !has_own_text => Ok((Mode::Clone, String::new())),
        _ if clips.is_empty() => Err(Error::invalid(
            "ref_audio",
            "is missing: a transcript or a continuation needs its clip",
        )),
        (_, None) => Err(Error::invalid(
            "ref_text",
            "is missing: a continuation needs the words of every clip",
        )),
        (asked, Some(transcript)) => Ok((asked.unwrap_or(Mode::CloneAndContinue), transcript)),
    }
}

/// The words of all the clips, with speaker tags in a dialogue. `None` if there is no clip, or if a
/// clip has no transcript.
fn joined_transcripts(variant: Variant, clips: &[Reference]) -> Option<String> {
    if clips.is_empty() {
        return None;
    }
    let needs_tags = variant == Variant::Ttsd || clips.len() > 1;
    let mut transcripts = Vec::new();
    for clip in clips {
        let text = clip.transcript.as_ref()?.trim();
        match clip.role {
            Role::Speaker(number) if needs_tags && !text.starts_with("[S") => {
                transcripts.push(format!("[S{}] {text}", number + 1));
            }
            _ => transcripts.push(text.to_owned()),
        }
    }
    Some(transcripts.join(" "))
}

/// In each layer, a name with the prefix wins over the plain name, which counts only if it is among
/// the `shared` names.
fn sampling(layers: Layers, prefix: &str, shared: &[&str], usual: Sampling) -> Sampling {
    let number = |name: &str| {
        for layer in layers {
            if name == "temperature" && layer.flag("do_sample") == Some(false) {
                return Some(0.0);
            }
            if let Some(value) = layer.number(&format!("{prefix}{name}")) {
                return Some(value);
            }
            if shared.contains(&name)
                && let Some(value) = layer.number(name)
            {
                return Some(value);
            }
        }
        None
    };
    Sampling {
        temperature: number("temperature").unwrap_or(usual.temperature),
        top_k: number("top_k").map_or(usual.top_k, |count| count as usize),
        top_p: number("top_p").unwrap_or(usual.top_p),
        repetition_penalty: number("repetition_penalty").unwrap_or(usual.repetition_penalty),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The temperature and top-k for the codes, and then for the ending.
    fn samplers(options: Value, fields: Value) -> [(f32, usize); 2] {
        let request =
            json!({"seed": 0, "ignore_eos": false, "incremental": false, "fields": fields});
        let settings = Settings::new(
            Variant::Tts,
            &serde_json::from_value(options).unwrap(),
            serde_json::from_value(request).unwrap(),
        )
        .unwrap();
        [settings.codes, settings.ending].map(|each| (each.temperature, each.top_k))
    }

    #[test]
    fn temperature_reaches_both_samplers_and_a_prefixed_setting_only_its_own() {
        assert_eq!(samplers(json!({}), json!({})), [(1.7, 25), (1.5, 50)]);
        assert_eq!(
            samplers(json!({}), json!({"temperature": 0.5, "top_k": -1})),
            [(0.5, 0), (0.5, 50)]
        );
        assert_eq!(
            samplers(
                json!({}),
                json!({"temperature": 0, "text_temperature": 2, "text_top_k": 1})
            ),
            [(0.0, 25), (2.0, 1)]
        );
        assert_eq!(
            samplers(
                json!({"audio_temperature": 3, "audio_top_k": 7}),
                json!({"temperature": 1})
            ),
            [(1.0, 7), (1.0, 50)]
        );
        assert_eq!(
            samplers(json!({"temperature": 3}), json!({"do_sample": false})),
            [(0.0, 25), (0.0, 50)]
        );
    }
}
