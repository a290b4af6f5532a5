//! Typed handles to the queues between stages.

use std::marker::PhantomData;

use super::io::{Io, Received};
use crate::operands::Operand;
use crate::{Blueprint, Error, Event, Finish, PortId, PortKind, Result, Rows};

/// A bounded queue of `T` within one request. It needs one writing stage and one reading stage,
/// apart from the request's text and the reply: see [`PortKind`].
pub struct Port<T> {
    id: PortId,
    channels: usize,
    data: PhantomData<fn(T) -> T>,
}

impl<T> Clone for Port<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Port<T> {}

/// What [`Port::receive`] gives.
#[derive(Debug)]
pub enum Next<T> {
    /// More text, or one or more rows. The data need not be cut as it was sent.
    Data(T),
    /// The port is empty, and its writer has ended in this way.
    End(Finish),
}

/// What a [`Port`] can carry: `String`, [`Event`], `Vec<f32>`, `Vec<i32>` or [`Rows`].
pub trait PortData: Sized {
    /// The data as the host takes it, for a port that is `channels` wide.
    #[doc(hidden)]
    fn into_payload(self, channels: usize) -> Payload;

    /// Fails if the host gave another kind of data.
    #[doc(hidden)]
    fn from_payload(payload: Payload) -> Result<Self>;
}

/// Data on its way through a port of any kind.
pub enum Payload {
    /// For a port of text or of events.
    Text(String),
    /// For any other port.
    Rows(Rows),
}

impl PortData for String {
    fn into_payload(self, _: usize) -> Payload {
        Payload::Text(self)
    }

    fn from_payload(payload: Payload) -> Result<Self> {
        match payload {
            Payload::Text(text) => Ok(text),
            Payload::Rows(_) => Err(Error::failed("expected text from the port, got rows")),
        }
    }
}

impl PortData for Event {
    fn into_payload(self, _: usize) -> Payload {
        Payload::Text(self.to_json())
    }

    fn from_payload(payload: Payload) -> Result<Self> {
        Self::from_json(&String::from_payload(payload)?)
    }
}

impl<T: Operand> PortData for T {
    fn into_payload(self, channels: usize) -> Payload {
        Payload::Rows(self.into_rows(channels))
    }

    fn from_payload(payload: Payload) -> Result<Self> {
        match payload {
            Payload::Rows(rows) => T::from_rows(rows),
            Payload::Text(_) => Err(Error::failed("expected rows from the port")),
        }
    }
}

impl Port<String> {
    /// Declares a port of text.
    pub fn text(blueprint: &mut Blueprint, name: &str) -> Self {
        Self::new(blueprint.port(name, PortKind::Text), 0)
    }

    /// Waits for the writer to end, and gives all that it sent.
    pub async fn receive_all(self, io: &Io) -> Result<String> {
        io.receive_all_text(self.id).await
    }
}

impl Port<Event> {
    /// Declares a port of structured events, such as a transcript's segments.
    pub fn events(blueprint: &mut Blueprint, name: &str) -> Self {
        Self::new(blueprint.port(name, PortKind::Events), 0)
    }
}

impl Port<Vec<f32>> {
    /// Declares a port of mono samples.
    pub fn audio(blueprint: &mut Blueprint, name: &str) -> Self {
        Self::new(blueprint.port(name, PortKind::Audio), 1)
    }

    /// Declares a port of rows of floats, such as hidden states or mel frames.
    pub fn floats(blueprint: &mut Blueprint, name: &str, channels: usize) -> Self {
        Self::new(blueprint.port(name, PortKind::Rows { channels }), channels)
    }
}

impl Port<Vec<i32>> {
    /// Declares a port of rows of ids, such as a codec's frames.
    pub fn ids(blueprint: &mut Blueprint, name: &str, channels: usize) -> Self {
        Self::new(blueprint.port(name, PortKind::Ids { channels }), channels)
    }
}

impl<T> Port<Vec<T>> {
    /// The same port, for code that counts and slices rows.
    pub fn in_rows(self) -> Port<Rows> {
        Port::new(self.id, self.channels)
    }
}

impl<T> Port<T> {
    fn new(id: PortId, channels: usize) -> Self {
        Self {
            id,
            channels,
            data: PhantomData,
        }
    }

    /// The id by which [`Blueprint::stage`] lists the port.
    pub fn id(self) -> PortId {
        self.id
    }
}

impl<T: PortData> Port<T> {
    /// Sends data, and waits while the port is full. The port must be an output of the task's
    /// stage. Floats that are not finite, or a partial row, end the request.
    pub async fn send(self, io: &Io, data: T) {
        match data.into_payload(self.channels) {
            Payload::Text(text) => io.send_text(self.id, text).await,
            Payload::Rows(rows) => io.send(self.id, rows).await,
        }
    }

    /// Waits for more data, or for the end. The port must be an input of the task's stage.
    pub async fn receive(self, io: &Io) -> Result<Next<T>> {
        let payload = match io.receive(self.id).await? {
            Received::Text(text) => Payload::Text(text),
            Received::Rows(rows) => Payload::Rows(rows),
            Received::End(finish) => return Ok(Next::End(finish)),
        };
        T::from_payload(payload).map(Next::Data)
    }

    /// As [`Self::receive`], where the end of the port is an error.
    pub async fn receive_data(self, io: &Io) -> Result<T> {
        match self.receive(io).await? {
            Next::Data(data) => Ok(data),
            Next::End(_) => Err(Error::failed("expected rows from the port")),
        }
    }
}
