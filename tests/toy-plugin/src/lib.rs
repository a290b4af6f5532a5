//! A second family for the tests. It needs no weights, and "speaks" each byte `b` as four samples
//! of `b / 256`. Some bytes make it misbehave. With the option `chats` it repeats the last message
//! instead, and with the option `listens` it is a recogniser of that speech.

mod gate;
mod listener;
mod reverse;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

use plugin_api::blueprint::Traits;
use plugin_api::chat::{Chat, Part};
use plugin_api::describe::{FieldType, Signature};
use plugin_api::op::Extent;
use plugin_api::{
    Blueprint, Description, Field, Fields, Finish, FinishReason, Host, Io, Kind, Model, Next, Port,
    Program, Request, Result, Rows, StageId, Task, WeightFormat,
};

use crate::gate::{WAIT, wait_for_gate};

plugin_api::export_plugin!(Toy);

const PANIC_IN_TASK: u8 = b'!';
const PANIC_IN_CUSTOM_OP: u8 = b'#';
const NOT_FINITE: u8 = b'?';
const WRONG_WIDTH: u8 = b'%';
/// A text that has this byte holds a worker until the file that the field `gate` names exists.
const HOLD_WORKER: u8 = b'^';

/// The first request in a process that has this byte stops there, as at a length limit. So does
/// every request that has it twice in a row.
const RUN_AWAY: u8 = b'~';

/// With the field `stumbles`, the speech ends at one of a text's first so many commas, which the
/// seed picks. A text that lacks that comma is spoken in full.
const STUMBLING_COMMAS: i64 = 4;

enum Toy {
    Speaker(Arc<Speaker>),
    Echo(Port<String>),
    Listener(listener::Listener),
}

struct Speaker {
    spell: StageId,
    /// From letters to samples.
    sound: Program<Rows, Vec<f32>>,
    text: Port<String>,
    /// Carries [`Rows`], so that the plugin can send rows of the wrong width.
    letters: Port<Rows>,
    audio: Port<Vec<f32>>,
}

impl Model for Toy {
    fn describe() -> Description {
        Description {
            name: "toy".into(),
            signatures: vec![Signature {
                file: "toy.txt".into(),
                holds: None,
            }],
            stages: vec!["spell".into(), "sound".into()],
            options: ["misshapen", "chats", "listens", "takes_live_text"]
                .map(|name| Field::new(name, FieldType::Flag))
                .into(),
            request_fields: vec![
                Field::new("panic_in_open", FieldType::Flag),
                Field::new("gate", FieldType::Text),
                Field::new("stumbles", FieldType::Flag),
            ],
            examples: reverse::examples(),
            ..Description::default()
        }
    }

    fn load(_: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        if options.flag("listens") == Some(true) {
            return Ok(Self::Listener(listener::Listener::declare(blueprint)));
        }
        let text = Port::text(blueprint, "text");
        if options.flag("chats") == Some(true) {
            blueprint.stage("spell", &[], &[text.id()]);
            blueprint.offer.chat = Some(Chat {
                context: 100,
                ..Chat::default()
            });
            return Ok(Self::Echo(text));
        }
        let letters = Port::ids(blueprint, "letters", 1).in_rows();
        let audio = Port::audio(blueprint, "audio");
        let spell = blueprint.stage("spell", &[text.id()], &[letters.id()]);
        let stage = blueprint.stage("sound", &[letters.id()], &[audio.id()]);
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: true,
            batch_rows: 4,
        };
        let is_misshapen = options.flag("misshapen") == Some(true);
        let sound = Program::declare(blueprint, stage, "sound", traits, |g| {
            let ids = g.input(Kind::Ids, 1, Extent::Steps);
            let level = g.function("level", &[ids], Kind::Floats, 1);
            // Scaling ids is a mistake that the host must report at load.
            let unscaled = if is_misshapen { ids } else { level };
            let level = g.affine(unscaled, 1.0 / 256.0, 0.0);
            g.label(level, "level");
            let wide = g.concat(&[level; 4]);
            (ids, g.split_rows(wide, 4))
        });
        blueprint.offer.sample_rate = 8_000;
        blueprint.offer.streams_exactly = true;
        blueprint.offer.takes_live_text = options.flag("takes_live_text") == Some(true);
        let speaker = Speaker {
            spell,
            sound,
            text,
            letters,
            audio,
        };
        Ok(Self::Speaker(Arc::new(speaker)))
    }

    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task> {
        assert!(request.fields.flag("panic_in_open").is_none(), "asked to");
        Ok(match &*self {
            Self::Echo(port) => Box::pin(echo(*port, request, io)),
            Self::Listener(listener) => Box::pin(listener.listen(request, io)),
            Self::Speaker(speaker) if stage == speaker.spell => {
                Box::pin(speaker.clone().spell(request, io))
            }
            Self::Speaker(speaker) => Box::pin(speaker.clone().sound(request, io)),
        })
    }

    fn custom_op(name: &str, inputs: &[Rows]) -> Result<Rows> {
        if name == reverse::NAME {
            return reverse::function(&inputs[0]);
        }
        let level = |&id: &i32| match id as u8 {
            PANIC_IN_CUSTOM_OP => panic!("asked to"),
            NOT_FINITE => f32::INFINITY,
            byte => byte.into(),
        };
        Ok(Rows::floats(
            1,
            inputs[0].as_ids()?.iter().map(level).collect(),
        ))
    }
}

