//! A bounded queue from one stage of a request to the next, or between a stage and the client.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use plugin_api::{Error, Finish, PortKind, Received, Result, Rows};

/// The chunks of audio that a port holds before its writer waits.
const AUDIO_CAPACITY: usize = 8;
/// The pieces of codes or floats that a port holds before its writer waits.
const ROWS_CAPACITY: usize = 64;

pub(super) struct Port {
    /// Never holds `Received::End`.
    queue: VecDeque<Received>,
    capacity: usize,
    /// How the writer ended, once it has.
    end: Option<Finish>,
    /// The reader has finished, so whatever is sent is discarded.
    is_abandoned: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    /// When the port was made, or last written.
    last_write: Instant,
    /// The times between the last three writes, the latest first.
    write_gaps: [Duration; 2],
    /// If a stage waits for the client at this port: when the client was last active.
    pub waits_for_client_since: Option<Instant>,
}

impl Port {
    pub fn new(kind: PortKind) -> Self {
        let capacity = match kind {
            PortKind::Text | PortKind::Events => usize::MAX,
            PortKind::Audio => AUDIO_CAPACITY,
            PortKind::Ids { .. } | PortKind::Rows { .. } => ROWS_CAPACITY,
        };
        Self {
            queue: VecDeque::new(),
            capacity,
            end: None,
            is_abandoned: false,
            reader: None,
            writer: None,
            last_write: Instant::now(),
            write_gaps: [Duration::ZERO; 2],
            waits_for_client_since: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.queue.len() >= self.capacity
    }

    pub fn end(&self) -> Option<Finish> {
        self.end
    }

    pub fn last_write(&self) -> Instant {
        self.last_write
    }

    /// The writer's own pace. Of two gaps, the shorter is the one without the reader's turn in it.
    pub fn write_gap(&self) -> Duration {
        self.write_gaps[0].min(self.write_gaps[1])
    }

    /// Raises the capacity to at least `pieces`.
    pub fn grow_to(&mut self, pieces: usize) {
        if pieces > self.capacity {
            self.capacity = pieces;
            self.wake_writer();
        }
    }

    /// Adds a piece or ends the port, whether or not it is full.
    pub fn push(&mut self, piece: Received) {
        if let Received::End(finish) = piece {
            self.end = Some(finish);
        } else if !self.is_abandoned {
            let now = Instant::now();
            self.write_gaps = [now - self.last_write, self.write_gaps[0]];
            self.last_write = now;
            self.queue.push_back(piece);
        }
        self.wake_reader();
    }

    /// The next piece, or the end if the port is empty and has ended.
    pub fn pop(&mut self) -> Option<Received> {
        self.wake_writer();
        self.queue.pop_front().or(self.end.map(Received::End))
    }

    pub fn queued_rows(&self) -> usize {
        let length = |piece: &Received| match piece {
            Received::Rows(rows) => rows.len(),
            Received::Text(_) | Received::End(_) => 0,
        };
        self.queue.iter().map(length).sum()
    }

    /// The first `count` of the [queued rows](Self::queued_rows), joined across pieces.
    pub fn pop_rows(&mut self, count: usize) -> Result<Rows> {
        self.wake_writer();
        let mut chunk = self.pop_piece_of_rows()?;
        while chunk.len() < count {
            chunk.append(&self.pop_piece_of_rows()?)?;
        }
        if chunk.len() > count {
            self.queue
                .push_front(Received::Rows(chunk.slice(count..chunk.len())));
            chunk = chunk.slice(0..count);
        }
        Ok(chunk)
    }

    fn pop_piece_of_rows(&mut self) -> Result<Rows> {
        match self.queue.pop_front() {
            Some(Received::Rows(rows)) => Ok(rows),
            _ => Err(Error::failed("a port held fewer rows than it counted")),
        }
    }

    /// Says that the reader will read no more.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
        self.queue.clear();
        self.wake_writer();
    }

    pub fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}
