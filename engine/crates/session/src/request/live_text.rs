//! A text that reaches its session in pieces, while it is being written.

use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// The writer's end of a live text. Dropping it ends the text.
pub struct TextWriter(UnboundedSender<String>);

/// The session's end of a live text.
#[derive(Clone)]
pub struct TextReader(Arc<Mutex<UnboundedReceiver<String>>>);

/// Makes a live text. The reader goes into the request, as [`Input::LiveText`](super::Input).
pub fn live_text() -> (TextWriter, TextReader) {
    let (sender, receiver) = unbounded_channel();
    (
        TextWriter(sender),
        TextReader(Arc::new(Mutex::new(receiver))),
    )
}

impl TextWriter {
    /// Adds to the text. Once the session has ended, the text is dropped.
    pub fn push(&self, text: String) {
        if !text.is_empty() {
            let _ = self.0.send(text);
        }
    }
}

impl TextReader {
    /// The next piece, or `None` at the end of the text.
    pub(crate) fn poll_next(&self, context: &mut Context) -> Poll<Option<String>> {
        self.0.lock().poll_recv(context)
    }
}
