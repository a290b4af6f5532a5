//! Runs ffmpeg on an untrusted file, as a child process with a time limit.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::picture::MAX_PIXELS;

/// Only containers that hold their own data are allowed. A playlist could have ffmpeg open other
/// files.
const CONTAINERS: &str = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf";
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_LOG_BYTES: u64 = 4096;
/// What ffmpeg logs about a file that was cut short, although it may then exit with success.
const CUT_SHORT_MESSAGES: [&str; 2] = ["ended prematurely", "partial file"];

pub type Stdout = BufReader<ChildStdout>;

/// Converts `input`, and has `read` read the output as it comes. `output_options` has single spaces
/// between its arguments.
pub fn run<T>(
    input: &Path,
    output_options: &str,
    read: impl FnOnce(&mut Stdout) -> io::Result<T>,
) -> Result<T, String> {
    let log_file = tempfile::tempfile().map_err(|error| format!("cannot be decoded: {error}"))?;
    let mut child = command(input, output_options)
        .stderr(log_file.try_clone().map_err(explain)?)
        .spawn()
        .map_err(explain)?;
    let output = read_with_timeout(&mut child, read);
    if let Some(Err(_)) = output {
        // The child may have exited already, and the read's error is the one to report.
        child.kill().ok();
    }
    let status = child.wait().map_err(explain)?;
    let Some(output) = output else {
        return Err(format!("took more than {} s to decode", TIMEOUT.as_secs()));
    };
    let output = output.map_err(explain)?;

    let log = read_log(log_file).unwrap_or_default();
    let is_cut_short = CUT_SHORT_MESSAGES.iter().any(|words| log.contains(words));
    if !status.success() || is_cut_short {
        let cause = first_message(&log, input);
        return Err(format!("cannot be decoded as video: {cause}"));
    }
    Ok(output)
}

fn command(input: &Path, output_options: &str) -> Command {
    let mut command = Command::new("ffmpeg");
    // In a process group of its own, ffmpeg outlives the Ctrl-C that starts a server's drain.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
        .args(["-nostdin", "-v", "error"])
        .args(["-protocol_whitelist", "file"])
        .args(["-format_whitelist", CONTAINERS])
        .args(["-max_pixels", &MAX_PIXELS.to_string()])
        .args(["-threads", "2"])
        .arg("-i")
        .arg(input)
        .args(output_options.split(' '))
        .arg("-")
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    command
}

/// Gives `None` if the reading took so long that the child was killed.
fn read_with_timeout<T>(
    child: &mut Child,
    read: impl FnOnce(&mut Stdout) -> io::Result<T>,
) -> Option<io::Result<T>> {
    let mut stdout = BufReader::new(child.stdout.take().expect("the output is piped"));
    let (reading, reading_ended) = mpsc::channel::<()>();
    std::thread::scope(move |scope| {
        let watchdog = scope.spawn(move || {
            let is_late = reading_ended.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout);
            is_late && child.kill().is_ok()
        });
        let output = read(&mut stdout);
        // Closing the pipe ends a child that still has more to write.
        drop(stdout);
        // Closing the channel ends the watchdog's wait.
        drop(reading);
        let was_killed = watchdog.join().unwrap_or(false);
        if was_killed { None } else { Some(output) }
    })
}

fn explain(error: io::Error) -> String {
    if error.kind() == ErrorKind::NotFound {
        "needs ffmpeg, which is not on the server's PATH; install it, or send a GIF".into()
    } else {
        format!("cannot be decoded: ffmpeg: {error}")
    }
}

fn read_log(mut file: File) -> io::Result<String> {
    file.rewind()?;
    let mut log = String::new();
    file.take(MAX_LOG_BYTES).read_to_string(&mut log)?;
    Ok(log)
}

/// The log's first line, without the temporary file's path or a prefix such as `[mov @ 0x55d0] `.
fn first_message(log: &str, input: &Path) -> String {
    let line = log.lines().next().unwrap_or("ffmpeg failed");
    let line = line.replace(&*input.to_string_lossy(), "the file");
    match line.split_once("] ") {
        Some((_, message)) => message.into(),
        None => line,
    }
}
