//! The request contract, the same for every family.

use serde::{Deserialize, Serialize};

use crate::chat::{Message, Part};
use crate::transcription::TranscriptionRequest;
use crate::{Fields, Result, Rows};

/// A request that the host has checked. Its text or its recording arrives by port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// One of [`Offer::voices`](crate::Offer::voices), as spelt there. `None` asks for the model's
    /// default.
    pub voice: Option<String>,
    /// The client's seed, or else a random one.
    pub seed: i64,
    /// The seed is the client's.
    #[serde(default)]
    pub is_seeded: bool,
    /// The factor on the rate of speech. It is never 1, and is set only for a model with
    /// [`Offer::has_native_speed`](crate::Offer::has_native_speed).
    #[serde(default)]
    pub speed: Option<f32>,
    /// The most frames to make. Without it the plugin sets a bound scaled to the text.
    pub max_new_tokens: Option<usize>,
    /// Forbids stopping before the bound.
    pub ignore_eos: bool,
    /// The reply is sent as it is made.
    pub incremental: bool,
    /// The text is still being written, so a model that [can](crate::Offer::takes_live_text) should
    /// not wait for its end.
    #[serde(default)]
    pub has_live_text: bool,
    /// The voices to clone, within the model's [`Cloning`](crate::describe::Cloning) limits.
    #[serde(default)]
    pub references: Vec<Reference>,
    /// `ref_text`, which is of all the speakers' clips together.
    #[serde(default)]
    pub transcript: Option<String>,
    /// For a model with [`Offer::chat`](crate::Offer::chat). Only its first stage gets them.
    #[serde(default)]
    pub messages: Vec<Message>,
    /// For a model with [`Offer::recogniser`](crate::Offer::recogniser).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcription: Option<TranscriptionRequest>,
    /// The reply is text alone, so the stages that are for speech do not run.
    #[serde(default)]
    pub is_silent: bool,
    /// The task's stage has loaded its ONNX files. In a stage whose [networks replace its
    /// programs](crate::blueprint::Stage::networks_replace_programs), the programs are then absent.
    #[serde(default)]
    pub runs_networks: bool,
    /// The fields of [`Description::request_fields`](crate::Description::request_fields) that the
    /// client gave.
    pub fields: Fields,
}

/// A clip, or what an encoder has made of one. Whatever was not given is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reference {
    /// The request field that brought it, for errors. For a stored voice it is `voice`.
    pub field: String,
    /// Whose voice, or which side of an earlier turn, it is.
    #[serde(default)]
    pub role: Role,
    /// A hash of the samples, the embedding and the codes: a key for what is derived from them.
    pub hash: String,
    /// What the clip says, if that is known.
    pub transcript: Option<String>,
    /// The transcript came with a stored voice, not with the request.
    #[serde(default)]
    pub transcript_is_stored: bool,
    /// The rate of the samples, in Hz.
    #[serde(default)]
    pub sample_rate: u32,
    /// The clip, in mono.
    #[serde(skip)]
    pub samples: Vec<f32>,
    /// A speaker's vector, of
    /// [`Cloning::embedding_size`](crate::describe::Cloning::embedding_size).
    #[serde(skip)]
    pub embedding: Vec<f32>,
    /// A codec's codes for the clip, frame after frame.
    #[serde(skip)]
    pub codes: Vec<i32>,
}

/// What a reference is for. Speakers come first, in order, and then the earlier turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The voice of a speaker, counted from 0. Some speakers may have no clip.
    Speaker(usize),
    /// What the user said earlier in a dialogue.
    UserTurn,
    /// What the model said earlier in a dialogue.
    AssistantTurn,
}

impl Default for Role {
    fn default() -> Self {
        Self::Speaker(0)
    }
}

impl Request {
    /// The samples, embeddings, codes and pixels, which cross the ABI beside the request's JSON.
    pub fn bulk(&self) -> Vec<Rows> {
        let mut bulk = Vec::new();
        for reference in &self.references {
            bulk.push(Rows::floats(1, reference.samples.clone()));
            bulk.push(Rows::floats(1, reference.embedding.clone()));
            bulk.push(Rows::ids(1, reference.codes.clone()));
        }
        for message in &self.messages {
            for media in message.parts.iter().filter_map(Part::media) {
                bulk.extend(media.bulk());
            }
        }
        bulk
    }

    /// Puts back what [`Self::bulk`] gave.
    pub(crate) fn with_bulk(mut self, bulk: &[Rows]) -> Result<Self> {
        const ROWS_PER_REFERENCE: usize = 3;
        let (reference_bulk, _) = bulk.as_chunks::<ROWS_PER_REFERENCE>();
        for (reference, [samples, embedding, codes]) in
            self.references.iter_mut().zip(reference_bulk)
        {
            reference.samples = samples.as_floats()?.into();
            reference.embedding = embedding.as_floats()?.into();
            reference.codes = codes.as_ids()?.into();
        }

        let media_start = ROWS_PER_REFERENCE * self.references.len();
        let (media_bulk, _) = bulk.get(media_start..).unwrap_or_default().as_chunks();
        let parts = self
            .messages
            .iter_mut()
            .flat_map(|message| &mut message.parts);
        for (media, bulk) in parts.filter_map(Part::media_mut).zip(media_bulk) {
            media.fill(bulk)?;
        }
        Ok(self)
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    /// The model chose to end.
    #[default]
    Stop,
    /// A limit ended it, such as [`Request::max_new_tokens`].
    Length,
}

impl FinishReason {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
        }
    }
}

/// How a stage ended. It closes the stage's output ports.
///
/// The client gets that of the stage that writes the reply: its text in a chat, and otherwise its
/// audio. So a later stage should pass on what it gets in [`Received::End`](crate::Received::End).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    /// Whether the model or a limit ended it.
    pub reason: FinishReason,
    /// The length of the prompt.
    pub input_tokens: usize,
    /// The tokens of text, or the frames of audio, that were made.
    pub output_tokens: usize,
}

/// One sequence's settings for [`Op::Sample`](crate::op::Op::Sample).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// 0 takes the arg max.
    pub temperature: f32,
    /// 0 keeps every id.
    pub top_k: usize,
    /// The share of the probability to keep. 1 keeps every id.
    pub top_p: f32,
    /// For the ids to penalise: it divides a positive logit, and multiplies a negative one. 1
    /// changes nothing.
    pub repetition_penalty: f32,
}

impl Sampling {
    /// The width of the graph input that takes [`Self::to_row`].
    pub const CHANNELS: usize = 4;

    /// One row of floats, in the order of the fields.
    pub fn to_row(self) -> Rows {
        Rows::floats(
            Self::CHANNELS,
            vec![
                self.temperature,
                self.top_k as f32,
                self.top_p,
                self.repetition_penalty,
            ],
        )
    }

    /// The reverse of [`Self::to_row`]. It panics if the row is too short.
    pub fn from_row(row: &[f32]) -> Self {
        Self {
            temperature: row[0],
            top_k: row[1] as usize,
            top_p: row[2],
            repetition_penalty: row[3],
        }
    }
}
