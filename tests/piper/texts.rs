//! Texts as people write them, judged by the phonemes and the silences that a voice makes of them.

use descant_session::{Engine, Request};
use pollster::block_on;
use serde_json::{Map, json};

use super::echo::{phonemes_in, voice};
use super::{LOW, SPEAKERS, folder_with, noiseless};
use crate::support::*;

fn phonemes(engine: &Engine, text: &str) -> String {
    let request = Request::speech(text.into(), Map::new()).unwrap();
    let session = block_on(engine.start(&engine.models()[0], request)).unwrap();
    phonemes_in(&block_on(session.collect()).unwrap().samples)
}

/// The phonemes of `script`, which is plain words with silences in braces between them.
fn phonemes_of_script(engine: &Engine, script: &str) -> String {
    let mut expected = String::new();
    for (index, part) in script.split(['{', '}']).enumerate() {
        if index % 2 == 0 {
            let request = json!({"input": part, "text_format": "verbatim"});
            expected += &phonemes_in(&speak(engine, &request));
        } else {
            expected += &format!("{{{part}}}");
        }
    }
    expected
}

#[test]
fn english_sounds_like_the_words_that_a_person_would_read() {
    let folder = voice("en-us", json!({}));
    let engine = load(folder.path(), "", None);
    for (text, script) in [
        (
            "Read [the guide](https://example.org/a_b?x=1) first.",
            "Read the guide first.",
        ),
        ("It was quite dark.[^1]", "It was quite dark."),
        (
            "![](images/map01.png)\n\n<!-- draft -->\n\nWe set out.",
            "We set out.",
        ),
        (
            "Pack these things:\nRope\nWater\nMaps",
            "Pack these things:{450}Rope{450}Water{450}Maps",
        ),
        ("One. Two.", "One.{200}Two."),
        ("One.\n\n\n\nTwo.", "One.{700}Two."),
        (
            "<speak>Wait here <break time=\"1s\"/> and listen.</speak>",
            "Wait here{1000}and listen.",
        ),
        ("Chapter IV", "Chapter four"),
        (
            "Call (415) 555-0132.",
            "Call four one five, five five five, zero one three two.",
        ),
        ("Zip 94103", "Zip nine four one zero three"),
        ("We know 3 < 5.", "We know three is less than five."),
        ("It takes 5-10 min.", "It takes five to ten minutes."),
        ("We open at 5pm EST.", "We open at five PM E S T."),
        ("She lives on Elm Dr.", "She lives on Elm Drive."),
        ("gave us a nega-\ntive answer", "gave us a negative answer"),
        (
            "Harbour notes\n\n\u{1b}[32mIt leaves at seven - so we ran\u{1b}[0m\nwith 3 bags.\n",
            "Harbour notes{1000}It leaves at seven - so we ran with three bags.",
        ),
    ] {
        let expected = phonemes_of_script(&engine, script);
        assert_eq!(phonemes(&engine, text), expected, "{text}");
    }
    assert_eq!(
        phonemes(&engine, "I am the [[ bˈætmæn ]] now."),
        phonemes(&engine, "I am the") + " bˈætmæn nˈaʊ."
    );
}

#[test]
fn german_and_chinese_get_their_own_phonemes() {
    let version = std::process::Command::new("espeak-ng")
        .arg("--version")
        .output();
    if needs(version.ok(), "espeak-ng").is_none() {
        return;
    }
    let folder = voice("de", json!({}));
    let german = load(folder.path(), "", None);
    for (text, script, sounds) in [
        ("### Titel", "Titel", "tˈiːtəl"),
        ("Das ist **sehr** gut 😊.", "Das ist sehr gut.", "ɡˈuːt."),
        (
            "Die Wohnung hat 1½ Zimmer.",
            "Die Wohnung hat eineinhalb Zimmer.",
            "alp tsˈɪm",
        ),
        (
            "Das war ihr 4. Anlauf.",
            "Das war ihr vierter Anlauf.",
            "fˈiːɾt",
        ),
        (
            "Eine Frage bzgl. Ihrer Rechnung.",
            "Eine Frage bezüglich Ihrer Rechnung.",
            "bətsˈyːklɪ",
        ),
    ] {
        let found = phonemes(&german, text);
        assert_eq!(found, phonemes_of_script(&german, script), "{text}");
        assert_mentions(&found, &[sounds]);
        assert!(!found.contains('{'), "{text} is not one sentence: {found}");
    }

    let folder = voice("cmn", json!({}));
    let chinese = load(folder.path(), "", None);
    let found = phonemes(&chinese, "今天下雨，我们不出门。");
    assert_mentions(&found, &["tɕˈin", "ɕˈiɑ", "wˈo", "pˈu"]);
}

#[test]
fn a_cast_may_mix_voices_of_different_sample_rates_in_whole_and_live_text() {
    let folder = folder_with(&[LOW, SPEAKERS]);
    let deploy =
        format!("[models.piper]\ncheckpoint = '.'\noptions.voices = ['{LOW}', '{SPEAKERS}']");
    let server = Server::start(&["--config", &folder.write("deploy.toml", deploy)]);
    let own = server.speak(&noiseless("Hello.")).samples();
    let other = json!({"voice": "tiny-speakers:bob", "sample_rate": 16_000});
    let other = server
        .speak(&with(&noiseless("Good day."), other))
        .samples();
    let expected = [own, vec![0.0; 3200], other].concat();

    let text = "Hello. [voice tiny-speakers:bob] Good day.";
    assert!(server.speak(&noiseless(text)).samples() == expected);

    let mut socket = WebSocket::open(&server, STREAM);
    let config =
        json!({"stream_audio": true, "sample_rate": 16_000, "noise_scale": 0, "noise_w": 0});
    socket.send("session.config", config);
    let (audio, _) = socket.utter(text.chars().map(String::from));
    assert!(floats(&audio) == expected);
    server.assert_drains();
}
