//! The words that would be spoken, after both preparation and respelling.

use descant_text::{Language, Lexicon, PreparerSettings, words_to_speak};

#[test]
fn the_script_shows_words_breaks_and_commands() {
    let settings = PreparerSettings {
        language: Language::English,
        expands_written_forms: true,
        lexicon: Lexicon::new([("Henry V".into(), "Harry".into())]).unwrap(),
        ..PreparerSettings::default()
    };
    let text =
        "# I\n\nHenry V and Henry VI\nran **5 km**.\n- One\n- Two [pause 1.5s]\n\n[voice ann]I";
    let expected =
        "one\n\nHarry and Henry the sixth ran 5 kilometers.\nOne\nTwo [pause 1.5s]\n\n[voice ann]I";
    assert_eq!(words_to_speak(text, &settings).unwrap(), expected);

    let fault = words_to_speak("[pause 61s]", &settings).unwrap_err();
    assert!(fault.contains("60 s"), "{fault}");
}
