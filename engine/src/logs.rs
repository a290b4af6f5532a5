//! Sets up logging. Logs go to standard error, one line for each event, whatever the event quotes.

use std::fmt;
use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::field::Field;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

/// Libraries whose logs are always off. Symphonia warns of every good MP4 file, and logs a client's bad
/// file as an error. The trace of `ureq_proto` has the bytes of each request, with any key among them.
const SILENCED: [&str; 2] = ["symphonia=off", "ureq_proto=off"];

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

/// Installs the global logger. `default_filter` applies unless `RUST_LOG` holds a valid filter.
pub fn init(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into());
    let filter = SILENCED.iter().fold(filter, |filter, directive| {
        filter.add_directive(directive.parse().expect("it is a valid directive"))
    });
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false);
    match format {
        LogFormat::Text => {
            let fields = debug_fn(write_escaped_field).delimited(" ");
            logger.fmt_fields(fields).init();
        }
        LogFormat::Json => logger
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .init(),
    }
}

/// Escapes control characters, since a line break or a terminal escape in a client's text could
/// forge a line of the log.
fn write_escaped_field(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    for character in format!("{value:?}").chars() {
        if character.is_control() {
            write!(out, "{}", character.escape_default())?;
        } else {
            out.write_char(character)?;
        }
    }
    Ok(())
}
