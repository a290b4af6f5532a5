//! Counts the bodies and replies that are held in memory against the server's `buffer_memory`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;

use crate::app::App;
use crate::counter::{Counter, NestedGuard, Overflow};
use crate::error::ApiError;

/// Bytes that count against the server's `buffer_memory`.
pub struct Buffer {
    /// The contents. Append with [`Buffer::extend`], which keeps the charge in step.
    pub bytes: Vec<u8>,
    /// What the contents cost.
    pub charge: Charge,
}

/// The memory of one request: the sum of all its charges.
#[derive(Clone)]
pub struct Account {
    app: Arc<App>,
    total: Counter,
}

/// Bytes that count against a request and against the server until the charge is dropped.
pub struct Charge {
    account: Account,
    /// The outer total is the server's, and the inner is the request's.
    bytes: NestedGuard,
}

impl Account {
    /// The account of a new request.
    pub fn new(app: &Arc<App>) -> Self {
        Self {
            app: app.clone(),
            total: Counter::default(),
        }
    }

    /// A new charge of no bytes.
    pub fn charge(&self) -> Charge {
        Charge {
            account: self.clone(),
            bytes: NestedGuard::new(&self.app.buffered, &self.total),
        }
    }

    /// An empty buffer that is charged to this request.
    pub fn buffer(&self) -> Buffer {
        Buffer {
            bytes: Vec::new(),
            charge: self.charge(),
        }
    }
}

impl Charge {
    /// The request that is charged.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Adds `bytes`, within the limits of [`Self::resize`].
    pub fn grow(&mut self, bytes: usize) -> Result<(), ApiError> {
        self.resize(self.bytes.amount().saturating_add(bytes))
    }

    /// Sets the size. Fails with 413 if the request alone would exceed the budget, and with 503 if
    /// other requests leave no room. A refused charge keeps its old size, so that it costs other
    /// requests nothing.
    pub fn resize(&mut self, bytes: usize) -> Result<(), ApiError> {
        let budget = self.account.app.buffer_budget();
        match self.bytes.resize_within(bytes, budget) {
            Ok(()) => Ok(()),
            Err(Overflow::Inner) => {
                let message = format!(
                    "it needs more than the server's {budget} bytes of buffers; send less, \
                     or ask for a stream"
                );
                Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
            }
            Err(Overflow::Outer) => Err(ApiError::unavailable("the server's buffers are full")),
        }
    }

    /// Counts memory that is already in use, even beyond the budget. New requests are then refused.
    pub fn resize_unchecked(&mut self, bytes: usize) {
        self.bytes
            .resize_within(bytes, usize::MAX)
            .expect("no total is above `usize::MAX`");
    }
}

impl Buffer {
    /// The first buffer of a request.
    pub fn new(app: &Arc<App>) -> Self {
        Account::new(app).buffer()
    }

    /// Replaces the first bytes, as an encoder asks at the end of a file.
    pub fn overwrite_start(&mut self, head: &[u8]) {
        self.bytes[..head.len()].copy_from_slice(head);
    }

    /// Appends `more`, if the budget allows it.
    pub fn extend(&mut self, more: &[u8]) -> Result<(), ApiError> {
        self.charge.grow(more.len())?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// A response body that stays charged until the client has received it.
    pub fn into_body(self) -> Body {
        Bytes::from_owner(self).into()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
