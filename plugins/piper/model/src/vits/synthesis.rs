//! Turns one sentence into samples, a chunk at a time.
//!
//! The flow and the decoder look ahead as well as back. Each runs on a window of its input with enough rows around it,
//! and the outputs of those extra rows are dropped. At a sentence's ends there are no such rows, and the convolutions' own
//! padding applies. So the samples are those of one pass over the whole sentence, wherever the windows fall.

use std::ops::Range;

use plugin_api::random::Stream;
use plugin_api::{Io, Lane, Result, Rows};

use super::prior::Prior;
use super::{Vits, WindowedProgram};

/// The frames of a first chunk, about 0.2 s. It must play for longer than the next chunk takes to make.
const FIRST_CHUNK: usize = 16;

/// What the network is given.
pub struct Sentence<'a> {
    pub ids: &'a [i32],
    /// `None` in a voice with one speaker.
    pub speaker: Option<i32>,
    pub noise_scale: f32,
    pub length_scale: f32,
    pub noise_w: f32,
    pub seed: i64,
    /// Its place in the request, so that no two sentences share their noise.
    pub number: usize,
    /// The listener has nothing left to hear, so the first chunk should come early.
    pub is_awaited: bool,
}

pub struct Synthesis<'a> {
    io: &'a Io,
    lane: Lane,
    speaker: Option<i32>,
    is_awaited: bool,
    prior: Prior,
    /// One for each program of the chain.
    progress: [Progress<'a>; 3],
}

/// How far one program has come through the sentence.
struct Progress<'a> {
    program: &'a WindowedProgram,
    /// The rows of its input in the whole sentence, and those whose outputs it has made.
    total_rows: usize,
    done_rows: usize,
    /// Its latest outputs, and the number of the first of them.
    outputs: Option<Rows>,
    first_output: usize,
    /// The first output that the next program may read again.
    needed_from: usize,
}

impl<'a> Synthesis<'a> {
    /// Runs the text encoder.
    pub async fn start(vits: &'a Vits, io: &'a Io, sentence: &Sentence<'_>) -> Result<Self> {
        let stream = |purpose: &str| {
            Stream::seeded(sentence.seed, &format!("{purpose} {}", sentence.number))
        };
        let duration_noise = stream("durations");
        let noise = (0..sentence.ids.len()).flat_map(|id| duration_noise.normal_pair(id));
        let noise = noise.map(|value| value * sentence.noise_w).collect();
        let mut inputs = vec![
            Rows::ids(1, sentence.ids.into()),
            Rows::floats(super::NOISE_CHANNELS, noise),
        ];
        inputs.extend(sentence.speaker.map(|id| Rows::ids(1, vec![id])));

        let lane = io.lane();
        let encoded = io.call(vits.encode, &lane, inputs).await;
        let prior = Prior::new(
            encoded,
            sentence.length_scale,
            stream("frames"),
            sentence.noise_scale,
        )?;
        let progress = vits.chain.each_ref().map(|program| Progress {
            program,
            total_rows: prior.frame_count() * program.rows_per_frame,
            done_rows: 0,
            outputs: None,
            first_output: 0,
            needed_from: 0,
        });
        Ok(Self {
            io,
            lane,
            speaker: sentence.speaker,
            is_awaited: sentence.is_awaited,
            prior,
            progress,
        })
    }

    /// The next samples, or `None` at the sentence's end.
    pub async fn next_chunk(&mut self) -> Result<Option<Rows>> {
        let [flow, front, back] = &self.progress;
        if back.done_rows == back.total_rows {
            return Ok(None);
        }
        let back_end = back.end_to_reach(
            back.done_rows + FIRST_CHUNK * back.program.rows_per_frame,
            self.is_awaited,
        );
        let front_end = front.end_to_feed(back, back_end, self.is_awaited);
        let flow_end = flow.end_to_feed(front, front_end, self.is_awaited);
        for (index, end) in [flow_end, front_end, back_end].into_iter().enumerate() {
            if end > self.progress[index].done_rows {
                self.run(index, end).await?;
            }
        }
        Ok(self.progress[2].outputs.take())
    }

    /// Has one program of the chain make the outputs of its input's rows up to `end`.
    async fn run(&mut self, index: usize, end: usize) -> Result<()> {
        let program = self.progress[index].program;
        let window = self.progress[index].window(end);
        let mut inputs = vec![match index.checked_sub(1) {
            None => self.prior.draw(window.clone())?,
            Some(before) => self.progress[before].read(window.clone()),
        }];
        inputs.extend(
            self.speaker
                .filter(|_| program.takes_speaker)
                .map(|id| Rows::ids(1, vec![id])),
        );
        let outputs = self.io.call(program.id, &self.lane, inputs).await.remove(0);

        let output_row =
            |input_row: usize| (input_row - window.start) * program.geometry.upsampling;
        let kept = outputs.slice(output_row(self.progress[index].done_rows)..output_row(end));
        self.progress[index].done_rows = end;
        self.progress[index].append(kept)
    }
}

impl Progress<'_> {
    /// The rows of input that give right outputs from where it stands to `end`.
    fn window(&self, end: usize) -> Range<usize> {
        let reach = self.program.geometry.reach;
        self.done_rows.saturating_sub(reach)..self.total_rows.min(end + reach)
    }

    /// Where its next window ends, if it must get to `needed`. While a listener waits, it does little more than that.
    fn end_to_reach(&self, needed: usize, is_awaited: bool) -> usize {
        let longest = self.program.longest_window * self.program.rows_per_frame;
        let length = if is_awaited {
            longest.min(self.program.growth * self.done_rows)
        } else {
            longest
        };
        let end = needed.max(self.done_rows + length);
        // A window reads its reach beyond its end, so a rest as short as that costs nothing more.
        if end + self.program.geometry.reach >= self.total_rows {
            self.total_rows
        } else {
            end
        }
    }

    /// Where its next window ends, so that `next` can get to `next_end`. It stays where it is if that is far enough.
    fn end_to_feed(&self, next: &Self, next_end: usize, is_awaited: bool) -> usize {
        let needed = next
            .window(next_end)
            .end
            .div_ceil(self.program.geometry.upsampling);
        if needed <= self.done_rows {
            self.done_rows
        } else {
            self.end_to_reach(needed, is_awaited)
        }
    }

    /// A copy of some of its outputs. Later reads never begin earlier.
    fn read(&mut self, rows: Range<usize>) -> Rows {
        self.needed_from = rows.start;
        let outputs = self
            .outputs
            .as_ref()
            .expect("a program runs before its outputs are read");
        outputs.slice(rows.start - self.first_output..rows.end - self.first_output)
    }

    /// Adds to its outputs, and drops those that will not be read again.
    fn append(&mut self, more: Rows) -> Result<()> {
        let Some(outputs) = &mut self.outputs else {
            self.outputs = Some(more);
            return Ok(());
        };
        *outputs = outputs.slice(self.needed_from - self.first_output..outputs.len());
        self.first_output = self.needed_from;
        outputs.append(&more)
    }
}
