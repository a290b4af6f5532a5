//! Request fields and deploy options, and what they come to for one request.

use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Reference, Request, Result, Role, Sampling};

use crate::variant::Variant;

/// For the choice between going on and ending.
const TEXT_SAMPLING: Sampling = Sampling {
    temperature: 1.5,
    top_k: 50,
    top_p: 1.0,
    repetition_penalty: 1.0,
};
/// The unit of the template's length.
const FRAMES_A_SECOND: f64 = 12.5;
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
    fields.extend(
        ["instructions", "language", "ambient_sound", "mode"]
            .map(|name| Field::new(name, FieldType::Text)),
    );
    fields.extend([
        Field::new("do_sample", FieldType::Flag),
        Field::count("repetition_window", 0),
        Field::count("min_tokens", 0),
        number("duration_seconds", 0.001, 3600.0),
        Field::new(
            "token_count",
            FieldType::Integer {
                min: 1,
                max: 45_000,
            },
        ),
    ]);
    fields
}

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
    mode(options).map(drop)
}

/// The field in which a variant must be told what to make.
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

pub fn trial_fields(variant: Variant) -> Fields {
    Fields(
        description_field(variant)
            .map(|(field, _)| (field.into(), "Calm and quiet.".into()))
            .into_iter()
            .collect(),
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Clone,
    CloneAndContinue,
    Continue,
}

pub struct Settings {
    is_realtime: bool,
    /// The speakers' clips, and then the earlier turns.
    references: Vec<Reference>,
    mode: Mode,
    /// What the prefix says. It is empty if there is none.
    pub transcript: String,
    pub instructions: Option<String>,
    pub language: Option<String>,
    pub ambient_sound: Option<String>,
    pub wanted_frames: Option<usize>,
    pub codes: Sampling,
    pub ending: Sampling,
    /// In frames.
    pub penalty_window: usize,
    pub seed: i64,
    /// The end cannot be picked until this many frames exist.
    pub min_frames: usize,
    pub max_frames: Option<usize>,
}

impl Settings {
    pub fn new(variant: Variant, options: &Fields, request: Request) -> Result<Self> {
        let (fields, layers) = (request.fields.or(options), [&request.fields, options]);
        let text = |name| {
            layers
                .iter()
                .find_map(|layer| layer.text(name).filter(|text| !text.trim().is_empty()))
                .map(String::from)
        };
        if let Some((field, what)) =
            description_field(variant).filter(|(field, _)| text(field).is_none())
        {
            return Err(Error::invalid(
                field,
                format!("is missing: this model needs a description of {what}"),
            ));
        }
        let is_realtime = variant == Variant::Realtime;
        let (mode, transcript) = match mode(&request.fields)? {
            Some(Mode::CloneAndContinue | Mode::Continue) if is_realtime => {
                return Err(Error::invalid(
                    "mode",
                    "must be \"voice_clone\": this model goes on only from turns in `context`",
                ));
            }
            _ if is_realtime => (Mode::Clone, String::new()),
            // A deployment's mode is for the requests that bring a clip.
            asked => continuation(
                asked.or(mode(options)?.filter(|_| !request.references.is_empty())),
                variant,
                &request,
            )?,
        };
        let frames_of = |layer: &Fields| {
            let seconds = layer
                .0
                .get("duration_seconds")
                .and_then(|seconds| seconds.as_f64());
            layer
                .count("token_count")
                .or(seconds.map(|seconds| ((seconds * FRAMES_A_SECOND) as usize).max(1)))
        };
        Ok(Self {
            is_realtime,
            mode,
            transcript,
            instructions: text("instructions"),
            language: text("language").filter(|name| !name.trim().eq_ignore_ascii_case("auto")),
            ambient_sound: text("ambient_sound"),
            wanted_frames: layers.into_iter().find_map(frames_of),
            codes: sampling(
                layers,
                "audio_",
                &["temperature", "top_k", "top_p", "repetition_penalty"],
                variant.sampling(),
            ),
            ending: sampling(layers, "text_", &["temperature"], TEXT_SAMPLING),
            penalty_window: fields.count("repetition_window").unwrap_or(50),
            seed: request.seed,
            min_frames: if request.ignore_eos {
                usize::MAX
            } else {
                fields.count("min_tokens").unwrap_or(0)
            },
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

    /// Realtime hears a clip as it is, to its last sample. The others level it, and drop a partial frame.
    pub fn keeps_clips_whole(&self) -> bool {
        self.is_realtime
    }
}

fn mode(fields: &Fields) -> Result<Option<Mode>> {
    let Some(name) = fields.text("mode").filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let at = MODES
        .iter()
        .position(|known| *known == name)
        .ok_or_else(|| Error::not_one_of("mode", name, MODES))?;
    Ok(Some(
        [Mode::Clone, Mode::CloneAndContinue, Mode::Continue][at],
    ))
}

/// The mode, and the transcript of all the clips if it continues them.
fn continuation(
    asked: Option<Mode>,
    variant: Variant,
    request: &Request,
) -> Result<(Mode, String)> {
    let clips = &request.references;
    let has_own_text = clips
        .iter()
        .any(|clip| clip.transcript.is_some() && !clip.transcript_is_stored);
    let tagged = |clip: &Reference| match (clip.transcript.as_ref()?.trim(), clip.role) {
        (text, Role::Speaker(number))
            if (variant == Variant::Ttsd || clips.len() > 1) && !text.starts_with("[S") =>
        {
            Some(format!("[S{}] {text}", number + 1))
        }
        (text, _) => Some(text.into()),
    };
    let of_each = clips
        .iter()
        .map(tagged)
        .collect::<Option<Vec<_>>>()
        .filter(|each| !each.is_empty());
    let transcript = request
        .transcript
        .as_ref()
        .map(|text| text.trim().into())
        .or(of_each.map(|each| each.join(" ")));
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

/// In each layer a name with the prefix wins over the plain one, which counts only if it is `shared`.
fn sampling(layers: [&Fields; 2], prefix: &str, shared: &[&str], usual: Sampling) -> Sampling {
    let number = |name: &str| {
        layers.into_iter().find_map(|layer| {
            let greedy =
                (name == "temperature" && layer.flag("do_sample") == Some(false)).then_some(0.0);
            greedy
                .or(layer.number(&format!("{prefix}{name}")))
                .or(layer.number(name).filter(|_| shared.contains(&name)))
        })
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

    fn samplers(options: Value, fields: Value) -> [(f32, usize); 2] {
        let request =
            json!({"seed": 0, "ignore_eos": false, "incremental": false, "fields": fields});
        let settings = Settings::new(
            Variant::Tts,
            &serde_json::from_value(options).unwrap(),
            serde_json::from_value(request).unwrap(),
        );
        settings
            .map(|settings| {
                [settings.codes, settings.ending].map(|each| (each.temperature, each.top_k))
            })
            .unwrap()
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
