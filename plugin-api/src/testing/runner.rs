//! Loads a model from a folder, and runs a request through its stages.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::checkpoint::Checkpoint;
use super::interpreter::Interpreter;
use super::stage::{CacheEntry, Queue, StageHost};
use crate::abi::{Answer, Message};
use crate::chat::{self, Author, Part};
use crate::protocol::TaskResume;
use crate::sdk::host::HostGuard;
use crate::sdk::task::RunningTask;
use crate::transcription::TranscriptionRequest;
use crate::{
    Blueprint, Error, Event, Field, Fields, Finish, Model, Offer, PortId, PortKind, Request,
    Result, Rows, StageId,
};

/// A loaded model, which answers one request at a time.
pub struct Runner<M> {
    model: Arc<M>,
    interpreter: Interpreter,
    /// What each stage has cached. Entries last from one request to the next.
    caches: Vec<HashMap<String, CacheEntry>>,
    request_fields: Vec<Field>,
    _host: HostGuard,
}

/// All that a model gave for one request.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// Mono samples at [`Offer::sample_rate`], before any processing by the engine.
    pub audio: Vec<f32>,
    /// The reply of a chat model, or a recogniser's transcript.
    pub text: String,
    /// What the model sent to an events port.
    pub events: Vec<Event>,
    /// How the stage that wrote the reply ended.
    pub finish: Finish,
    /// The messages given to [`Io::warn`](crate::Io::warn).
    pub warnings: Vec<String>,
}

impl<M: Model> Runner<M> {
    /// Loads the checkpoint in `folder`, with `options` as a deploy file would give them.
    pub fn load(folder: impl AsRef<Path>, options: &Fields) -> Result<Self> {
        let description = M::describe();
        let options = check_fields(&description.options, options)?;
        let checkpoint = Checkpoint::new(folder.as_ref(), description.weight_files);
        let checkpoint = Arc::new(Mutex::new(checkpoint));
        let host = serve_from(checkpoint.clone());
        let mut blueprint = Blueprint::default();
        let model = M::load(host.host(), &options, &mut blueprint)?;

        let caches = blueprint.stages.iter().map(|_| HashMap::new()).collect();
        let mut checkpoint = checkpoint.lock().unwrap_or_else(PoisonError::into_inner);
        let interpreter = Interpreter::new(blueprint, M::custom_op, |file, name, shape| {
            checkpoint.read_tensor(file, name, shape)
        });
        checkpoint.close_weight_files();
        drop(checkpoint);
        Ok(Self {
            model: Arc::new(model),
            interpreter: interpreter?,
            caches,
            request_fields: description.request_fields,
            _host: host,
        })
    }

    /// What the model says that it can do.
    pub fn offer(&self) -> &Offer {
        &self.interpreter.blueprint().offer
    }

    /// Speaks `text`, with the default [`Request`].
    pub fn speak(&mut self, text: &str) -> Result<Reply> {
        self.run(Request::default(), text)
    }

    /// Answers one message from a user, with the default [`Request`].
    pub fn chat(&mut self, text: &str) -> Result<Reply> {
        let message = chat::Message {
            author: Author::User,
            parts: vec![Part::Text(text.into())],
        };
        let request = Request {
            messages: vec![message],
            ..Request::default()
        };
        self.run(request, "")
    }

    /// Has a recogniser listen to mono samples at its own rate.
    pub fn transcribe(&mut self, samples: &[f32], request: TranscriptionRequest) -> Result<Reply> {
        let request = Request {
            transcription: Some(request),
            ..Request::default()
        };
        self.run_with_inputs(request, "", samples)
    }

    /// Runs any request that has no recording. `text` is what to speak, and a chat model ignores it.
    ///
    /// The stages run one after the other, and each receives the pieces as they were sent.
    pub fn run(&mut self, request: Request, text: &str) -> Result<Reply> {
        self.run_with_inputs(request, text, &[])
    }

