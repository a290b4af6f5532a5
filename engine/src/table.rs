//! Prints rows in aligned columns.

use std::io::{ErrorKind, Write, stdout};

use anyhow::Result;

/// Prints a table to standard output. A reader that stops early, such as `head`, is no error.
pub fn print_table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> Result<()> {
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            // A cell may come from a downloaded file, and must not drive the terminal.
            line += &format!("{:width$}  ", cell.replace(char::is_control, " "));
        }
        text += line.trim_end();
        text.push('\n');
    }
    match stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
