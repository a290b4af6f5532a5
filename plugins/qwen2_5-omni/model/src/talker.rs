//! The `talker` stage. It runs one token behind the thinker, and makes a code from each of the thinker's states.

use std::collections::{BTreeSet, VecDeque};

use plugin_api::layers::linear;
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, Finish, FinishReason, Io, Kind, Lane, PortId, ProgramId, Received, Result, Rows,
    Scope,
};

use crate::MODEL_FILE;
use crate::config::{Speech, TalkerConfig};
use crate::decoder::{
    Decoder, Fingerprint, Pick, Position, ROWS_WORTH_KEEPING, TRAITS, recall_longest, sample,
};
use crate::settings::Settings;
use crate::thinker::embeddings;
use crate::voices::Voices;

/// The rows of a small table, cut from the thinker's embeddings. Each voice's follows them.
const TEXT_END: i32 = 0;
const TEXT_PAD: i32 = 1;
const FIRST_VOICE: i32 = 2;
const NONE: i32 = -1;

/// A talker may never pick its end. Speech takes about 15 codes for each token of text, and a digit can take 30.
const RUNAWAY_CODES_PER_TOKEN: usize = 60;
const RUNAWAY_FLOOR: usize = 4096;

/// A state, its position, and 1 if its token ends a turn.
pub fn state_channels(width: usize) -> usize {
    width + 4
}

/// What the thinker sends: first the whole prompt, then the reply, whose places mean nothing.
pub fn state_rows(
    states: &[f32],
    width: usize,
    places: impl Iterator<Item = (Position, bool)>,
) -> Rows {
    let mut values = Vec::with_capacity(states.len() / width * state_channels(width));
    for (state, (position, ends_turn)) in states.chunks(width).zip(places) {
        values.extend(state);
        values.extend(
            position
                .map(|step| step as f32)
                .into_iter()
                .chain([f32::from(ends_turn)]),
        );
    }
    Rows::floats(state_channels(width), values)
}

pub struct Talker {
    config: TalkerConfig,
    decoder: Decoder,
    /// The ids that token2wav knows.
    codes: i32,
    step: ProgramId,
    states_port: PortId,
    codes_port: PortId,
}

/// Rows for the step.
#[derive(Default)]
struct Feed {
    states: Vec<f32>,
    /// A code, and a row of the small table.
    ids: Vec<i32>,
    positions: Vec<i32>,
}

impl Talker {
    pub fn load(
        config: &Speech,
        vocabulary: usize,
        voices: &Voices,
        blueprint: &mut Blueprint,
        [states_port, codes_port]: [PortId; 2],
    ) -> Self {
        let (codes, config) = (
            config.token2wav_config.dit_config.num_embeds as i32 + 1,
            config.talker_config.clone(),
        );
        let stage = blueprint.stage("talker", &[states_port], &[codes_port]);
        (
            blueprint.stages[stage.0].is_for_speech,
            blueprint.stages[stage.0].has_unbounded_inputs,
        ) = (true, true);
        let (scope, width) = (Scope::file(MODEL_FILE).at("talker"), config.embedding_size);
        let (decoder, words) = (
            Decoder::declare(&config.decoder, blueprint),
            embeddings(blueprint, vocabulary, width),
        );
        let marks = [config.tts_text_end_token_id, config.tts_text_pad_token_id]
            .into_iter()
            .chain(voices.0.iter().map(|voice| voice.token));
        let marks: Vec<_> = marks
            .map(|id| blueprint.narrowed(words, 0, id..id + 1))
            .collect();
        let tables = [
            blueprint.stored(
                &scope,
                "model.embed_tokens.weight",
                &[config.decoder.vocab_size, width],
            ),
            blueprint.joined(&marks, 0),
        ];
        let step = blueprint.program(stage, "talk", TRAITS, |g| {
            let states = g.input(Kind::Floats, width, Extent::Steps);
            let [ids, positions] =
                [2, 3].map(|channels| g.input(Kind::Ids, channels, Extent::Steps));
            g.label(positions, "talker_positions");
            let own = g.gather(&tables, ids);
            let x = g.add(states, own);
            g.label(x, "talker_inputs");
            let x = linear(
                g,
                &scope.at("thinker_to_talker_proj"),
                x,
                config.decoder.hidden_size,
                true,
            );
            let states = decoder.apply(g, &scope.at("model"), x, positions);
            let state = g.last_row(states);
            let logits = linear(
                g,
                &scope.at("codec_head"),
                state,
                config.decoder.vocab_size,
                false,
            );
            g.label(logits, "talker_logits");
            let code = sample(g, logits);
            vec![g.label(code, "talker_ids")]
        });
        Self {
            config,
            decoder,
            codes,
            step,
            states_port,
            codes_port,
        }
    }

