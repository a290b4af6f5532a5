//! The talker, a Qwen2 that turns each piece of the text into codes.

mod prompt;
pub mod ras;
mod sampler;

use plugin_api::blueprint::Traits;
use plugin_api::layers::linear;
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, CacheId, Error, Fields, Finish, FinishReason, Host, Io, Kind, Program, Result,
    Scope, WeightFormat,
};
pub use prompt::MARKUP;
use prompt::{Prompter, TokenizedText};
use sampler::{Sampler, SamplerInputs};

use crate::config::Config;
use crate::settings::{Mode, Settings};
use crate::{NEXT_PIECE, NO_ID, Ports, files};

/// The ids after the codes. Any of them stops the talker.
const CONTROL_IDS: usize = 200;
/// The two control ids that come before and after the text, counted from the first control id.
const START: i32 = 0;
const TASK: i32 = 2;

/// The publisher's bounds on a piece's codes, for each token of its text.
const FEWEST_PER_TOKEN: usize = 2;
const MOST_PER_TOKEN: usize = 20;
/// `max_new_tokens` may raise a piece's bound only this far, since the flow's memory grows with a
/// piece.
const MOST_ON_REQUEST: usize = 4096;

/// The codes of silence. Of a run of them, only the first [`LONGEST_SILENCE`] are spoken.
const SILENT_CODES: [i32; 11] = [1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323];
const LONGEST_SILENCE: usize = 5;

/// Text up to this long is split in well under a millisecond, so it need not wait for a worker.
const SHORT_TEXT_BYTES: usize = 512;

/// A row of the talker's input is a text id and a speech id, of which one is [`NO_ID`].
const ROW_WIDTH: usize = 2;

plugin_api::operands! {
    struct StepInputs, StepInputValues {
        /// Rows of [`ROW_WIDTH`] ids.
        tokens: Vec<i32>,
        sampler: SamplerInputs,
    }
}

/// The `talker` stage.
pub struct Talker {
    /// Feeds tokens, and picks the next id.
    program: Program<StepInputs, i32>,
    cache: CacheId,
    prompter: Prompter,
    sampler: Sampler,
    /// The number of speech codes, which is also the first control id.
    codes: i32,
    /// The most tokens that the model holds.
    context: usize,
    ports: Ports,
}

/// How many codes a piece may have.
#[derive(Clone, Copy)]
struct Bounds {
    fewest: usize,
    most: usize,
}

/// What the pieces of one request share.
struct Utterance<'a> {
    settings: &'a Settings,
    /// Empty unless the speech goes on from the clip.
    clip_codes: Vec<i32>,
    prompt: Vec<i32>,
    finish: Finish,
}

