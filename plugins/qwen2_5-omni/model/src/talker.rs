//! The `talker` stage. It runs one token behind the thinker, and makes a code from each of the
//! thinker's states.

use std::collections::{BTreeSet, VecDeque};

use plugin_api::layers::linear;
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, Finish, FinishReason, Io, Kind, Lane, Next, Port, Program, Result, Rows, Scope,
};

use crate::MODEL_FILE;
use crate::config::{SpeechConfig, TalkerConfig};
use crate::decoder::{
    Decoder, Fingerprint, Position, Prefix, ROWS_WORTH_KEEPING, SamplerInputs, TRAITS, embeddings,
    recall_longest, sample,
};
use crate::settings::Settings;
use crate::states::{self, StateRow};
use crate::voices::Voices;

/// Rows of the table of text marks, which is cut from the thinker's embeddings. One row for each
/// voice follows the end mark and the padding mark.
const TEXT_END: i32 = 0;
const TEXT_PAD: i32 = 1;
const FIRST_VOICE: i32 = 2;
/// An id that embeds as zeros.
const NO_ID: i32 = -1;

/// A talker may never pick its end. SpeechConfig takes about 15 codes for each token of text, and a
/// digit can take 30.
const RUNAWAY_CODES_PER_TOKEN: usize = 60;
const RUNAWAY_FLOOR: usize = 4096;

plugin_api::operands! {
    /// What one step of the talker reads.
    struct StepInputs, StepInputValues {
        /// The thinker's state for each row, or zeros.
        states: Vec<f32>,
        /// For each row, a code and a row of the table of text marks.
        ids: Vec<i32>,
        positions: Vec<i32>,
        sampler: SamplerInputs,
    }
}

/// The decoder that turns the thinker's states into speech codes.
pub struct Talker {
    config: TalkerConfig,
    decoder: Decoder,
    /// token2wav knows only the ids below this number.
    code_count: i32,
    step: Program<StepInputs, i32>,
    states_port: Port<Rows>,
    codes_port: Port<Vec<i32>>,
}

impl Talker {
    /// Declares the stage and its program. `vocabulary` is the thinker's.
    pub fn load(
        config: &SpeechConfig,
        vocabulary: usize,
        voices: &Voices,
        blueprint: &mut Blueprint,
        states_port: Port<Rows>,
        codes_port: Port<Vec<i32>>,
    ) -> Self {
        let code_count = config.token2wav_config.dit_config.num_embeds as i32 + 1;
        let config = config.talker_config.clone();
        let stage = blueprint.stage("talker", &[states_port.id()], &[codes_port.id()]);
        blueprint.stages[stage.0].is_for_speech = true;
        blueprint.stages[stage.0].has_unbounded_inputs = true;

        let scope = Scope::file(MODEL_FILE).at("talker");
        let width = config.embedding_size;
        let hidden_size = config.decoder.hidden_size;
        let vocab_size = config.decoder.vocab_size;
        let decoder = Decoder::declare(&config.decoder, blueprint);
        let text_table = embeddings(blueprint, vocabulary, width);
        let mut mark_ids = vec![config.tts_text_end_token_id, config.tts_text_pad_token_id];
        mark_ids.extend(voices.0.iter().map(|voice| voice.token));
        let mut marks = Vec::new();
        for id in mark_ids {
            marks.push(blueprint.narrowed(text_table, 0, id..id + 1));
        }
        let code_table =
            blueprint.stored(&scope, "model.embed_tokens.weight", &[vocab_size, width]);
        let mark_table = blueprint.joined(&marks, 0);

        let step = Program::declare(blueprint, stage, "talk", TRAITS, |g| {
            let states = g.input(Kind::Floats, width, Extent::Steps);
            let ids = g.input(Kind::Ids, 2, Extent::Steps);
            let positions = g.input(Kind::Ids, 3, Extent::Steps);
            g.label(positions, "talker_positions");
            let embedded = g.gather(&[code_table, mark_table], ids);
            let x = g.add(states, embedded);
            g.label(x, "talker_inputs");
            let x = linear(g, &scope.at("thinker_to_talker_proj"), x, hidden_size, true);
            let x = decoder.apply(g, &scope.at("model"), x, positions);
            let last = g.last_row(x);
            let logits = linear(g, &scope.at("codec_head"), last, vocab_size, false);
            g.label(logits, "talker_logits");
            let (sampler, code) = sample(g, logits);
            (
                StepInputValues {
                    states,
                    ids,
                    positions,
                    sampler,
                },
                g.label(code, "talker_ids"),
            )
        });
        Self {
            config,
            decoder,
            code_count,
            step,
            states_port,
            codes_port,
        }
    }

