//! The writer's end of a request's text.

use std::sync::Arc;
use std::task::Waker;

use plugin_api::{Error, Finish, PortId, Received};

use crate::schedule::Flow;

/// Dropping it ends the text.
pub struct LiveText {
    /// `None` once it has ended.
    flow: Option<Arc<Flow>>,
    port: PortId,
    may_end: bool,
}

impl LiveText {
    pub(crate) fn new(flow: Arc<Flow>, port: PortId, may_be_blank: bool) -> Self {
        Self { flow: Some(flow), port, may_end: may_be_blank }
    }

    pub fn push(&mut self, text: String) {
        self.may_end |= !is_blank(&text);
        if let Some(flow) = &self.flow {
            // A port of text is never full.
            let _ = flow.poll_send(self.port, &mut Some(Received::Text(text)), Waker::noop());
        }
    }

    pub(crate) fn end(&mut self) {
        match self.flow.take() {
            Some(flow) if self.may_end => flow.close(self.port, Finish::default()),
            Some(flow) => flow.fail(blank_text()),
            None => {}
        }
    }
}

impl Drop for LiveText {
    fn drop(&mut self) {
        self.end();
    }
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}'))
}

pub(crate) fn blank_text() -> Error {
    Error::invalid("input", "is blank: give the text to speak")
}
