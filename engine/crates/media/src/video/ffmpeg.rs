//! Every other video, through an `ffmpeg` child process.

use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::{MAX_FRAMES, Source, Take, Video};
use crate::picture::{MAX_PIXELS, Size};

/// Only containers that hold their own data. A playlist could have ffmpeg open other files.
const CONTAINERS: &str = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf";
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_SOUND_BYTES: u64 = 512 << 20;

/// A file, since ffmpeg must seek in most containers.
pub struct Movie {
    file: NamedTempFile,
}

impl Movie {
    pub fn open(bytes: &[u8]) -> Result<Video<'static>, String> {
        let file = NamedTempFile::new().and_then(|mut file| file.write_all(bytes).map(|()| file));
        let movie = Self {
            file: file
                .map_err(|error| format!("cannot be written to a temporary file: {error}"))?,
        };
        let Packets { sides, tick, times } =
            movie.run("-map 0:V:0 -c copy -f framecrc", Packets::read)?;
        let span = times
            .iter()
            .max()
            .zip(times.iter().min())
            .map_or(0.0, |(last, first)| last.abs_diff(*first) as f64 * tick);
        // Times are often rounded to milliseconds, which must not make a video seem shorter than it is.
        let rate = if span > 0.0 {
            (times.len() - 1) as f64 / (span + tick.min(1e-3) / 2.0)
        } else {
            25.0
        };
        Ok(Video {
            size: Size::checked(sides.0, sides.1)?,
            frames: times.len(),
            rate,
            source: Source::Movie(movie),
        })
    }

    pub fn sound(&self, max_seconds: f32) -> Result<Option<Vec<u8>>, String> {
        let has_sound =
            |out: &mut BufReader<_>| Ok(read_all(out)?.windows(7).any(|words| words == b": audio"));
        if !self.run(
            "-map 0:V:0 -map 0:a:0? -c copy -frames 1 -f framecrc",
            has_sound,
        )? {
            return Ok(None);
        }
        self.run(
            &format!("-map 0:a:0 -t {max_seconds} -c:a pcm_f32le -f wav"),
            read_all,
        )
        .map(Some)
    }

    pub fn decode(&self, chosen: &[usize], take: Take) -> Result<(), String> {
        // One chosen frame for each second of the output, so that none is repeated or dropped to keep a rate.
        let filter = format!("select='{}',settb=1,setpts=N", any_of(chosen));
        let options = format!(
            "-map 0:V:0 -vf {filter} -r 1 -frames:v {} -sws_flags bilinear -pix_fmt rgb24 -c:v ppm -f image2pipe",
            chosen.len()
        );
        self.run(&options, |out| {
            while let Some(size) = ppm_header(out)? {
                let mut pixels = vec![0; 3 * size.pixels()];
                out.read_exact(&mut pixels)?;
                take(size, &pixels);
            }
            Ok(())
        })
    }

    /// `options` are the output's, with spaces between them.
    fn run<T>(
        &self,
        options: &str,
        read: impl FnOnce(&mut BufReader<ChildStdout>) -> std::io::Result<T>,
    ) -> Result<T, String> {
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => {
                "needs ffmpeg, which is not on the server's PATH; install it, or send a GIF".into()
            }
            _ => format!("cannot be decoded: ffmpeg: {error}"),
        };
        let mut log =
            tempfile::tempfile().map_err(|error| format!("cannot be decoded: {error}"))?;
        let mut command = Command::new("ffmpeg");
        // In a group of its own, it outlives the Ctrl-C that starts a server's drain.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.args([
            "-nostdin",
            "-v",
            "error",
            "-protocol_whitelist",
            "file",
            "-format_whitelist",
            CONTAINERS,
        ]);
        command
            .args([
                "-max_pixels",
                &MAX_PIXELS.to_string(),
                "-threads",
                "2",
                "-i",
            ])
            .arg(self.file.path());
        command
            .args(options.split(' '))
            .arg("-")
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut child = command
            .stderr(log.try_clone().map_err(failed)?)
            .spawn()
            .map_err(failed)?;
        let (out, (reading, has_read)) = (child.stdout.take(), channel::<()>());
        let (outcome, is_late) = std::thread::scope(|scope| {
            let child = &mut child;
            let watchdog = scope.spawn(move || {
                let is_late = has_read.recv_timeout(TIMEOUT)
                    == Err(std::sync::mpsc::RecvTimeoutError::Timeout);
                is_late && child.kill().is_ok()
            });
            // Closing the pipe ends a child that still has more to write.
            let outcome = out
                .ok_or(ErrorKind::BrokenPipe.into())
                .and_then(|out| read(&mut BufReader::new(out)));
            drop(reading);
            (outcome, watchdog.join().unwrap_or(false))
        });
        if outcome.is_err() {
            let _ = child.kill();
        }
        let status = child.wait().map_err(failed)?;
        if is_late {
            return Err(format!("took more than {} s to decode", TIMEOUT.as_secs()));
        }
        let outcome = outcome.map_err(failed)?;
        let mut said = String::new();
        let _ = log
            .rewind()
            .and_then(|()| log.take(4096).read_to_string(&mut said));
        let is_cut = ["ended prematurely", "partial file"]
            .iter()
            .any(|words| said.contains(words));
        let cause = said
            .lines()
            .next()
            .unwrap_or("ffmpeg failed")
            .replace(&*self.file.path().to_string_lossy(), "the file");
        let cause = cause.split_once("] ").map_or(&*cause, |(_, cause)| cause);
        if status.success() && !is_cut {
            Ok(outcome)
        } else {
            Err(format!("cannot be decoded as video: {cause}"))
        }
    }
}

