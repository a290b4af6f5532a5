//! The heads of the messages that cross the ABI, as JSON. Authors use the SDK and never see these.
//!
//! Compatibility: variants and defaulted fields may be added. The receiver refuses an unknown variant by name.

use serde::{Deserialize, Serialize};

use crate::{CacheId, Finish, NetworkId, PortId, ProgramId, Request, Span, StageId};

/// The extension that runs a [`Body::Function`](crate::op::Body::Function). Its head is the op's name, and it
/// takes no model.
pub const CUSTOM_OP: &str = "custom-op/1";

#[derive(Debug, Serialize, Deserialize)]
pub struct Open {
    pub stage: StageId,
    pub request: Request,
}

/// What a task answers when it is polled.
#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub wants: Want,
    /// Lanes that it has dropped since the last poll.
    pub released: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    /// One sequence for each lane, which the task numbers itself. The rows are their inputs, sequence by sequence.
    Call {
        program: ProgramId,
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
        network: NetworkId,
        shapes: Vec<Vec<usize>>,
    },
    /// Cache the message's rows, and copies of the lanes.
    Keep {
        key: String,
        lanes: Vec<u32>,
    },
    /// Granted with the rows, once the lanes have become copies of those that were kept.
    Recall {
        key: String,
        lanes: Vec<u32>,
        /// If it is missing, this task will keep it, and others that claim it wait for that.
        claims: bool,
    },
    /// Granted once the stage has room for this task to hold so many positions, over all its lanes.
    Reserve {
        cache: CacheId,
        positions: usize,
    },
    Receive(PortId),
    /// The text, or else the message's rows.
    Send {
        port: PortId,
        text: Option<String>,
    },
    /// Make the next poll on a thread where slow work harms nobody.
    Worker,
    /// The slow work is done.
    Driver,
    Finish(Finish),
}

/// What the host polls a task with.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Any rows are a call's outputs, sequence by sequence, or what a port gave.
    Proceed,
    Text(String),
    End(Finish),
    /// Nothing is cached under the key.
    Missing,
}

/// What a plugin asks of the host.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// Gives the text of a file in the checkpoint, or null if there is none.
    ReadText { path: String },
    /// Gives the last part of the checkpoint's path or hub id.
    CheckpointName,
    /// Gives the names of the files at the top of a local checkpoint, sorted. One on the hub gives none.
    ListFiles,
    /// From now on, what is under `folder` is in another checkpoint.
    Mount { folder: String, checkpoint: String },
    /// Gives the shape of each tensor in a weight file, by name.
    ListTensors { file: String },
    /// Gives the plain integers in a torch pickle, by name.
    ListIntegers { file: String },
    /// Gives a number for [`Service::Encode`].
    LoadTokenizer {
        folder: String,
        /// Empty for the normaliser and the splitting that `tokenizer.json` describes.
        split_pattern: String,
        #[serde(default)]
        markup: Vec<String>,
    },
    /// Gives the ids.
    Encode { tokenizer: usize, spans: Vec<Span> },
    /// Gives the bytes that the ids spell.
    Decode { tokenizer: usize, ids: Vec<i32> },
}
