//! Sends a text in Morse code. The plugin has one stage, which reads text and writes audio.

use std::f32::consts::TAU;
use std::sync::Arc;

use plugin_api::describe::{FieldType, Signature};
use plugin_api::{
    Blueprint, Description, Error, Field, Fields, Finish, Host, Io, Json, Model, Port, Request,
    Result, StageId, Task,
};

plugin_api::export_plugin!(Morse);

const RATE: u32 = 8_000;
/// A tone fades in and out over this many samples, so that it does not click.
const FADE_SAMPLES: f32 = 40.0;
const LETTERS: [&str; 26] = [
    ".-", "-...", "-.-.", "-..", ".", "..-.", "--.", "....", "..", ".---", "-.-", ".-..", "--",
    "-.", "---", ".--.", "--.-", ".-.", "...", "-", "..-", "...-", ".--", "-..-", "-.--", "--..",
];

struct Morse {
    pitch_hz: f32,
    text: Port<String>,
    audio: Port<Vec<f32>>,
}

impl Model for Morse {
    fn describe() -> Description {
        let pace = FieldType::Number {
            min: 5.0,
            max: 60.0,
        };
        Description {
            name: "morse".into(),
            // The engine picks this plugin for a checkpoint that has this file.
            signatures: vec![Signature {
                file: "morse.json".into(),
                holds: None,
            }],
            stages: vec!["key".into()],
            // The engine checks each request against these.
            request_fields: vec![Field::new("words_a_minute", pace)],
            ..Description::default()
        }
    }

    fn load(host: &Host, _options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let config: Json = host.json("morse.json")?;
        let Some(pitch_hz) = config["pitch_hz"].as_f64() else {
            return Err(Error::failed("morse.json: `pitch_hz` must be a number"));
        };
        let text = Port::text(blueprint, "text");
        let audio = Port::audio(blueprint, "audio");
        blueprint.stage("key", &[text.id()], &[audio.id()]);
        blueprint.offer.sample_rate = RATE;
        Ok(Self {
            pitch_hz: pitch_hz as f32,
            text,
            audio,
        })
    }

    fn open(self: Arc<Self>, _: StageId, request: Request, io: Io) -> Result<Task> {
        let pace = request.fields.number("words_a_minute").unwrap_or(20.0);
        // The standard word is 50 dots long.
        let dot_samples = (60.0 * RATE as f32 / (50.0 * pace)) as usize;
        Ok(Box::pin(self.send(io, dot_samples)))
    }
}

impl Morse {
    /// The work of one request. The engine drops it at an `await` if the client leaves.
    async fn send(self: Arc<Self>, io: Io, dot_samples: usize) -> Result<Finish> {
        let text = self.text.receive_all(&io).await?;
        for character in text.to_ascii_lowercase().chars() {
            let samples = self.sound_of(character, dot_samples);
            self.audio.send(&io, samples).await;
        }
        Ok(Finish::default())
    }

    /// A letter and the gap after it. Any other character is the rest of a gap between words.
    fn sound_of(&self, character: char, dot_samples: usize) -> Vec<f32> {
        if !character.is_ascii_lowercase() {
            return vec![0.0; 4 * dot_samples];
        }
        let mut samples = Vec::new();
        for sign in LETTERS[character as usize - 'a' as usize].chars() {
            let dots = if sign == '-' { 3 } else { 1 };
            samples.extend(self.tone(dots * dot_samples));
            samples.extend(vec![0.0; dot_samples]);
        }
        samples.extend(vec![0.0; 2 * dot_samples]);
        samples
    }

    fn tone(&self, length: usize) -> impl Iterator<Item = f32> {
        (0..length).map(move |index| {
            let fade = (index.min(length - index) as f32 / FADE_SAMPLES).min(1.0);
            0.5 * fade * (TAU * self.pitch_hz * index as f32 / RATE as f32).sin()
        })
    }
}

#[cfg(test)]
mod tests {
    use plugin_api::testing::Runner;

    use super::*;

    #[test]
    fn letters_and_gaps_have_their_standard_lengths() {
        const DOT_SAMPLES: usize = 480;
        let mut runner = Runner::<Morse>::load("model", &Fields::default()).unwrap();
        let audio = runner.speak("A e").unwrap().audio;
        let is_silent = |dot: &[f32]| dot.iter().all(|&sample| sample == 0.0);
        let dots = audio.chunks(DOT_SAMPLES);
        let keyed: String = dots
            .map(|dot| if is_silent(dot) { '_' } else { '#' })
            .collect();
        assert_eq!(keyed, "#_###_______#___");
    }
}
