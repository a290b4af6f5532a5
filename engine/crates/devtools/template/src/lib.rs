//! A tone synthesiser with the shape of a speech model: one stage turns text into ids, and another turns ids into audio.
//!
//! The control loops here are written for one request. The host runs the stages side by side, and batches the calls of
//! all requests.

mod melody;
mod synth;

use std::sync::Arc;

use plugin_api::describe::Signature;
use plugin_api::{
    Blueprint, Description, Fields, Finish, Host, Io, Model, PortId, PortKind, ProgramId, Received,
    Request, Result, Rows, StageId, Task, require,
};
use serde::Deserialize;

use melody::Melody;

plugin_api::export_plugin!(Tones);

const NAME: &str = "{{name}}";

/// The checkpoint's `config.json`.
#[derive(Deserialize)]
struct Config {
    sample_rate: u32,
    frame_samples: usize,
    /// The rest included.
    notes: u32,
}

/// All requests share it, so it holds nothing that changes.
struct Tones {
    config: Config,
    compose: StageId,
    synth: ProgramId,
    text: PortId,
    notes: PortId,
    audio: PortId,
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

        // The host writes the text port that no stage writes, and reads the audio port that no stage reads.
        let text = blueprint.port("text", PortKind::Text);
        let notes = blueprint.port("notes", PortKind::Ids { channels: 1 });
        let audio = blueprint.port("audio", PortKind::Audio);
        let compose = blueprint.stage("compose", &[text], &[notes]);
        let sound = blueprint.stage("sound", &[notes], &[audio]);
        let synth = synth::program(blueprint, sound, &config);

        blueprint.offer.sample_rate = config.sample_rate;
        // All that one chunk needs from the last is in the lane. `engine plugin check` tests this claim.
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
        let text = io.receive_all_text(self.text).await?;
        let melody = Melody::new(
            &text,
            self.config.notes,
            request.max_new_tokens,
            request.ignore_eos,
        );
        for note in melody.notes() {
            // This waits while the port is full. If the client leaves, the host drops the task at an `await`.
            io.send(self.notes, Rows::ids(1, vec![note])).await;
        }
        Ok(melody.finish())
    }

    /// The host chooses the chunks: small at first, for early audio, and then larger.
    async fn sound(self: Arc<Self>, io: Io) -> Result<Finish> {
        let lane = io.lane();
        loop {
            let notes = match io.receive(self.notes).await? {
                Received::Rows(notes) => notes,
                Received::End(finish) => return Ok(finish),
                Received::Text(_) => unreachable!("the port carries ids"),
            };
            let samples = io.call(self.synth, &lane, vec![notes]).await.remove(0);
            io.send(self.audio, samples).await;
        }
    }
}
