//! What a Base checkpoint makes of a reference: a speaker embedding, and for in-context cloning its
//! codes.

mod mimi;
mod speaker;

use mimi::Mimi;
use plugin_api::describe::{Cloning, Profiles};
use plugin_api::{Blueprint, Error, Fields, Host, Io, Reference, Request, Result, Rows, StageId};
use speaker::SpeakerEncoder;

use crate::config::{Config, DecoderConfig};

/// The rate at which both encoders read a clip.
const SAMPLE_RATE: u32 = 24_000;

/// The speaker encoder and the codec's encoder, which both read a reference clip.
pub struct Encoders {
    speaker: SpeakerEncoder,
    mimi: Mimi,
    groups: usize,
}

/// A request's voice.
pub struct Voice {
    reference: Reference,
    /// With a transcript, the speech goes on from the reference's codes. Without one it has only
    /// the embedding.
    pub transcript: Option<String>,
}

impl Voice {
    /// Takes the reference out of a request, and checks that it has the transcript that it needs.
    pub fn from_request(request: &mut Request) -> Result<Self> {
        let Some(reference) = request.references.pop() else {
            let problem = "is missing: a Base checkpoint needs a clip, \
                a `speaker_embedding` or a stored `voice`";
            return Err(Error::invalid("ref_audio", problem));
        };
        let has_sound = !reference.samples.is_empty() || !reference.codes.is_empty();
        let in_context = has_sound && request.fields.flag("x_vector_only_mode") != Some(true);
        // A voice that was stored with no transcript was meant for its embedding.
        if in_context && reference.transcript.is_none() && reference.field != "voice" {
            let problem = "is missing: give the clip's transcript, \
                or set `x_vector_only_mode` to clone without one";
            return Err(Error::invalid("ref_text", problem));
        }
        Ok(Self {
            transcript: reference.transcript.clone().filter(|_| in_context),
            reference,
        })
    }

    /// The cache key under which `what` is kept for this voice.
    pub fn key(&self, what: &str) -> String {
        format!("{what} {}", self.reference.hash)
    }
}

impl Encoders {
    pub fn load(
        host: &Host,
        blueprint: &mut Blueprint,
        stage: StageId,
        config: &Config,
    ) -> Result<Self> {
        let width = config.talker_config.stack.hidden_size;
        let groups = config.talker_config.num_code_groups;
        let speaker = SpeakerEncoder::load(host, blueprint, stage, width)?;
        Ok(Self {
            speaker,
            mimi: Mimi::load(host, blueprint, stage, groups)?,
            groups,
        })
    }

    /// The references that the host may accept for these encoders.
    pub fn offer(config: &Config, decoder: &DecoderConfig, options: &Fields) -> Cloning {
        let code_groups = decoder.num_quantizers;
        let codebook_size = decoder.codebook_size;
        Cloning {
            sample_rate: SAMPLE_RATE,
            min_seconds: 1.0,
            max_seconds: 30.0,
            max_clips: 1,
            embedding_size: Some(config.talker_config.stack.hidden_size),
            profiles: Some(Profiles {
                model_type: "qwen3_tts".into(),
                code_groups,
                codebook_size,
            }),
            default_voice: options.text("voice").map(String::from),
            fields_to_drop: vec!["task_type".into()],
            fields_without_transcript: Fields::default().with("x_vector_only_mode", true),
            needs_transcript: true,
            transcript_is_optional_with: Fields::default().with("x_vector_only_mode", true),
            ..Cloning::default()
        }
    }

    /// The speaker embedding: the request's own, or else one computed from the clip and cached.
    pub async fn embedding(&self, io: &Io, voice: &Voice) -> Result<Rows> {
        let Reference {
            embedding, samples, ..
        } = &voice.reference;
        if !embedding.is_empty() {
            return Ok(Rows::floats(embedding.len(), embedding.clone()));
        }
        io.cached_rows(&voice.key("embedding"), self.speaker.embed(io, samples))
            .await
    }

    /// The reference's frames of codes: the stored ones, or else the clip's, encoded and cached.
    pub async fn codes(&self, io: &Io, voice: &Voice) -> Result<Rows> {
        let Reference { codes, samples, .. } = &voice.reference;
        if !codes.is_empty() {
            return Ok(Rows::ids(self.groups, codes.clone()));
        }
        io.cached_rows(&voice.key("codes"), self.mimi.encode(io, samples))
            .await
    }
}
