//! A second family for the tests. It needs no weights, and "speaks" each byte `b` as four samples of `b / 256`.
//! Some bytes make it misbehave. With the option `chats` it repeats the last message instead.

mod reverse;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

use plugin_api::blueprint::Traits;
use plugin_api::chat::{Chat, Part};
use plugin_api::describe::{FieldType, Signature};
use plugin_api::op::{Body, Extent, Op, Unary};
use plugin_api::{
    Blueprint, Description, Field, Fields, Finish, FinishReason, Host, Io, Kind, Model, PortId,
    PortKind, ProgramId, Received, Request, Result, Rows, StageId, Task, WeightFormat,
};

plugin_api::export_plugin!(Toy);

const PANIC_IN_TASK: u8 = b'!';
const PANIC_IN_CUSTOM_OP: u8 = b'#';
const NOT_FINITE: u8 = b'?';
const WRONG_WIDTH: u8 = b'%';
/// It goes on once the file that the field `gate` names exists.
const WAIT: u8 = b'|';

/// The first request of each process that has it stops there, as at a length limit. So does every one that has two.
const RUN_AWAY: u8 = b'~';

enum Toy {
    Speaker(Arc<Speaker>),
    Echo(PortId),
}

struct Speaker {
    spell: StageId,
    sound: ProgramId,
    text: PortId,
    letters: PortId,
    audio: PortId,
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
            options: ["misshapen", "chats", "takes_live_text"]
                .map(|name| Field::new(name, FieldType::Flag))
                .into(),
            request_fields: vec![
                Field::new("panic_in_open", FieldType::Flag),
                Field::new("gate", FieldType::Text),
            ],
            examples: reverse::examples(),
            ..Description::default()
        }
    }

    fn load(_: &Host, options: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let text = blueprint.port("text", PortKind::Text);
        if options.flag("chats") == Some(true) {
            blueprint.stage("spell", &[], &[text]);
            blueprint.offer.chat = Some(Chat {
                context: 100,
                ..Chat::default()
            });
            return Ok(Self::Echo(text));
        }
        let letters = blueprint.port("letters", PortKind::Ids { channels: 1 });
        let audio = blueprint.port("audio", PortKind::Audio);
        let spell = blueprint.stage("spell", &[text], &[letters]);
        let stage = blueprint.stage("sound", &[letters], &[audio]);
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: true,
            batch_rows: 4,
        };
        let sound = blueprint.program(stage, "sound", traits, |g| {
            let ids = g.input(Kind::Ids, 1, Extent::Steps);
            let body = Body::Function {
                kind: Kind::Floats,
                channels: 1,
            };
            let level = g.op(
                Op::Custom {
                    name: "level".into(),
                    body,
                },
                &[ids],
            );
            let scaled = if options.flag("misshapen") == Some(true) {
                ids
            } else {
                level
            };
            let level = g.unary(
                Unary::Affine {
                    scale: 1.0 / 256.0,
                    shift: 0.0,
                },
                scaled,
            );
            g.label(level, "level");
            let wide = g.concat(&[level; 4]);
            vec![g.split_rows(wide, 4)]
        });
        blueprint.offer.sample_rate = 8_000;
        blueprint.offer.streams_exactly = true;
        blueprint.offer.takes_live_text = options.flag("takes_live_text") == Some(true);
        Ok(Self::Speaker(
            Speaker {
                spell,
                sound,
                text,
                letters,
                audio,
            }
            .into(),
        ))
    }

    fn open(self: Arc<Self>, stage: StageId, request: Request, io: Io) -> Result<Task> {
        assert!(request.fields.flag("panic_in_open").is_none(), "asked to");
        Ok(match &*self {
            Self::Echo(port) => Box::pin(echo(*port, request, io)),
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

async fn wait_for_gate(request: &Request, io: &Io) {
    while request
        .fields
        .text("gate")
        .is_some_and(|gate| !Path::new(gate).exists())
    {
        io.blocking(|| std::thread::sleep(Duration::from_millis(2)))
            .await;
    }
}

async fn echo(port: PortId, request: Request, io: Io) -> Result<Finish> {
    let Part::Text(text) = &request.messages[request.messages.len() - 1].parts[0] else {
        unreachable!()
    };
    for letter in text.chars() {
        match letter == WAIT.into() {
            true => wait_for_gate(&request, &io).await,
            false => io.send_text(port, letter.into()).await,
        }
    }
    Ok(Finish {
        output_tokens: text.len(),
        ..Finish::default()
    })
}

/// `TOY_FLAW` names one that `engine plugin check` must find.
fn has_flaw(name: &str) -> bool {
    std::env::var("TOY_FLAW").is_ok_and(|flaw| flaw == name)
}

impl Speaker {
    async fn spell(self: Arc<Self>, request: Request, io: Io) -> Result<Finish> {
        let text = io.receive_all_text(self.text).await?;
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
            io.send(self.letters, Rows::ids(width, vec![byte.into(); width]))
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
            io.send(self.audio, Rows::floats(1, vec![stray])).await;
        }
        if has_flaw("crashes") {
            std::process::abort();
        }
        if has_flaw("hangs") {
            std::thread::sleep(Duration::MAX);
        }
        loop {
            let letters = match io.receive(self.letters).await? {
                Received::Rows(letters) => letters,
                Received::End(finish) => return Ok(finish),
                Received::Text(_) => unreachable!("the port carries ids"),
            };
            let spare = io.lane();
            let sequences = vec![
                (&spare, vec![Rows::ids(1, vec![0; 3])]),
                (&lane, vec![letters]),
            ];
            let samples = io
                .call_each(self.sound, sequences)
                .await
                .remove(1)
                .remove(0);
            io.send(self.audio, samples).await;
        }
    }
}
