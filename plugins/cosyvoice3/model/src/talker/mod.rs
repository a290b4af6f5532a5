//! The talker, a Qwen2 that turns each piece of the text into codes.

mod prompt;
pub mod ras;
mod sampler;

use plugin_api::blueprint::Traits;
use plugin_api::layers::linear;
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, CacheId, Error, Fields, Finish, FinishReason, Host, Io, Kind, ProgramId, Result,
    Rows, Scope, WeightFormat,
};
use prompt::{Prompter, Script};
use sampler::Sampler;

use crate::config::Config;
use crate::settings::{Mode, Settings};
use crate::{NEXT_PIECE, Ports, files};

/// The ids after the codes. Any of them stops the talker.
const CONTROL_IDS: usize = 200;
/// Of those, the two that frame the text.
const START: i32 = 0;
const TASK: i32 = 2;

/// The publisher's bounds on a piece's codes, for each token of its text.
const FEWEST_PER_TOKEN: usize = 2;
const MOST_PER_TOKEN: usize = 20;
/// `max_new_tokens` may raise a piece's bound only this far, since the flow's memory grows with a piece.
const MOST_ON_REQUEST: usize = 4096;

/// Of a run of these, only the first few are spoken.
const SILENT_CODES: [i32; 11] = [1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323];
const LONGEST_SILENCE: usize = 5;

/// Text up to this long is split in well under a millisecond, so it need not wait for a worker.
const SHORT_TEXT_BYTES: usize = 512;

pub struct Talker {
    program: ProgramId,
    cache: CacheId,
    prompter: Prompter,
    sampler: Sampler,
    codes: i32,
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
        let stage = blueprint.stage("talker", &[ports.text, ports.talker_prompt], &[ports.codes]);
        let scope = Scope::file(if options.text("talker") == Some("rl") {
            files::RL_TALKER
        } else {
            files::TALKER
        });
        let (codes, width) = (config.llm.speech_token_size, config.qwen.hidden_size);
        let (ids, sampler) = (codes + CONTROL_IDS, Sampler::new(&config.llm, options));
        let traits = Traits {
            lowest_format: WeightFormat::Q8,
            sliceable: true,
            batch_rows: 64,
        };
        let (stack, qwen) = (scope.at("llm.model.model"), config.qwen.transformer());
        let cache = blueprint.cache(qwen.cache(false));
        let program = blueprint.program(stage, "step", traits, |g| {
            let tables = [
                g.model.stored(
                    &stack,
                    "embed_tokens.weight",
                    &[config.qwen.vocab_size, width],
                ),
                g.model
                    .stored(&scope, "speech_embedding.weight", &[ids, width]),
            ];
            let tokens = g.input(Kind::Ids, 2, Extent::Steps);
            g.label(tokens, "talker_input");
            let x = g.gather(&tables, tokens);
            g.label(x, "prompt_embeds");
            let states = qwen.apply(g, &stack, x, cache);
            let hidden = g.last_row(states);
            let logits = linear(g, &scope.at("llm_decoder"), hidden, ids, false);
            g.label(logits, "logits");
            let pick = sampler.apply(g, logits);
            vec![g.label(pick, "talker_ids")]
        });
        let (prompter, context) = (Prompter::load(host)?, config.qwen.max_position_embeddings);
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
        let text = io.receive_all_text(self.ports.text).await?;
        let write = || self.prompter.script(settings, &text);
        let Script { prompt, pieces } = if text.len() <= SHORT_TEXT_BYTES {
            write()
        } else {
            io.blocking(write).await
        }?;
        let clip_codes = match settings.mode {
            Mode::ZeroShot(_) => io
                .receive_rows(self.ports.talker_prompt)
                .await?
                .as_ids()?
                .into(),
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
            let (usual, made) = (MOST_PER_TOKEN * piece.len(), utterance.finish.output_tokens);
            let most = match settings.max_codes.map(|codes| codes - made) {
                None => usual,
                // Each piece gets its share, or the first would take them all.
                Some(left) if settings.ignore_eos || pieces.len() == 1 => (left * piece.len())
                    .div_ceil(tokens_left)
                    .min(usual.max(MOST_ON_REQUEST)),
                Some(left) => left.min(usual),
            };
            if most == 0 {
                utterance.finish.reason = FinishReason::Length;
                break;
            }
            if index > 0 {
                io.send(self.ports.codes, Rows::ids(1, vec![NEXT_PIECE]))
                    .await;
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
        let text = |ids: &[i32]| ids.iter().flat_map(|&id| [id, -1]).collect::<Vec<_>>();
        let speech = |ids: &[i32]| ids.iter().flat_map(|&id| [-1, id]).collect::<Vec<_>>();
        let prefix = [speech(&[self.codes + START]), text(prompt)].concat();
        let mut tokens = [
            text(piece),
            speech(&[self.codes + TASK]),
            speech(clip_codes),
        ]
        .concat();
        let needed = (prefix.len() + tokens.len()) / 2;
        if needed >= self.context {
            let problem = format!(
                "takes {needed} tokens with its prompt, and the model holds {}",
                self.context
            );
            return Err(Error::invalid("input", problem));
        }

        let most = bounds.most.min(self.context - needed);
        io.reserve(self.cache, needed + most).await;

        let (lane, draws, mut said) = (
            [io.lane()],
            Stream::seeded(settings.seed, "codes"),
            Vec::new(),
        );
        let inputs = |tokens, said: &[i32], step: usize| {
            let draws = [0, 1].map(|draw| draws.uniform(2 * step + draw));
            let choice =
                self.sampler
                    .inputs(&settings.fields, said, said.len() >= bounds.fewest, draws);
            [vec![Rows::ids(2, tokens)], choice].concat()
        };
        if prompt.is_empty() {
            tokens = [prefix, tokens].concat();
        } else {
            let feed = async {
                io.call_prefix(self.program, &lane[0], inputs(prefix, &[], 0))
                    .await;
                Ok(Vec::new())
            };
            io.cached(&format!("{prompt:?}"), &lane, feed).await?;
        }

        while said.len() < most {
            let pick = io
                .call(
                    self.program,
                    &lane[0],
                    inputs(tokens, &said, finish.output_tokens),
                )
                .await
                .remove(0);
            let code = pick.as_ids()?[0];
            if code >= self.codes {
                let problem = "it stopped before it made any speech; try another seed, clip or text, or raise `min_tokens`";
                return if said.is_empty() {
                    Err(Error::failed(problem))
                } else {
                    Ok(())
                };
            }
            said.push(code);
            finish.output_tokens += 1;
            tokens = speech(&[code]);
            if said
                .iter()
                .rev()
                .take_while(|code| SILENT_CODES.contains(code))
                .nth(LONGEST_SILENCE)
                .is_none()
            {
                io.send(self.ports.codes, pick).await;
            }
        }
        finish.reason = FinishReason::Length;
        Ok(())
    }
}