    pub async fn run(&self, io: &Io, settings: &Settings, voice: usize) -> Result<Finish> {
        let (config, width, lane) = (&self.config, self.config.embedding_size, io.lane());
        let prompt = io.receive_rows(self.states_port).await?;
        let (mut said, mut reserved) = (BTreeSet::new(), 0);
        self.decoder.reserve(io, &mut reserved, prompt.len()).await;
        let mut feed = self.prefill(io, &lane, &prompt, settings).await?;
        let places = prompt
            .as_floats()?
            .chunks(prompt.channels)
            .map(|row| &row[width..width + 3]);
        let (mut largest, last) = places.flatten().fold((0, 0), |(largest, _), &step| {
            (largest.max(step as i32), step as i32)
        });
        let (mut reply, nothing) = (
            Reply {
                io,
                port: self.states_port,
                width,
                states: VecDeque::new(),
                has_ended: false,
            },
            vec![0.0; width],
        );
        let Some(first) = reply.next().await? else {
            return Ok(Finish::default());
        };
        feed.push(
            &nothing,
            [config.tts_codec_pad_token_id, FIRST_VOICE + voice as i32],
            [last + 1; 3],
        );
        feed.push(
            &first,
            [config.tts_codec_start_token_id, NONE],
            [last + 2; 3],
        );
        largest = largest.max(last + 2);

        let room = config
            .decoder
            .max_position_embeddings
            .saturating_sub(prompt.len() + 1);
        let max_codes = |text_tokens: usize| {
            let runaway = RUNAWAY_FLOOR.max(RUNAWAY_CODES_PER_TOKEN * text_tokens);
            settings.max_audio_tokens.unwrap_or(runaway).min(room)
        };
        let mut mark = TEXT_END;
        let mut text_tokens = 1;
        let mut made = 0;
        while made < max_codes(text_tokens) {
            self.decoder
                .reserve(io, &mut reserved, prompt.len() + 2 + made)
                .await;
            let inputs = std::mem::take(&mut feed).inputs(width, self.pick(settings, &said, made));
            let picked = io.call(self.step, &lane, inputs).await.remove(0);
            let code = picked.as_ids()?[0];
            if self.stops().contains(&code) {
                return Ok(Finish {
                    output_tokens: made,
                    ..Finish::default()
                });
            }
            said.insert(code);
            io.send(self.codes_port, picked).await;
            largest += 1;
            made += 1;
            let state = if made < max_codes(text_tokens) {
                reply.next().await?
            } else {
                None
            };
            text_tokens += usize::from(state.is_some());
            match state {
                Some(state) => feed.push(&state, [code, NONE], [largest; 3]),
                None => feed.push(
                    &nothing,
                    [code, std::mem::replace(&mut mark, TEXT_PAD)],
                    [largest; 3],
                ),
            }
        }
        Ok(Finish {
            reason: FinishReason::Length,
            input_tokens: 0,
            output_tokens: made,
        })
    }

