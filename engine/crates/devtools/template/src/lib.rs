//! A tone synthesiser with the shape of a speech model: one stage turns text into ids, and another
//! turns ids into audio.
//!
//! The control loops here are written for one request. The host runs the stages side by side, and
//! batches the calls of all requests.

mod melody;
mod synth;

use std::sync::Arc;

use plugin_api::describe::Signature;
use plugin_api::{
    Blueprint, Description, Fields, Finish, Host, Io, Model, Next, Port, Request, Result, StageId,
    Task, require,
};
use serde::Deserialize;

use melody::Melody;
use synth::{Synth, SynthInputs};

plugin_api::export_plugin!(Tones);

const NAME: &str = "{{name}}";

/// The checkpoint's `config.json`.
#[derive(Deserialize)]
struct Config {
    sample_rate: u32,
    frame_samples: usize,
    /// The number of notes, counting the silent one.
    notes: u32,
}

/// The loaded model. All requests share it, so it holds nothing that changes.
struct Tones {
    config: Config,
    compose: StageId,
    synth: Synth,
    text: Port<String>,
    notes: Port<Vec<i32>>,
    audio: Port<Vec<f32>>,
}

impl Model for Tones {
    fn describe() -> Description {
        let model_type = Some(("/model_type".into(), NAME.into()));
        Description {
            name: NAME.into(),
            signatures: vec![Signature {
                file: "config.json".into(),
                holds: model_type,
            }],
            weight_files: [(synth::WEIGHT_FILE.into(), "model.safetensors".into())].into(),
            stages: vec!["compose".into(), "sound".into()],
            ..Description::default()
        }
    }

    fn load(host: &Host, _options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let config: Config = host.json("config.json")?;
        require!(config.notes >= 2, "config.json: `notes` must be at least 2");

        // The host writes the text port that no stage writes, and reads the audio port that no
        // stage reads.
        let text = Port::text(blueprint, "text");
        let notes = Port::ids(blueprint, "notes", 1);
        let audio = Port::audio(blueprint, "audio");
        let compose = blueprint.stage("compose", &[text.id()], &[notes.id()]);
        let sound = blueprint.stage("sound", &[notes.id()], &[audio.id()]);
        let synth = synth::declare(blueprint, sound, &config);

        blueprint.offer.sample_rate = config.sample_rate;
        // All that one chunk needs from the last is in the lane. `engine plugin check` tests this
        // claim.
        blueprint.offer.streams_exactly = true;
        Ok(Self {
            config,
            compose,
            synth,
            text,
            notes,
            audio,
        })
    }

    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task> {
        Ok(if stage == self.compose {
            Box::pin(self.compose(request, io))
        } else {
            Box::pin(self.sound(io))
        })
    }
}

impl Tones {
    async fn compose(self: Arc<Self>, request: Request, io: Io) -> Result<Finish> {
        let text = self.text.receive_all(&io).await?;
        let melody = Melody::new(
            &text,
            self.config.notes,
            request.max_new_tokens,
            request.ignore_eos,
        );
        for note in melody.notes() {
            // This waits while the port is full. If the client leaves, the host drops the task at
            // an `await`.
            self.notes.send(&io, vec![note]).await;
        }
        Ok(melody.finish())
    }

    /// The host chooses the chunks: small at first, for early audio, and then larger.
    async fn sound(self: Arc<Self>, io: Io) -> Result<Finish> {
        let lane = io.lane();
        loop {
            let notes = match self.notes.receive(&io).await? {
                Next::Data(notes) => notes,
                Next::End(finish) => return Ok(finish),
            };
            let samples = self.synth.call(&io, &lane, SynthInputs { notes }).await?;
            self.audio.send(&io, samples).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use plugin_api::FinishReason;
    use plugin_api::testing::Runner;

    use super::*;

    const FRAME_SAMPLES: usize = 640;

    /// Loads the checkpoint in `model/`, and runs the model in this process.
    fn runner() -> Runner<Tones> {
        Runner::load("model", &Fields::default()).unwrap()
    }

    fn is_silent(samples: &[f32]) -> bool {
        samples.iter().all(|&sample| sample == 0.0)
    }

    #[test]
    fn each_character_gives_a_frame_of_audio() {
        let reply = runner().speak("Hello").unwrap();
        assert_eq!(reply.audio.len(), 5 * FRAME_SAMPLES);
        assert_eq!(reply.finish.reason, FinishReason::Stop);
    }

    #[test]
    fn a_note_echoes_two_frames_later() {
        let reply = runner().speak("a...").unwrap();
        let silent: Vec<_> = reply.audio.chunks(FRAME_SAMPLES).map(is_silent).collect();
        assert_eq!(silent, [false, true, false, true]);
    }
}
