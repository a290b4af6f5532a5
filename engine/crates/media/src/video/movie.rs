//! Every video but GIF and WebP, which ffmpeg measures and decodes.

use std::io::{self, BufRead, Read, Write};

use tempfile::NamedTempFile;

use super::ffmpeg::{self, Stdout};
use super::framecrc::PacketList;
use super::metadata::Metadata;
use crate::picture::Size;

const MAX_SOUND_BYTES: u64 = 512 << 20;

pub struct Movie {
    /// The video is kept in a file, since ffmpeg must seek in most containers.
    file: NamedTempFile,
}

impl Movie {
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        let explain = |error| format!("cannot be written to a temporary file: {error}");
        let mut file = NamedTempFile::new().map_err(explain)?;
        file.write_all(bytes).map_err(explain)?;
        Ok(Self { file })
    }

    pub fn metadata(&self) -> Result<Metadata, String> {
        let options = "-map 0:V:0 -c copy -f framecrc";
        let packets = ffmpeg::run(self.file.path(), options, PacketList::read)?;
        packets.metadata()
    }

    /// Up to `max_seconds` of the first sound track, as a WAV file.
    pub fn sound(&self, max_seconds: f32) -> Result<Option<Vec<u8>>, String> {
        if !self.has_sound()? {
            return Ok(None);
        }
        let options = format!("-map 0:a:0 -t {max_seconds} -c:a pcm_f32le -f wav");
        ffmpeg::run(self.file.path(), &options, read_all).map(Some)
    }

    fn has_sound(&self) -> Result<bool, String> {
        let options = "-map 0:V:0 -map 0:a:0? -c copy -frames 1 -f framecrc";
        let listing = ffmpeg::run(self.file.path(), options, read_all)?;
        Ok(String::from_utf8_lossy(&listing).contains(": audio"))
    }

    /// Calls `on_frame` with the size and the RGB bytes of each chosen frame.
    pub fn decode(
        &self,
        chosen: &[usize],
        mut on_frame: impl FnMut(Size, &[u8]),
    ) -> Result<(), String> {
        // Each chosen frame gets one second of the output, so that ffmpeg repeats or drops no frame
        // to keep a frame rate.
        let filter = format!("select='{}',settb=1,setpts=N", select_expression(chosen));
        let count = chosen.len();
        let options = format!(
            "-map 0:V:0 -vf {filter} -r 1 -frames:v {count} -sws_flags bilinear -pix_fmt rgb24 \
             -c:v ppm -f image2pipe"
        );
        ffmpeg::run(self.file.path(), &options, |stdout| {
            while let Some(size) = read_ppm_header(stdout)? {
                let mut pixels = vec![0; 3 * size.pixels()];
                stdout.read_exact(&mut pixels)?;
                on_frame(size, &pixels);
            }
            Ok(())
        })
    }
}

fn read_all(stdout: &mut Stdout) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stdout.take(MAX_SOUND_BYTES).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == MAX_SOUND_BYTES {
        return Err(io::Error::other(format!(
            "its sound is over {MAX_SOUND_BYTES} bytes"
        )));
    }
    Ok(bytes)
}

/// An ffmpeg expression that is true for the given frames. The sum is a balanced tree, since ffmpeg
/// bounds an expression's depth.
fn select_expression(frames: &[usize]) -> String {
    match frames {
        [] => "0".into(),
        [frame] => format!("eq(n,{frame})"),
        _ => {
            let (left, right) = frames.split_at(frames.len() / 2);
            format!("({}+{})", select_expression(left), select_expression(right))
        }
    }
}

/// Reads three lines: the signature, the two sides, and the largest value. Gives `None` at the end
/// of the output.
fn read_ppm_header(stdout: &mut Stdout) -> io::Result<Option<Size>> {
    let lines: Vec<String> = stdout.lines().take(3).collect::<io::Result<_>>()?;
    let Some(sides) = lines.get(1) else {
        return Ok(None);
    };
    // A side that cannot be read counts as zero, which `Size::checked` refuses.
    let mut sides = sides.split(' ').map(|side| side.parse().unwrap_or(0));
    let width = sides.next().unwrap_or(0);
    let height = sides.next().unwrap_or(0);
    let size = Size::checked(width, height).map_err(io::Error::other)?;
    Ok(Some(size))
}