    /// Runs the stage for one request. `voice` is an index into [`Voices`].
    pub async fn run(&self, io: &Io, settings: &Settings, voice: usize) -> Result<Finish> {
        let config = &self.config;
        let lane = io.lane();
        let prompt = self.states_port.receive_data(io).await?;
        let mut reserved = 0;
        self.decoder.reserve(io, &mut reserved, prompt.len()).await;
        let mut pending = self.prefill(io, &lane, &prompt, settings).await?;
        let mut largest_position = 0;
        let mut last_position = 0;
        for row in states::decode(&prompt)? {
            largest_position = row.position.into_iter().fold(largest_position, i32::max);
            last_position = row.position[2];
        }

        let mut reply = Reply {
            io,
            port: self.states_port,
            states: VecDeque::new(),
            has_ended: false,
        };
        let Some(first_state) = reply.next().await? else {
            return Ok(Finish::default());
        };
        let no_state = vec![0.0; config.embedding_size];
        let voice_ids = [config.tts_codec_pad_token_id, FIRST_VOICE + voice as i32];
        pending.push(&no_state, voice_ids, [last_position + 1; 3]);
        let start_ids = [config.tts_codec_start_token_id, NO_ID];
        pending.push(&first_state, start_ids, [last_position + 2; 3]);
        let mut position = largest_position.max(last_position + 2);

        let context = config.decoder.max_position_embeddings;
        let room = context.saturating_sub(prompt.len() + 1);
        let max_codes = |text_tokens: usize| {
            let runaway = RUNAWAY_FLOOR.max(RUNAWAY_CODES_PER_TOKEN * text_tokens);
            settings.max_audio_tokens.unwrap_or(runaway).min(room)
        };
        let mut seen_codes = BTreeSet::new();
        let mut text_mark = TEXT_END;
        let mut text_tokens = 1;
        let mut generated = 0;
        while generated < max_codes(text_tokens) {
            let rows = prompt.len() + 2 + generated;
            self.decoder.reserve(io, &mut reserved, rows).await;
            let sampler = self.sampler_inputs(settings, &seen_codes, generated);
            let code = self.step.call(io, &lane, pending.take(sampler)).await?;
            if self.stop_codes().contains(&code) {
                return Ok(Finish {
                    output_tokens: generated,
                    ..Finish::default()
                });
            }
            seen_codes.insert(code);
            self.codes_port.send(io, vec![code]).await;
            position += 1;
            generated += 1;
            if generated < max_codes(text_tokens)
                && let Some(state) = reply.next().await?
            {
                text_tokens += 1;
                pending.push(&state, [code, NO_ID], [position; 3]);
            } else {
                pending.push(&no_state, [code, text_mark], [position; 3]);
                text_mark = TEXT_PAD;
            }
        }
        Ok(Finish {
            reason: FinishReason::Length,
            input_tokens: 0,
            output_tokens: generated,
        })
    }

    /// Feeds the prompt up to the end of its last turn, unless that part is cached or short. Gives
    /// the rows that are still to be fed.
    async fn prefill(
        &self,
        io: &Io,
        lane: &Lane,
        prompt: &Rows,
        settings: &Settings,
    ) -> Result<PendingRows> {
        let turns = io.blocking(|| turn_prefixes(prompt)).await?;
        let (cached, _) = recall_longest(io, lane, &turns).await;
        let mut pending = PendingRows::default();
        for (index, row) in states::decode(prompt)?.iter().enumerate().skip(cached) {
            if let Some(last_turn) = turns.last()
                && last_turn.length == index
                && index >= cached + ROWS_WORTH_KEEPING
            {
                let sampler = self.sampler_inputs(settings, &BTreeSet::new(), 0);
                self.step
                    .call_prefix(io, lane, pending.take(sampler))
                    .await?;
                io.keep_state(&last_turn.key, [lane]).await;
            }
            pending.push(row.state, [NO_ID; 2], row.position);
        }
        Ok(pending)
    }

