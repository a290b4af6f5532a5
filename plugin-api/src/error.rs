//! The error that crosses the plugin boundary and reaches clients.

use serde::{Deserialize, Serialize};

/// A result whose error can cross the ABI.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that can cross the ABI. From `load` it refuses the model. From `open` or a task it
/// ends that one request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    /// Whose fault it is, which decides the HTTP status.
    pub kind: ErrorKind,
    /// What went wrong, in words that the client sees.
    pub message: String,
}

/// Who can mend an [`Error`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The caller can mend it by changing this field. HTTP 400.
    Invalid {
        /// A request field or, at load, an option.
        field: String,
    },
    /// The same request may succeed later. HTTP 503.
    Busy,
    /// The fault of the plugin, the checkpoint or the host. HTTP 500.
    Failed,
}

impl Error {
    /// `problem` continues a sentence that starts with the field's name: "must be at least 1".
    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self {
            kind: ErrorKind::Invalid {
                field: field.into(),
            },
            message: format!("`{field}` {problem}"),
        }
    }

    /// `given` is none of the values that the field takes.
    pub fn not_one_of(
        field: &str,
        given: &str,
        valid: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let valid: Vec<_> = valid
            .into_iter()
            .map(|name| name.as_ref().to_owned())
            .collect();
        Self::invalid(
            field,
            format!(
                "cannot be {:?}; valid values: {}",
                excerpt(given),
                valid.join(", ")
            ),
        )
    }

    /// An error that the caller cannot mend.
    pub fn failed(message: impl std::fmt::Display) -> Self {
        Self {
            kind: ErrorKind::Failed,
            message: message.to_string(),
        }
    }

    /// Says where the error arose.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    /// Runs `work`, and turns its panic into an error that names `culprit`.
    pub fn catch<T>(culprit: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let panic = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
            Ok(result) => return result,
            Err(panic) => panic,
        };
        let text = if let Some(text) = panic.downcast_ref::<String>() {
            text.as_str()
        } else if let Some(text) = panic.downcast_ref::<&str>() {
            text
        } else {
            "no message"
        };
        Err(Self::failed(format!("{culprit} panicked: {text}")))
    }
}

/// The start of a user's value, so that an error never echoes megabytes.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_CHARACTERS: usize = 60;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error::failed`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::failed(format!($($message)+)));
        }
    };
}