fn hold_worker(gate: &Path) {
    tracing::info!("holding a worker");
    while !gate.exists() {
        std::thread::sleep(Duration::from_millis(2));
    }
}

async fn echo(port: Port<String>, request: Request, io: Io) -> Result<Finish> {
    let Part::Text(text) = &request.messages[request.messages.len() - 1].parts[0] else {
        unreachable!()
    };
    for letter in text.chars() {
        if letter == WAIT.into() {
            wait_for_gate(&request, &io).await;
        } else {
            port.send(&io, letter.into()).await;
        }
    }
    Ok(Finish {
        output_tokens: text.len(),
        ..Finish::default()
    })
}

/// `TOY_FLAW` names a flaw that `engine plugin check` must find.
fn has_flaw(name: &str) -> bool {
    std::env::var("TOY_FLAW").is_ok_and(|flaw| flaw == name)
}

impl Speaker {
    async fn spell(self: Arc<Self>, request: Request, io: Io) -> Result<Finish> {
        let mut text = self.text.receive_all(&io).await?;
        let comma = request.seed.rem_euclid(STUMBLING_COMMAS) as usize;
        if request.fields.flag("stumbles") == Some(true)
            && let Some((end, _)) = text.match_indices(',').nth(comma)
        {
            text.truncate(end);
        }
        if text.as_bytes().contains(&HOLD_WORKER) {
            let gate = request.fields.text("gate").unwrap_or_default().to_owned();
            io.blocking(move || hold_worker(Path::new(&gate))).await;
        }
        let thread = io.blocking(|| std::thread::current().id()).await;
        tracing::info!(
            on_a_worker = thread != std::thread::current().id(),
            "spelling"
        );
        for (output_tokens, byte) in text.bytes().enumerate() {
            static HAS_RUN_AWAY: AtomicBool = AtomicBool::new(false);
            if byte == RUN_AWAY
                && (text.contains("~~") || !HAS_RUN_AWAY.swap(true, Ordering::Relaxed))
            {
                return Ok(Finish {
                    reason: FinishReason::Length,
                    output_tokens,
                    ..Finish::default()
                });
            }
            assert_ne!(byte, PANIC_IN_TASK, "asked to");
            if byte == WAIT {
                wait_for_gate(&request, &io).await;
            }
            let width = if byte == WRONG_WIDTH { 2 } else { 1 };
            self.letters
                .send(&io, Rows::ids(width, vec![byte.into(); width]))
                .await;
        }
        Ok(Finish {
            output_tokens: text.len(),
            ..Finish::default()
        })
    }

    /// Each chunk runs as two sequences of one call, and the second's result is used.
    async fn sound(self: Arc<Self>, request: Request, io: Io) -> Result<Finish> {
        static REQUESTS: AtomicU8 = AtomicU8::new(0);
        let lane = io.lane();
        if has_flaw("streams") && request.incremental || has_flaw("remembers") {
            let stray = f32::from(REQUESTS.fetch_add(1, Ordering::Relaxed)) / 256.0;
            self.audio.send(&io, vec![stray]).await;
        }
        if has_flaw("crashes") {
            std::process::abort();
        }
        if has_flaw("hangs") {
            std::thread::sleep(Duration::MAX);
        }
        loop {
            let letters = match self.letters.receive(&io).await? {
                Next::Data(letters) => letters,
                Next::End(finish) => return Ok(finish),
            };
            let spare = io.lane();
            let sequences = vec![(&spare, Rows::ids(1, vec![0; 3])), (&lane, letters)];
            let mut outputs = self.sound.call_each(&io, sequences).await?;
            let samples = outputs.pop().expect("each sequence has an output");
            self.audio.send(&io, samples).await;
        }
    }
}
