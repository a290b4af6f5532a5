//! What is known of a value before any call.

use crate::Kind;

/// What is known of a value at load. Its number of rows differs from call to call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// Floats or ids.
    pub kind: Kind,
    /// The width of each row.
    pub channels: usize,
}

impl Shape {
    /// The same kind of elements, in rows of another width.
    pub(super) fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    /// Rows of so many floats.
    pub const fn floats(channels: usize) -> Self {
        Self {
            kind: Kind::Floats,
            channels,
        }
    }

    /// Rows of so many ids.
    pub const fn ids(channels: usize) -> Self {
        Self {
            kind: Kind::Ids,
            channels,
        }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let kind = match self.kind {
            Kind::Floats => "floats",
            Kind::Ids => "ids",
        };
        write!(out, "{} {kind}", self.channels)
    }
}
