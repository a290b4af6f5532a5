//! Turns one sentence into samples, a chunk at a time.
//!
//! The flow and the decoder look ahead as well as back. Each runs on a window of its input with
//! enough rows around it, and the outputs of those extra rows are dropped. At a sentence's ends
//! there are no such rows, and the convolutions' own padding applies. So the samples are those of
//! one pass over the whole sentence, wherever the windows fall.

use std::ops::Range;

use plugin_api::random::Stream;
use plugin_api::windows::Window;
use plugin_api::{Io, Lane, Result, Rows};

use super::prior::Prior;
use super::programs::{EncoderInputs, Vits, WindowInputs, WindowedProgram};

/// The frames of a first chunk, about 0.2 s. It must play for longer than the next chunk takes to
/// make.
const FIRST_CHUNK: usize = 16;

/// The input and the settings for one run of the network.
pub struct Sentence<'a> {
    /// The phoneme ids, with their padding and their start and end marks.
    pub ids: &'a [i32],
    /// `None` in a voice with one speaker.
    pub speaker: Option<i32>,
    /// Scales the noise of the frames that are drawn from the prior.
    pub noise_scale: f32,
    /// Multiplies every duration, so a larger value is slower.
    pub length_scale: f32,
    /// Scales the noise of the duration predictor.
    pub noise_w: f32,
    /// The request's seed, from which both kinds of noise come.
    pub seed: i64,
    /// The sentence's index in the request, so that no two sentences share their noise.
    pub number: usize,
    /// The listener has nothing left to hear, so the first chunk should come early.
    pub is_awaited: bool,
}

/// One sentence on its way through the flow and the decoder.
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
    part: &'a WindowedProgram,
    /// The program's input rows in the whole sentence.
    total_rows: usize,
    /// The input rows whose outputs have been computed.
    done_rows: usize,
    /// The program's latest outputs.
    outputs: Option<Rows>,
    /// The index in the sentence of the first row of `outputs`.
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
        let inputs = EncoderInputs {
            ids: sentence.ids.into(),
            noise,
            speaker: sentence.speaker,
        };

        let lane = io.lane();
        let encoded = vits.encoder.call(io, &lane, inputs).await?;
        let prior = Prior::new(
            encoded,
            sentence.length_scale,
            stream("frames"),
            sentence.noise_scale,
        );
        let progress = vits.chain.each_ref().map(|part| Progress {
            part,
            total_rows: prior.frame_count() * part.rows_per_frame,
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
        let chunk_rows = FIRST_CHUNK * back.part.rows_per_frame;
        let back_end = back.end_to_reach(back.done_rows + chunk_rows, self.is_awaited);
        let front_end = front.end_to_feed(back, back_end, self.is_awaited);
        let flow_end = flow.end_to_feed(front, front_end, self.is_awaited);
        for (index, end) in [flow_end, front_end, back_end].into_iter().enumerate() {
            if end > self.progress[index].done_rows {
                self.run(index, end).await?;
            }
        }
        let [_, _, back] = &mut self.progress;
        Ok(back.outputs.take())
    }

    /// Has one program of the chain make the outputs of its input's rows up to `end`.
    async fn run(&mut self, index: usize, end: usize) -> Result<()> {
        let part = self.progress[index].part;
        let window = self.progress[index].window(end);
        let rows = if index == 0 {
            self.prior.draw(window.input.clone())?
        } else {
            self.progress[index - 1].read(window.input.clone())
        };
        let takes_speaker = part.program.inputs().speaker.is_some();
        let speaker = if takes_speaker { self.speaker } else { None };
        let inputs = WindowInputs { rows, speaker };
        let outputs = part.program.call(self.io, &self.lane, inputs).await?;

        let kept = outputs.slice(window.kept_outputs(part.geometry.upsampling));
        self.progress[index].done_rows = end;
        self.progress[index].append(kept)
    }
}

impl Progress<'_> {
    /// The window that gives the outputs of the input rows from `done_rows` to `end`.
    fn window(&self, end: usize) -> Window {
        Window::around(
            self.done_rows..end,
            self.part.geometry.reach,
            self.total_rows,
        )
    }

    /// Where the next window ends, if it must get to `needed`. While a listener waits, the window
    /// goes little further than that.
    fn end_to_reach(&self, needed: usize, is_awaited: bool) -> usize {
        let longest = self.part.longest_window * self.part.rows_per_frame;
        let length = if is_awaited {
            longest.min(self.part.growth * self.done_rows)
        } else {
            longest
        };
        let end = needed.max(self.done_rows + length);
        // A window reads its reach beyond its end, so a remainder that short costs nothing more.
        if end + self.part.geometry.reach >= self.total_rows {
            self.total_rows
        } else {
            end
        }
    }

    /// Where the next window ends, so that the program `next` can get to `next_end`. Gives
    /// `done_rows` if the outputs so far are enough.
    fn end_to_feed(&self, next: &Self, next_end: usize, is_awaited: bool) -> usize {
        let needed_outputs = next.window(next_end).input.end;
        let needed = needed_outputs.div_ceil(self.part.geometry.upsampling);
        if needed <= self.done_rows {
            self.done_rows
        } else {
            self.end_to_reach(needed, is_awaited)
        }
    }

    /// Copies some output rows. A later read must not begin earlier.
    fn read(&mut self, rows: Range<usize>) -> Rows {
        self.needed_from = rows.start;
        let outputs = self
            .outputs
            .as_ref()
            .expect("a program runs before its outputs are read");
        outputs.slice(rows.start - self.first_output..rows.end - self.first_output)
    }

    /// Adds output rows, and drops the rows that will not be read again.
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
