//! The writer's end of a request's text.

use std::sync::Arc;
use std::time::Duration;

use plugin_api::{Error, Finish, PortId, Received};

use crate::schedule::Flow;

/// What a text of only punctuation or emoji sounds like. A model would make up words for it.
pub const WORDLESS_SILENCE: Duration = Duration::from_millis(250);

/// Dropping it ends the text.
pub struct LiveText {
    /// `None` once it has ended, and for a model that takes no text.
    open: Option<(Arc<Flow>, PortId)>,
    may_end: bool,
}

impl LiveText {
    pub(crate) fn new(flow: Arc<Flow>, may_be_blank: bool) -> Self {
        Self {
            open: flow.route.input.map(|port| (flow, port)),
            may_end: may_be_blank,
        }
    }

    pub fn push(&mut self, text: String) {
        self.may_end |= !is_blank(&text);
        if let Some((flow, port)) = &self.open {
            flow.push(*port, Received::Text(text));
        }
    }

    pub(crate) fn end(&mut self) {
        match self.open.take() {
            Some((flow, port)) if self.may_end => flow.close(port, Finish::default()),
            Some((flow, _)) => flow.fail(blank_text()),
            None => {}
        }
    }
}

impl Drop for LiveText {
    fn drop(&mut self) {
        self.end();
    }
}

pub fn is_blank(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}'))
}

pub(crate) fn blank_text() -> Error {
    Error::invalid("input", "is blank: give the text to speak")
}