    fn run_with_inputs(
        &mut self,
        mut request: Request,
        text: &str,
        samples: &[f32],
    ) -> Result<Reply> {
        request.fields = check_fields(&self.request_fields, &request.fields)?;
        let tasks = self.open_tasks(request)?;
        let blueprint = self.interpreter.blueprint();
        let mut queues = initial_queues(blueprint, text, samples);
        let mut reply = Reply::default();
        for (stage, task) in tasks {
            let host = StageHost {
                interpreter: &self.interpreter,
                stage,
                queues: &mut queues,
                cache: &mut self.caches[stage.0],
                warnings: &mut reply.warnings,
                lanes: HashMap::new(),
            };
            let finish = host.run(task)?;
            for port in &blueprint.stages[stage.0].outputs {
                queues[port.0].end = Some(finish);
            }
        }
        collect_reply(blueprint, queues, &mut reply)?;
        Ok(reply)
    }

    /// Opens every stage's task, so that any stage can refuse the request before one runs.
    fn open_tasks(&self, mut request: Request) -> Result<Vec<(StageId, RunningTask)>> {
        let mut tasks = Vec::new();
        for (index, stage) in self.interpreter.blueprint().stages.iter().enumerate() {
            if request.is_silent && stage.is_for_speech {
                continue;
            }
            let id = StageId(index);
            let task = RunningTask::open(|io| self.model.clone().open(id, request.clone(), io))?;
            tasks.push((id, task));
            // Only the first stage gets a conversation.
            request.messages.clear();
        }
        Ok(tasks)
    }
}

fn serve_from(checkpoint: Arc<Mutex<Checkpoint>>) -> HostGuard {
    HostGuard::new(move |message| {
        Answer::guard("the test runner", || {
            let (service, _) = message.read()?;
            let mut checkpoint = checkpoint.lock().unwrap_or_else(PoisonError::into_inner);
            Message::new(&checkpoint.serve(service)?, Vec::new())
        })
    })
}

/// As [`Fields::checked`], and refuses a name that the schema lacks.
fn check_fields(schema: &[Field], given: &Fields) -> Result<Fields> {
    for name in given.0.keys() {
        if !schema.iter().any(|field| field.name == *name) {
            return Err(Error::invalid(name, "is not in the model's description"));
        }
    }
    Fields::checked(schema, &given.0)
}

/// A queue for each port. A port that no stage writes holds the request's text or its samples.
fn initial_queues(blueprint: &Blueprint, text: &str, samples: &[f32]) -> Vec<Queue> {
    let mut queues = Vec::new();
    for (index, port) in blueprint.ports.iter().enumerate() {
        let mut queue = Queue::default();
        let has_writer = blueprint
            .stages
            .iter()
            .any(|stage| stage.outputs.contains(&PortId(index)));
        if !has_writer {
            queue.pieces.push_back(match port.kind {
                PortKind::Audio => (TaskResume::Proceed, vec![Rows::floats(1, samples.into())]),
                _ => (TaskResume::Text(text.into()), Vec::new()),
            });
            queue.end = Some(Finish::default());
        }
        queues.push(queue);
    }
    queues
}

/// Empties the ports that no stage reads into `reply`.
fn collect_reply(blueprint: &Blueprint, queues: Vec<Queue>, reply: &mut Reply) -> Result<()> {
    let offer = &blueprint.offer;
    let reply_kind = if offer.chat.is_some() || offer.recogniser.is_some() {
        PortKind::Text
    } else {
        PortKind::Audio
    };
    for (index, queue) in queues.into_iter().enumerate() {
        if blueprint
            .stages
            .iter()
            .any(|stage| stage.inputs.contains(&PortId(index)))
        {
            continue;
        }
        let kind = blueprint.ports[index].kind;
        if kind == reply_kind {
            reply.finish = queue.end.unwrap_or_default();
        }
        for (piece, rows) in queue.pieces {
            match piece {
                TaskResume::Text(json) if kind == PortKind::Events => {
                    reply.events.push(Event::from_json(&json)?);
                }
                TaskResume::Text(text) => reply.text += &text,
                _ => {}
            }
            for samples in rows {
                reply.audio.extend(samples.into_floats()?);
            }
        }
    }
    Ok(())
}
