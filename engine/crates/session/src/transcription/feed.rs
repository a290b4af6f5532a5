//! Decodes a recording into a recogniser's port, no faster than the recogniser reads it.

use std::task::{Context, Poll, ready};

use descant_audio::decode::RecordingReader;
use descant_runtime::RunningRequest;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use plugin_api::{Error, Finish, PortId, Received, Result, Rows};

use crate::pool::{LONG_JOBS, SHORT_JOBS};
use crate::request::Recording;

/// A piece takes a few milliseconds to decode, and a full port holds more than a window of audio.
const PIECE_SECONDS: f64 = 5.0;

/// A reader, and the piece that it has just read.
type Read = (Box<RecordingReader>, Vec<f32>);

pub struct Feed {
    state: State,
    /// What errors call the recording.
    field: String,
    rate: u32,
    samples_sent: usize,
    expected_seconds: f64,
}

enum State {
    WaitingForRoom(Box<RecordingReader>),
    Decoding(BoxFuture<'static, Result<Read, Error>>),
    /// The reader has been dropped, and the recording's bytes with it.
    Ended,
}

impl Feed {
    /// Fails if the recording is empty, cut short, too long, or not audio.
    pub async fn open(recording: Recording, rate: u32) -> Result<Self> {
        let Recording {
            bytes,
            layout,
            max_seconds,
            field,
        } = recording;
        let opened = match layout {
            Some(layout) => RecordingReader::of_pcm(bytes, layout, rate, max_seconds),
            // Going through all the packets of a long file takes seconds.
            None => {
                let open =
                    move || Ok::<_, Error>(RecordingReader::of_file(bytes, rate, max_seconds));
                LONG_JOBS.run(open).await?
            }
        };
        let reader = opened.map_err(|problem| Error::invalid(&field, problem))?;
        Ok(Self {
            expected_seconds: reader.seconds(),
            state: State::WaitingForRoom(Box::new(reader)),
            field,
            rate,
            samples_sent: 0,
        })
    }

    /// The length of the recording, which is exact once all of it has been sent.
    pub fn seconds(&self) -> f64 {
        match self.state {
            State::Ended => self.samples_sent as f64 / f64::from(self.rate),
            State::WaitingForRoom(_) | State::Decoding(_) => self.expected_seconds,
        }
    }

    /// Ready each time that another piece has been sent to `port`, and never after the last.
    pub fn poll_send(
        &mut self,
        running: &RunningRequest,
        port: PortId,
        context: &mut Context,
    ) -> Poll<Result<()>> {
        if matches!(self.state, State::WaitingForRoom(_)) {
            ready!(running.poll_room(port, context.waker()));
            self.start_decoding();
        }
        let State::Decoding(job) = &mut self.state else {
            return Poll::Pending;
        };
        let (reader, samples) = ready!(job.poll_unpin(context))?;
        self.samples_sent += samples.len();
        if !samples.is_empty() {
            running.send(port, Received::Rows(Rows::floats(1, samples)));
        }
        if reader.has_ended() {
            running.send(port, Received::End(Finish::default()));
            self.state = State::Ended;
        } else {
            self.state = State::WaitingForRoom(reader);
        }
        Poll::Ready(Ok(()))
    }

    fn start_decoding(&mut self) {
        let State::WaitingForRoom(mut reader) = std::mem::replace(&mut self.state, State::Ended)
        else {
            unreachable!("only a feed that waits has a reader");
        };
        let field = self.field.clone();
        let read = move || match reader.read(PIECE_SECONDS) {
            Ok(samples) => Ok((reader, samples)),
            Err(problem) => Err(Error::invalid(&field, problem)),
        };
        self.state = State::Decoding(SHORT_JOBS.run(read).boxed());
    }
}
