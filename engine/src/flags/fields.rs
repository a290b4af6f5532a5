//! The flags that set a request's fields, which `say` and `bench` share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use descant_session::Model;
use serde_json::{Map, Value, json};

/// A clip whose name starts with one of these is a URL, and not a file's path.
const URL_PREFIXES: [&str; 4] = ["http://", "https://", "data:", "file:"];

/// Request fields on the command line.
#[derive(Args)]
pub struct FieldFlags {
    /// One of the model's voices, or a stored one. A Piper voice needs no --model
    #[arg(long)]
    pub(super) voice: Option<String>,
    /// A clip of the voice to clone. For a dialogue, repeat it for each speaker
    #[arg(
        long,
        value_name = "FILE_OR_URL",
        value_parser = PathBufValueParser::new().try_map(parse_clip)
    )]
    pub(super) ref_audio: Vec<String>,
    /// The clip's transcript
    #[arg(long, value_name = "TEXT")]
    ref_text: Option<String>,
    /// Clone from this second of the recording on [default: where its best speech starts]
    #[arg(long, value_name = "SECONDS", requires = "ref_audio")]
    ref_start: Option<f64>,
    /// Clone up to this second of the recording
    #[arg(long, value_name = "SECONDS", requires = "ref_audio")]
    ref_end: Option<f64>,
    /// The text's language, such as English
    #[arg(long)]
    pub language: Option<String>,
    /// How to speak; for a VoiceDesign checkpoint, the voice itself
    #[arg(long)]
    instructions: Option<String>,
    /// The same seed gives the same audio
    #[arg(long, allow_negative_numbers = true)]
    seed: Option<i64>,
    /// Any other request field, such as temperature=0.7. May be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = parse_assignment)]
    pub set: Vec<(String, Value)>,
}

/// Parses `FIELD=VALUE`. A value that is not JSON is taken as a string.
pub fn parse_assignment(assignment: &str) -> Result<(String, Value), &'static str> {
    let (name, text) = assignment.split_once('=').ok_or("write FIELD=VALUE")?;
    let value = serde_json::from_str(text).unwrap_or_else(|_| text.into());
    Ok((name.into(), value))
}

/// Refuses a name in `--set` that is not `known`.
pub fn check_field_names(set: &[(String, Value)], known: &[&str]) -> Result<()> {
    for (name, _) in set {
        if !known.contains(&name.as_str()) {
            bail!("--set: {}", descant_config::unknown("field", name, known));
        }
    }
    Ok(())
}

/// Keeps a URL as it is, and turns a file into a data URL.
///
/// The file is the user's own, so it may be anywhere. It is read while the flags are parsed: only
/// once, as a pipe requires, and before any model loads.
fn parse_clip(clip: PathBuf) -> Result<String, String> {
    if let Some(text) = clip.to_str()
        && URL_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
    {
        return Ok(text.into());
    }
    let bytes = read_clip(&clip).map_err(|error| format!("{error:#}"))?;
    Ok(format!("data:;base64,{}", BASE64_STANDARD.encode(bytes)))
}

/// Reads a clip's file. The error names the file.
pub fn read_clip(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl FieldFlags {
    /// The flags as a request's fields. A name in `--set` that `model` does not know is an error.
    pub fn to_fields(&self, model: &Model) -> Result<Map<String, Value>> {
        check_field_names(&self.set, &model.field_names())?;

        let mut fields = Map::new();
        fields.insert("ref_text".into(), json!(self.ref_text));
        fields.insert("ref_start".into(), json!(self.ref_start));
        fields.insert("ref_end".into(), json!(self.ref_end));
        fields.insert("voice".into(), json!(self.voice));
        fields.insert("language".into(), json!(self.language));
        fields.insert("instructions".into(), json!(self.instructions));
        fields.insert("seed".into(), json!(self.seed));
        match self.ref_audio.as_slice() {
            [] => {}
            [clip] => {
                fields.insert("ref_audio".into(), json!(clip));
            }
            clips => {
                let references = clips.iter().map(|clip| json!({"audio_path": clip}));
                fields.insert("references".into(), references.collect());
            }
        }
        fields.extend(self.set.clone());
        fields.retain(|_, value| !value.is_null());
        Ok(fields)
    }
}