fn read_all(out: &mut BufReader<ChildStdout>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match out.take(MAX_SOUND_BYTES).read_to_end(&mut bytes)? as u64 {
        MAX_SOUND_BYTES => Err(std::io::Error::other(format!(
            "its sound is over {MAX_SOUND_BYTES} bytes"
        ))),
        _ => Ok(bytes),
    }
}

/// As a balanced sum, since ffmpeg bounds an expression's depth.
fn any_of(frames: &[usize]) -> String {
    match frames {
        [] => "0".into(),
        [frame] => format!("eq(n,{frame})"),
        _ => format!(
            "({}+{})",
            any_of(&frames[..frames.len() / 2]),
            any_of(&frames[frames.len() / 2..])
        ),
    }
}

fn ppm_header(out: &mut impl BufRead) -> std::io::Result<Option<Size>> {
    let lines: Vec<_> = out.lines().take(3).collect::<Result<_, _>>()?;
    let Some(sides) = lines.get(1) else {
        return Ok(None);
    };
    let side = |at: usize| {
        sides
            .split(' ')
            .nth(at)
            .and_then(|side| side.parse().ok())
            .unwrap_or(0)
    };
    Size::checked(side(0), side(1))
        .map(Some)
        .map_err(std::io::Error::other)
}

/// What ffmpeg lists of a stream without decoding it.
#[derive(Default)]
struct Packets {
    sides: (u32, u32),
    /// The unit of the times, in seconds.
    tick: f64,
    times: Vec<i64>,
}

impl Packets {
    fn read(out: &mut BufReader<ChildStdout>) -> std::io::Result<Self> {
        let pair = |text: &str, between| {
            text.split_once(between)
                .and_then(|(a, b)| a.parse::<u32>().ok().zip(b.parse::<u32>().ok()))
        };
        let mut packets = Self::default();
        for line in out.lines() {
            let line = line?;
            if let Some(tick) = line
                .strip_prefix("#tb 0: ")
                .and_then(|tick| pair(tick, '/'))
            {
                packets.tick = f64::from(tick.0) / f64::from(tick.1.max(1));
            } else if let Some(sides) = line.strip_prefix("#dimensions 0: ") {
                packets.sides = pair(sides, 'x').unwrap_or_default();
            } else if !line.starts_with('#') && packets.times.len() <= MAX_FRAMES {
                packets.times.extend(shown_at(&line));
            }
        }
        Ok(packets)
    }
}

/// A line is the stream, two times, the duration, the size, a checksum, and any flags.
fn shown_at(line: &str) -> Option<i64> {
    const DISCARDED: u32 = 4;
    let fields: Vec<_> = line.split(',').map(str::trim).collect();
    let flags = fields
        .iter()
        .find_map(|field| u32::from_str_radix(field.strip_prefix("F=0x")?, 16).ok());
    // The time of showing, or where the container has none, that of decoding.
    let time = [2, 1].into_iter().find_map(|at| {
        fields
            .get(at)?
            .parse()
            .ok()
            .filter(|&time| time != i64::MIN)
    });
    time.filter(|_| flags.is_none_or(|flags| flags & DISCARDED == 0))
}
