//! Which voices a deployment lists, and where in a checkpoint their files are.

use plugin_api::{Error, Fields, Result};
use unicode_normalization::UnicodeNormalization;

const DEFAULT_VOICE: &str = "en_US-ljspeech-medium";

/// The voices to serve, the default first. If the options name none, every voice of a local folder
/// is served, or else one published voice.
pub fn voice_names(options: &Fields, files: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::from_iter(options.text("voice").map(String::from));
    if let Some(given) = options.0.get("voices") {
        let listed: Vec<String> = serde_json::from_value(given.clone()).map_err(|_| {
            Error::invalid(
                "voices",
                format!("must be a list of names, such as [\"{DEFAULT_VOICE}\"]"),
            )
        })?;
        for name in listed {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    if names.is_empty() {
        names.extend(local_voices(files).map(String::from));
    }
    if names.is_empty() {
        names.push(DEFAULT_VOICE.into());
    }
    Ok(names)
}

/// The path of a voice's ONNX file. `files` lists the top of a local folder. If it holds no voice,
/// the layout is that of `rhasspy/piper-voices`.
pub fn network_file(name: &str, files: &[String]) -> Result<String> {
    let local = Vec::from_iter(local_voices(files));
    if local.is_empty() {
        published_file(&String::from_iter(name.nfc()))
    } else if let Some(found) = local.iter().find(|known| known.nfc().eq(name.nfc())) {
        Ok(format!("{found}.onnx"))
    } else {
        Err(Error::not_one_of("voice", name, &local))
    }
}

fn local_voices(files: &[String]) -> impl Iterator<Item = &str> {
    files
        .iter()
        .filter_map(|file| file.strip_suffix(".onnx.json"))
}

/// The path of a voice in `rhasspy/piper-voices`.
fn published_file(name: &str) -> Result<String> {
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    let parts: Vec<&str> = name.split('-').collect();
    if let [locale, speaker, quality] = parts[..]
        && parts.iter().all(|part| is_plain(part))
    {
        let language = locale.split('_').next().unwrap_or(locale);
        return Ok(format!(
            "{language}/{locale}/{speaker}/{quality}/{name}.onnx"
        ));
    }
    let problem = format!("must be LOCALE-NAME-QUALITY, such as {DEFAULT_VOICE}, not `{name}`");
    Err(Error::invalid("voice", problem))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn names(options: Value, files: &[String]) -> Result<Vec<String>> {
        voice_names(&serde_json::from_value(options).unwrap(), files)
    }

    #[test]
    fn a_published_name_gives_its_path() {
        assert_eq!(
            network_file(DEFAULT_VOICE, &[]).unwrap(),
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        );
        let clone = ["voices.json".into()];
        assert_eq!(
            network_file("de_DE-eva_k-x_low", &clone).unwrap(),
            "de/de_DE/eva_k/x_low/de_DE-eva_k-x_low.onnx"
        );
        for name in ["amy", "en_US--low", "../x-y-z", ""] {
            assert!(
                network_file(name, &[])
                    .unwrap_err()
                    .message
                    .contains("LOCALE-NAME-QUALITY"),
                "{name}"
            );
        }
    }

    #[test]
    fn a_folder_has_only_its_own_voices() {
        let files = ["a.onnx", "a.onnx.json", "b.onnx", "b.onnx.json"].map(String::from);
        assert_eq!(network_file("b", &files).unwrap(), "b.onnx");
        assert!(
            network_file("c", &files)
                .unwrap_err()
                .message
                .contains("a, b")
        );
    }

    #[test]
    fn the_default_voice_comes_first_and_none_comes_twice() {
        let files = ["a.onnx.json", "b.onnx.json"].map(String::from);
        assert_eq!(names(json!({}), &[]).unwrap(), [DEFAULT_VOICE]);
        assert_eq!(names(json!({}), &files).unwrap(), ["a", "b"]);
        assert_eq!(names(json!({"voice": "b"}), &files).unwrap(), ["b"]);
        assert_eq!(
            names(json!({"voice": "b", "voices": ["a", "b", "a"]}), &files).unwrap(),
            ["b", "a"]
        );
        assert!(
            names(json!({"voices": "a, b"}), &files)
                .unwrap_err()
                .message
                .contains("must be a list")
        );
    }
}
