//! Logs go to standard error, one line for each event whatever it quotes.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

pub fn start(format: LogFormat, usual_filter: &str) {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| usual_filter.into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false);
    let fields = debug_fn(|out, field, value| {
        if field.name() != "message" {
            write!(out, "{field}=")?;
        }
        // A line break or a terminal's escape in a client's words could forge a line.
        format!("{value:?}")
            .chars()
            .try_for_each(|letter| match letter.is_control() {
                true => write!(out, "{}", letter.escape_default()),
                false => out.write_char(letter),
            })
    });
    match format {
        LogFormat::Text => logs.fmt_fields(fields.delimited(" ")).init(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .init(),
    }
}
