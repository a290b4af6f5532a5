//! Parses ffmpeg's `framecrc` output, which lists a stream's packets without decoding them.

use std::io::{self, BufRead};

use super::ffmpeg::Stdout;
use super::metadata::{MAX_FRAMES, Metadata};
use crate::picture::Size;

/// The frame rate of a video whose frames all have the same time, as a single frame does.
const DEFAULT_FRAMES_PER_SECOND: f64 = 25.0;

// A packet's line has the stream, two times, the duration, the size, a checksum, and any flags.
const DECODING_TIME_FIELD: usize = 1;
const PRESENTATION_TIME_FIELD: usize = 2;
const NO_TIME: i64 = i64::MIN;
const DISCARD_FLAG: u32 = 4;

#[derive(Default)]
pub struct PacketList {
    width: u32,
    height: u32,
    /// The unit of `times`, in seconds.
    time_base: f64,
    /// When each frame is shown, in the order in which the frames are stored.
    times: Vec<i64>,
}

impl PacketList {
    pub fn read(stdout: &mut Stdout) -> io::Result<Self> {
        let mut list = Self::default();
        for line in stdout.lines() {
            list.add_line(&line?);
        }
        Ok(list)
    }

    fn add_line(&mut self, line: &str) {
        if let Some(fraction) = line.strip_prefix("#tb 0: ") {
            if let Some((numerator, denominator)) = parse_pair(fraction, '/') {
                self.time_base = f64::from(numerator) / f64::from(denominator.max(1));
            }
        } else if let Some(sides) = line.strip_prefix("#dimensions 0: ") {
            (self.width, self.height) = parse_pair(sides, 'x').unwrap_or_default();
        } else if !line.starts_with('#')
            && self.times.len() <= MAX_FRAMES
            && let Some(time) = time_shown(line)
        {
            self.times.push(time);
        }
    }

    pub fn metadata(&self) -> Result<Metadata, String> {
        Ok(Metadata {
            size: Size::checked(self.width, self.height)?,
            frames: self.times.len(),
            frames_per_second: self.frames_per_second(),
        })
    }

    fn frames_per_second(&self) -> f64 {
        let first = self.times.iter().copied().min().unwrap_or(0);
        let last = self.times.iter().copied().max().unwrap_or(0);
        let seconds = last.abs_diff(first) as f64 * self.time_base;
        if seconds == 0.0 {
            return DEFAULT_FRAMES_PER_SECOND;
        }
        // Times are often rounded to milliseconds, which must not make a video seem shorter.
        let rounding = self.time_base.min(1e-3) / 2.0;
        (self.times.len() - 1) as f64 / (seconds + rounding)
    }
}

fn parse_pair(text: &str, separator: char) -> Option<(u32, u32)> {
    let (first, second) = text.split_once(separator)?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

/// When the packet on this line is shown. Gives `None` for a packet that is never shown.
fn time_shown(line: &str) -> Option<i64> {
    let fields: Vec<&str> = line.split(',').map(str::trim).collect();
    let flags = fields.iter().copied().find_map(parse_flags).unwrap_or(0);
    if flags & DISCARD_FLAG != 0 {
        return None;
    }
    // Some containers have no presentation times.
    parse_time(&fields, PRESENTATION_TIME_FIELD)
        .or_else(|| parse_time(&fields, DECODING_TIME_FIELD))
}

fn parse_flags(field: &str) -> Option<u32> {
    u32::from_str_radix(field.strip_prefix("F=0x")?, 16).ok()
}

fn parse_time(fields: &[&str], index: usize) -> Option<i64> {
    let time = fields.get(index)?.parse().ok()?;
    (time != NO_TIME).then_some(time)
}
