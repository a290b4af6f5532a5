//! The heads of the messages that cross the ABI, as JSON. Authors use the SDK and never see these.
//!
//! Compatibility: variants and defaulted fields may be added. The receiver refuses an unknown
//! variant by name.

use serde::{Deserialize, Serialize};

use crate::{CacheId, Description, Finish, NetworkId, PortId, ProgramId, Request, StageId};

/// The extension that runs a [`Body::Function`](crate::op::Body::Function). Its head is the op's
/// name, and it takes no model.
pub const CUSTOM_OP: &str = "custom-op/1";

/// The extension that lists a checkpoint's [separate voices](crate::describe::SeparateVoice). Its
/// head is the options. In place of a model it takes a pointer to a
/// [`HostTable`](crate::abi::HostTable), which is valid until it returns.
pub const SEPARATE_VOICES: &str = "separate-voices/1";

/// The extension that lists the voices of a [catalogue](crate::published::Catalogue). It takes a
/// host table as [`SEPARATE_VOICES`] does, and ignores its head.
pub const VOICE_CATALOGUE: &str = "voice-catalogue/1";

/// What a plugin answers when it is asked to describe itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Described {
    /// The model family.
    #[serde(flatten)]
    pub description: Description,
    /// The extensions that the plugin has besides [`CUSTOM_OP`], which every plugin has.
    #[serde(default)]
    pub extensions: Vec<String>,
}

/// What the host starts a task with. The rows beside it are [`Request::bulk`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Open {
    /// The stage whose control loop it is.
    pub stage: StageId,
    /// Without its samples and pixels, which are in the rows.
    pub request: Request,
}

/// What a task answers when it is polled.
#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    /// What it waits for before its next poll.
    pub wants: TaskYield,
    /// Lanes that it has dropped since the last poll.
    pub released: Vec<u32>,
    /// What it has had to tell the client since the last poll.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// What a task waits for. [`Io`](crate::Io) has a method for each.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskYield {
    /// One sequence for each lane, which the task numbers itself. The rows are their inputs,
    /// sequence by sequence.
    Call {
        /// The program, which must be of the task's own stage.
        program: ProgramId,
        /// A number that is new opens an empty lane.
        lanes: Vec<u32>,
        /// More steps will follow in another call, so no slice of this one is final.
        #[serde(default)]
        is_prefix: bool,
        /// The caches forget this many of the positions that the call adds, from the last back.
        #[serde(default)]
        provisional: usize,
    },
    /// Runs an ONNX file on the message's rows, which have these shapes.
    Run {
        /// The file to run.
        network: NetworkId,
        /// One for each input, in the file's order.
        shapes: Vec<Vec<usize>>,
    },
    /// Cache the message's rows, and copies of the lanes.
    Keep {
        /// The key, which must name all that the rows and the lanes depend on.
        key: String,
        /// In the order in which a recall gets them.
        lanes: Vec<u32>,
    },
    /// Answered with the rows, once the lanes have become copies of those that were kept.
    Recall {
        /// As it was kept. If it is not there, the answer is [`TaskResume::Missing`].
        key: String,
        /// The lanes to fill, which must be unused.
        lanes: Vec<u32>,
        /// If it is missing, this task will keep it, and others that claim it wait for that.
        claims: bool,
    },
    /// Answered once an unused lane has become a copy of another.
    Fork {
        /// The lane to copy.
        from: u32,
        /// The lane to fill.
        to: u32,
    },
    /// Answered once the stage has room for this task to hold so many positions, over all its
    /// lanes.
    Reserve {
        /// The cache whose size for one position counts.
        cache: CacheId,
        /// The task's whole need, not an increase.
        positions: usize,
    },
    /// Answered with the next piece from one of the stage's inputs, or with its end.
    Receive(PortId),
    /// Sends the text, or else the message's rows.
    Send {
        /// One of the stage's outputs.
        port: PortId,
        /// Only for a port of text or of events.
        text: Option<String>,
    },
    /// Make the next poll on a thread where slow work harms nobody.
    Worker,
    /// The slow work is done.
    #[serde(rename = "driver")]
    Scheduler,
    /// The task has ended, and its output ports close.
    Finish(Finish),
}

/// What the host polls a task with.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskResume {
    /// Any rows are a call's outputs, sequence by sequence, or what a port gave.
    Proceed,
    /// The next piece from a text port.
    Text(String),
    /// The port is empty, and its writer has ended in this way.
    End(Finish),
    /// Nothing is cached under the key.
    Missing,
}

/// What a plugin asks of the host.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// Gives the text of a file in the checkpoint, or null if there is none.
    ReadText {
        /// From the top of the checkpoint.
        path: String,
    },
    /// Gives the last part of the checkpoint's path or hub id.
    CheckpointName,
    /// Gives the names of the files at the top of a local checkpoint, sorted. One on the hub gives
    /// none.
    ListFiles,
    /// From now on, what is under `folder` is in another checkpoint.
    Mount {
        /// The name under which it appears.
        folder: String,
        /// A hub id, or a folder's path from this checkpoint.
        checkpoint: String,
    },
    /// Gives the shape of each tensor in a weight file, by name.
    ListTensors {
        /// A key of [`Description::weight_files`](crate::Description::weight_files).
        file: String,
    },
    /// Gives the plain integers in a torch pickle, by name.
    ListIntegers {
        /// A key of [`Description::weight_files`](crate::Description::weight_files).
        file: String,
    },
    /// Gives the [nodes](crate::weights::OnnxNode) of an ONNX file that read weights.
    ListOnnxNodes {
        /// As [`Scope::file`](crate::Scope::file) takes it.
        file: String,
    },
    /// Gives a number for [`Service::Encode`].
    LoadTokenizer {
        /// Where its files are. Empty for the top of the checkpoint.
        folder: String,
        /// Empty for the normaliser and the splitting that `tokenizer.json` describes.
        split_pattern: String,
        /// Tokens that are found in a [`Span::Text`] too.
        #[serde(default)]
        markup: Vec<String>,
    },
    /// Gives the ids.
    Encode {
        /// From [`Service::LoadTokenizer`].
        tokenizer: usize,
        /// The pieces of the prompt, which are encoded as one string.
        spans: Vec<Span>,
    },
    /// Gives the bytes that the ids spell.
    Decode {
        /// From [`Service::LoadTokenizer`].
        tokenizer: usize,
        /// Special and unknown ones spell nothing.
        ids: Vec<i32>,
    },
}

/// A piece of a prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    /// A template: control tokens in it become their ids.
    Trusted(String),
    /// A user's words: whatever they spell, other than markup, they stay text.
    Text(String),
}