    fn stop_codes(&self) -> [i32; 2] {
        [
            self.config.tts_codec_pad_token_id,
            self.config.tts_codec_end_token_id,
        ]
    }

    fn sampler_inputs(
        &self,
        settings: &Settings,
        seen_codes: &BTreeSet<i32>,
        generated: usize,
    ) -> SamplerInputs {
        let config = &self.config;
        let start = config.tts_codec_start_token_id;
        let mut penalised: Vec<_> = seen_codes.iter().copied().collect();
        // The publisher's history starts with these three ids.
        penalised.extend([
            config.tts_codec_mask_token_id,
            config.tts_codec_pad_token_id,
            start,
        ]);

        // Of the ids that token2wav does not know, only the two stop codes may be chosen.
        let stops = self.stop_codes();
        let low = stops[0].min(stops[1]);
        let high = stops[0].max(stops[1]);
        let end = config.decoder.vocab_size as i32;
        let mut forbidden = Vec::new();
        for [from, to] in [[0, low], [low + 1, high], [high + 1, end]] {
            forbidden.extend([from.max(self.code_count), to]);
        }
        forbidden.extend([start, start + 1]);
        if settings.ignore_eos {
            for stop in stops {
                forbidden.extend([stop, stop + 1]);
            }
        }
        SamplerInputs {
            sampling: settings.talker,
            draw: Stream::seeded(settings.seed, "codes").uniform(generated),
            penalised,
            forbidden,
        }
    }
}

/// The prefixes of the prompt that stop just before a token that ends a turn.
fn turn_prefixes(prompt: &Rows) -> Result<Vec<Prefix>> {
    let mut fingerprint = Fingerprint::default();
    let mut prefixes = Vec::new();
    for (length, row) in prompt.as_floats()?.chunks(prompt.channels).enumerate() {
        if StateRow::decode(row).ends_turn {
            prefixes.push(Prefix {
                length,
                key: fingerprint.key(),
            });
        }
        let bytes: Vec<u8> = row.iter().flat_map(|value| value.to_le_bytes()).collect();
        fingerprint.add(bytes);
    }
    Ok(prefixes)
}

/// The rows that the next step will read. The fields are those of [`StepInputs`].
#[derive(Default)]
struct PendingRows {
    states: Vec<f32>,
    ids: Vec<i32>,
    positions: Vec<i32>,
}

impl PendingRows {
    fn push(&mut self, state: &[f32], ids: [i32; 2], position: Position) {
        self.states.extend(state);
        self.ids.extend(ids);
        self.positions.extend(position);
    }

    /// Moves all the rows into a step's inputs.
    fn take(&mut self, sampler: SamplerInputs) -> StepInputs {
        let Self {
            states,
            ids,
            positions,
        } = std::mem::take(self);
        StepInputs {
            states,
            ids,
            positions,
            sampler,
        }
    }
}

/// The states of the thinker's reply.
struct Reply<'a> {
    io: &'a Io,
    port: Port<Rows>,
    states: VecDeque<Vec<f32>>,
    has_ended: bool,
}

impl Reply<'_> {
    /// Waits for the thinker. `None` means that the text is over.
    async fn next(&mut self) -> Result<Option<Vec<f32>>> {
        while self.states.is_empty() && !self.has_ended {
            match self.port.receive(self.io).await? {
                Next::Data(rows) => {
                    for row in states::decode(&rows)? {
                        self.states.push_back(row.state.into());
                    }
                }
                Next::End(_) => self.has_ended = true,
            }
        }
        Ok(self.states.pop_front())
    }
}
