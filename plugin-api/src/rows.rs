//! A small matrix in host memory: what goes into a call, comes out of one, or travels through a
//! port.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, require};

/// The type of a value's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// `f32`: activations and samples.
    Floats,
    /// `i32`: tokens, codes and positions.
    Ids,
}

/// The elements of [`Rows`], row after row.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    /// Of [`Kind::Floats`].
    Floats(Vec<f32>),
    /// Of [`Kind::Ids`].
    Ids(Vec<i32>),
}

/// `[rows, channels]`, row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    /// The elements in one row.
    pub channels: usize,
    /// Its length must be a multiple of `channels`. The host checks that when it gets them.
    pub data: Data,
}

impl Rows {
    /// Rows of `channels` floats each. Audio has one channel.
    pub fn floats(channels: usize, values: Vec<f32>) -> Self {
        Self {
            channels,
            data: Data::Floats(values),
        }
    }

    /// Rows of `channels` ids each. A sequence of tokens has one channel.
    pub fn ids(channels: usize, values: Vec<i32>) -> Self {
        Self {
            channels,
            data: Data::Ids(values),
        }
    }

    /// Whether it holds floats or ids.
    pub fn kind(&self) -> Kind {
        match self.data {
            Data::Floats(_) => Kind::Floats,
            Data::Ids(_) => Kind::Ids,
        }
    }

    fn element_count(&self) -> usize {
        match &self.data {
            Data::Floats(values) => values.len(),
            Data::Ids(values) => values.len(),
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.element_count().checked_div(self.channels).unwrap_or(0)
    }

    /// Whether there is no whole row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fails unless these are whole rows of the given kind and width.
    pub fn check(&self, kind: Kind, channels: usize) -> Result<()> {
        require!(
            self.kind() == kind
                && self.channels == channels
                && self.element_count() == self.len() * channels,
            "expected rows of {channels} {kind:?}, got {} {:?} in rows of {}",
            self.element_count(),
            self.kind(),
            self.channels
        );
        Ok(())
    }

    /// All the elements, row after row. It fails for ids.
    pub fn as_floats(&self) -> Result<&[f32]> {
        match &self.data {
            Data::Floats(values) => Ok(values),
            Data::Ids(_) => Err(Error::failed("expected floats, got ids")),
        }
    }

    /// All the elements, row after row. It fails for floats.
    pub fn as_ids(&self) -> Result<&[i32]> {
        match &self.data {
            Data::Ids(values) => Ok(values),
            Data::Floats(_) => Err(Error::failed("expected ids, got floats")),
        }
    }

    /// Takes out all the elements, row after row, without copying them. Fails for ids.
    pub fn into_floats(self) -> Result<Vec<f32>> {
        match self.data {
            Data::Floats(values) => Ok(values),
            Data::Ids(_) => Err(Error::failed("expected floats, got ids")),
        }
    }

    /// Takes out all the elements, row after row, without copying them. Fails for floats.
    pub fn into_ids(self) -> Result<Vec<i32>> {
        match self.data {
            Data::Ids(values) => Ok(values),
            Data::Floats(_) => Err(Error::failed("expected ids, got floats")),
        }
    }

    /// A copy of some rows. It panics if the range is out of bounds.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let span = rows.start * self.channels..rows.end * self.channels;
        match &self.data {
            Data::Floats(values) => Self::floats(self.channels, values[span].to_vec()),
            Data::Ids(values) => Self::ids(self.channels, values[span].to_vec()),
        }
    }

    /// Adds rows at the end. It fails unless they are of the same kind and width.
    pub fn append(&mut self, more: &Self) -> Result<()> {
        more.check(self.kind(), self.channels)?;
        match &mut self.data {
            Data::Floats(values) => values.extend(more.as_floats()?),
            Data::Ids(values) => values.extend(more.as_ids()?),
        }
        Ok(())
    }
}