impl Talker {
    pub(crate) fn load(
        host: &Host,
        config: &Config,
        options: &Fields,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Result<Self> {
        let stage = blueprint.stage(
            "talker",
            &[ports.text.id(), ports.talker_prompt.id()],
            &[ports.codes.id()],
        );
        let file = if options.text("talker") == Some("rl") {
            files::RL_TALKER
        } else {
            files::TALKER
        };
        let scope = Scope::file(file);
        let codes = config.llm.speech_token_size;
        let ids = codes + CONTROL_IDS;
        let width = config.qwen.hidden_size;
        let sampler = Sampler::new(&config.llm, options);
        let traits = Traits {
            lowest_format: WeightFormat::Q8,
            sliceable: true,
            batch_rows: 64,
        };
        let stack = scope.at("llm.model.model");
        let qwen = config.qwen.transformer();
        let cache = blueprint.cache(qwen.cache(false));
        let program = Program::declare(blueprint, stage, "step", traits, |g| {
            let tables = [
                g.model.stored(
                    &stack,
                    "embed_tokens.weight",
                    &[config.qwen.vocab_size, width],
                ),
                g.model
                    .stored(&scope, "speech_embedding.weight", &[ids, width]),
            ];
            let tokens = g.input(Kind::Ids, ROW_WIDTH, Extent::Steps);
            g.label(tokens, "talker_input");
            let x = g.gather(&tables, tokens);
            g.label(x, "prompt_embeds");
            let states = qwen.apply(g, &stack, x, cache);
            let hidden = g.last_row(states);
            let logits = linear(g, &scope.at("llm_decoder"), hidden, ids, false);
            g.label(logits, "logits");
            let (sampler, pick) = sampler.apply(g, logits);
            (
                StepInputValues { tokens, sampler },
                g.label(pick, "talker_ids"),
            )
        });
        let prompter = Prompter::load(host)?;
        let context = config.qwen.max_position_embeddings;
        Ok(Self {
            program,
            cache,
            prompter,
            sampler,
            codes: codes as i32,
            context,
            ports,
        })
    }

    pub async fn run(&self, io: &Io, settings: &Settings) -> Result<Finish> {
        let text = self.ports.text.receive_all(io).await?;
        let tokenize = || self.prompter.tokenize(settings, &text);
        let TokenizedText { prompt, pieces } = if text.len() <= SHORT_TEXT_BYTES {
            tokenize()?
        } else {
            io.blocking(tokenize).await?
        };
        let clip_codes = match settings.mode {
            Mode::ZeroShot(_) => self.ports.talker_prompt.receive_data(io).await?,
            _ => Vec::new(),
        };
        let mut tokens_left: usize = pieces.iter().map(Vec::len).sum();
        let finish = Finish {
            input_tokens: tokens_left,
            ..Finish::default()
        };
        let mut utterance = Utterance {
            settings,
            clip_codes,
            prompt,
            finish,
        };

        for (index, piece) in pieces.iter().enumerate() {
            let usual = MOST_PER_TOKEN * piece.len();
            let made = utterance.finish.output_tokens;
            let most = match settings.max_codes.map(|codes| codes - made) {
                None => usual,
                // Each piece gets its share, or the first would take them all.
                Some(left) if settings.ignore_eos || pieces.len() == 1 => {
                    let share = (left * piece.len()).div_ceil(tokens_left);
                    share.min(usual.max(MOST_ON_REQUEST))
                }
                Some(left) => left.min(usual),
            };
            if most == 0 {
                utterance.finish.reason = FinishReason::Length;
                break;
            }
            if index > 0 {
                self.ports.codes.send(io, vec![NEXT_PIECE]).await;
            }
            let fewest = settings
                .fields
                .count("min_tokens")
                .unwrap_or(FEWEST_PER_TOKEN * piece.len());
            let bounds = Bounds {
                fewest: if settings.ignore_eos { most } else { fewest },
                most,
            };
            self.speak(io, &mut utterance, piece, bounds).await?;
            tokens_left -= piece.len();
        }
        Ok(utterance.finish)
    }

    /// Generates the codes of one piece, and sends them to the flow.
    async fn speak(
        &self,
        io: &Io,
        utterance: &mut Utterance<'_>,
        piece: &[i32],
        bounds: Bounds,
    ) -> Result<()> {
        let Utterance {
            settings,
            clip_codes,
            prompt,
            finish,
        } = utterance;
        let prefix = [speech_rows(&[self.codes + START]), text_rows(prompt)].concat();
        let mut tokens = text_rows(piece);
        tokens.extend(speech_rows(&[self.codes + TASK]));
        tokens.extend(speech_rows(clip_codes));
        let needed = (prefix.len() + tokens.len()) / ROW_WIDTH;
        if needed >= self.context {
            let problem = format!(
                "takes {needed} tokens with its prompt, and the model holds {}",
                self.context
            );
            return Err(Error::invalid("input", problem));
        }

        let most = bounds.most.min(self.context - needed);
        io.reserve(self.cache, needed + most).await;

        let lane = io.lane();
        let random = Stream::seeded(settings.seed, "codes");
        let inputs = |tokens, generated: &[i32], step: usize| {
            let draws = [random.uniform(2 * step), random.uniform(2 * step + 1)];
            let may_stop = generated.len() >= bounds.fewest;
            let sampler = self
                .sampler
                .inputs(&settings.fields, generated, may_stop, draws);
            StepInputs { tokens, sampler }
        };
        if prompt.is_empty() {
            tokens = [prefix, tokens].concat();
        } else {
            let feed = async {
                self.program
                    .call_prefix(io, &lane, inputs(prefix, &[], 0))
                    .await
            };
            let key = format!("{prompt:?}");
            io.cached_state(&key, std::slice::from_ref(&lane), feed)
                .await?;
        }

        let mut generated = Vec::new();
        while generated.len() < most {
            let step = inputs(tokens, &generated, finish.output_tokens);
            let code = self.program.call(io, &lane, step).await?;
            if code >= self.codes {
                if generated.is_empty() {
                    return Err(Error::failed(
                        "it stopped before it made any speech; try another seed, clip or text, \
                         or raise `min_tokens`",
                    ));
                }
                return Ok(());
            }
            generated.push(code);
            finish.output_tokens += 1;
            tokens = speech_rows(&[code]);
            if !ends_in_long_silence(&generated) {
                self.ports.codes.send(io, vec![code]).await;
            }
        }
        finish.reason = FinishReason::Length;
        Ok(())
    }
}

fn text_rows(ids: &[i32]) -> Vec<i32> {
    ids.iter().flat_map(|&id| [id, NO_ID]).collect()
}

fn speech_rows(ids: &[i32]) -> Vec<i32> {
    ids.iter().flat_map(|&id| [NO_ID, id]).collect()
}

/// Whether the codes end with more than [`LONGEST_SILENCE`] silent ones.
fn ends_in_long_silence(codes: &[i32]) -> bool {
    let Some(start) = codes.len().checked_sub(LONGEST_SILENCE + 1) else {
        return false;
    };
    codes[start..]
        .iter()
        .all(|code| SILENT_CODES.contains(code))
}
