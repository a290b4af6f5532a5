//! Fuzzes the parser of CosyVoice3's HyperPyYAML, which must give a mapping or an error with a line
//! number.
#![no_main]

// This module is included by path, since it is private to the plugin.
#[path = "../../plugins/cosyvoice3/model/src/yaml.rs"]
mod yaml;

libfuzzer_sys::fuzz_target!(|text: &str| match yaml::parse(text) {
    Ok(settings) => assert!(settings.is_object()),
    Err(error) => assert!(error.starts_with("line "), "{error}"),
});
