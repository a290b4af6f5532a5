//! What is known about the speakers of the published voices. A voice's config does not say it.

use plugin_api::describe::Sex;

#[rustfmt::skip]
const FEMALE: &[&str] = &[
    "alba", "amy", "cori", "eva_k", "hfc_female", "huayan", "irina", "jenny_dioco", "kathleen",
    "kerstin", "kristin", "lessac", "ljspeech", "paola", "ramona", "siwis",
    "southern_english_female",
];
#[rustfmt::skip]
const MALE: &[&str] = &[
    "alan", "bryce", "danny", "davefx", "denis", "dmitri", "faber", "gilles", "hfc_male", "joe",
    "john", "karlsson", "kusal", "norman", "northern_english_male", "pavoque", "riccardo", "ruslan",
    "ryan", "thorsten", "tom",
];

/// The sex of the speaker of a voice named `LOCALE-SPEAKER-QUALITY`, if it is known.
pub fn sex_of(voice: &str) -> Option<Sex> {
    let speaker = voice.split('-').nth(1)?;
    if FEMALE.contains(&speaker) {
        Some(Sex::Female)
    } else if MALE.contains(&speaker) {
        Some(Sex::Male)
    } else {
        None
    }
}