    /// Feeds the prompt up to the end of its last turn, unless that is cached or short. Gives the rest.
    async fn prefill(
        &self,
        io: &Io,
        lane: &Lane,
        prompt: &Rows,
        settings: &Settings,
    ) -> Result<Feed> {
        let (width, rows) = (
            self.config.embedding_size,
            prompt.as_floats()?.chunks(prompt.channels),
        );
        let find_turns = || {
            let (mut fingerprint, mut turns) = (Fingerprint::default(), Vec::new());
            for (index, row) in rows.clone().enumerate() {
                turns.extend((row[width + 3] == 1.0).then(|| (index, fingerprint.key())));
                fingerprint.add(Vec::from_iter(
                    row.iter().flat_map(|value| value.to_le_bytes()),
                ));
            }
            turns
        };
        let turns = io.blocking(find_turns).await;
        let (done, mut feed) = (recall_longest(io, lane, &turns).await.0, Feed::default());
        for (index, row) in rows.enumerate().skip(done) {
            if let Some((_, key)) = turns
                .last()
                .filter(|(end, _)| *end == index && index >= done + ROWS_WORTH_KEEPING)
            {
                io.call_prefix(
                    self.step,
                    lane,
                    std::mem::take(&mut feed)
                        .inputs(width, self.pick(settings, &BTreeSet::new(), 0)),
                )
                .await;
                io.keep(key, [lane], Vec::new()).await;
            }
            feed.push(
                &row[..width],
                [NONE; 2],
                std::array::from_fn(|axis| row[width + axis] as i32),
            );
        }
        Ok(feed)
    }

    fn stops(&self) -> [i32; 2] {
        [
            self.config.tts_codec_pad_token_id,
            self.config.tts_codec_end_token_id,
        ]
    }

    fn pick(&self, settings: &Settings, said: &BTreeSet<i32>, made: usize) -> Pick {
        let (config, stops) = (&self.config, self.stops());
        let start = config.tts_codec_start_token_id;
        // The publisher's history starts with these.
        let penalised = said
            .iter()
            .copied()
            .chain([
                config.tts_codec_mask_token_id,
                config.tts_codec_pad_token_id,
                start,
            ])
            .collect();
        let (low, high, end) = (
            stops[0].min(stops[1]),
            stops[0].max(stops[1]),
            config.decoder.vocab_size as i32,
        );
        let unknown = [[0, low], [low + 1, high], [high + 1, end]]
            .map(|[from, to]| [from.max(self.codes), to]);
        let banned = [start]
            .into_iter()
            .chain(stops.into_iter().filter(|_| settings.ignore_eos))
            .map(|id| [id, id + 1]);
        let draw = Stream::seeded(settings.seed, "codes").uniform(made);
        Pick {
            sampling: settings.talker,
            draw,
            penalised,
            forbidden: unknown.into_iter().chain(banned).collect(),
        }
    }
}

impl Feed {
    fn push(&mut self, state: &[f32], ids: [i32; 2], position: Position) {
        self.states.extend(state);
        self.ids.extend(ids);
        self.positions.extend(position);
    }

    fn inputs(self, width: usize, pick: Pick) -> Vec<Rows> {
        [
            Rows::floats(width, self.states),
            Rows::ids(2, self.ids),
            Rows::ids(3, self.positions),
        ]
        .into_iter()
        .chain(pick.inputs())
        .collect()
    }
}

/// The states of the thinker's reply.
struct Reply<'a> {
    io: &'a Io,
    port: PortId,
    width: usize,
    states: VecDeque<Vec<f32>>,
    has_ended: bool,
}

impl Reply<'_> {
    /// Waits for the thinker. `None` means that the text is over.
    async fn next(&mut self) -> Result<Option<Vec<f32>>> {
        while self.states.is_empty() && !self.has_ended {
            match self.io.receive(self.port).await? {
                Received::Rows(rows) => self.states.extend(
                    rows.as_floats()?
                        .chunks(rows.channels)
                        .map(|row| row[..self.width].into()),
                ),
                _ => self.has_ended = true,
            }
        }
        Ok(self.states.pop_front())
    }
}
