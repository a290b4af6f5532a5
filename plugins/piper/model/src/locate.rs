//! Where in a checkpoint a voice's files are.

use plugin_api::{Error, Result};

const DEFAULT_VOICE: &str = "en_US-ljspeech-medium";

/// `files` are those at the top of a local folder. With no voice among them, the layout is that of
/// `rhasspy/piper-voices`.
pub fn network_file(wanted: Option<&str>, files: &[String]) -> Result<String> {
    let local: Vec<_> = files.iter().filter_map(|file| file.strip_suffix(".onnx.json")).collect();
    match (wanted, local.as_slice()) {
        (_, []) => published_file(wanted.unwrap_or(DEFAULT_VOICE)),
        (None, [only]) => Ok(format!("{only}.onnx")),
        (Some(name), _) if local.contains(&name) => Ok(format!("{name}.onnx")),
        (Some(name), _) => Err(Error::not_one_of("voice", name, &local)),
        (None, _) => {
            Err(Error::invalid("voice", format!("must be set among the options, to one of {}", local.join(", "))))
        }
    }
}

fn published_file(name: &str) -> Result<String> {
    let is_plain = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    match *name.split('-').collect::<Vec<_>>() {
        [locale, speaker, quality] if name.split('-').all(is_plain) => {
            let language = locale.split_once('_').map_or(locale, |(language, _)| language);
            Ok(format!("{language}/{locale}/{speaker}/{quality}/{name}.onnx"))
        }
        _ => {
            Err(Error::invalid("voice", format!("must be LOCALE-NAME-QUALITY, such as {DEFAULT_VOICE}, not `{name}`")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_published_name_gives_its_path() {
        assert_eq!(network_file(None, &[]).unwrap(), "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx");
        let clone = ["voices.json".into()];
        assert_eq!(
            network_file(Some("de_DE-eva_k-x_low"), &clone).unwrap(),
            "de/de_DE/eva_k/x_low/de_DE-eva_k-x_low.onnx"
        );
        for name in ["amy", "en_US--low", "../x-y-z", ""] {
            assert!(network_file(Some(name), &[]).unwrap_err().message.contains("LOCALE-NAME-QUALITY"), "{name}");
        }
    }

    #[test]
    fn a_folder_needs_a_name_only_when_it_has_several_voices() {
        let files = ["a.onnx", "a.onnx.json", "b.onnx", "b.onnx.json"].map(String::from);
        assert_eq!(network_file(None, &files[..2]).unwrap(), "a.onnx");
        assert_eq!(network_file(Some("b"), &files).unwrap(), "b.onnx");
        assert!(network_file(None, &files).unwrap_err().message.contains("a, b"));
        assert!(network_file(Some("c"), &files[..2]).is_err());
    }
}
