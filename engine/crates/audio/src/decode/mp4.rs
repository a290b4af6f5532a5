//! What symphonia does not tell about an MP4 file: whether it is whole, and which part of a track is real.

use super::{array_at, cut_short};

/// In seconds.
pub struct Edit {
    pub start: f64,
    /// Zero in a fragmented file.
    pub length: f64,
}

pub fn is_mp4(bytes: &[u8]) -> bool {
    array_at(bytes, 4) == Some(*b"ftyp")
}

pub fn check_whole(mut rest: &[u8]) -> Result<(), String> {
    while !rest.is_empty() {
        let name = array_at(rest, 4);
        if take_box(&mut rest).is_none() {
            // Some programs append tags that are not boxes.
            let is_needed = matches!(name.as_ref(), Some(b"ftyp" | b"moov" | b"moof" | b"mdat"));
            return if is_needed {
                Err(cut_short("it ends inside an MP4 box"))
            } else {
                Ok(())
            };
        }
    }
    Ok(())
}

/// The first edit of a track that is not a pause.
pub fn edit(file: &[u8], track_id: u32) -> Option<Edit> {
    let movie = find(file, &[b"moov"])?;
    let track =
        children(movie, b"trak").find(|track| after_dates(track, &[b"tkhd"]) == Some(track_id))?;
    let clock = |parent, path| {
        after_dates(parent, path)
            .filter(|&ticks| ticks > 0)
            .map(f64::from)
    };
    let (movie_clock, track_clock) = (
        clock(movie, &[b"mvhd"][..])?,
        clock(track, &[b"mdia", b"mdhd"][..])?,
    );
    let list = find(track, &[b"edts", b"elst"])?;
    let width = if *list.first()? == 0 { 4 } else { 8 };
    let ticks = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(0.0, |value, &byte| value * 256.0 + f64::from(byte))
    };
    // A pause starts at -1.
    let entry = list
        .get(8..)?
        .chunks_exact(2 * width + 4)
        .find(|entry| entry[width] < 0x80)?;
    Some(Edit {
        start: ticks(&entry[width..2 * width]) / track_clock,
        length: ticks(&entry[..width]) / movie_clock,
    })
}

/// The field that follows a header's two dates, whose width depends on its version.
fn after_dates(parent: &[u8], path: &[&[u8; 4]]) -> Option<u32> {
    let header = find(parent, path)?;
    array_at(header, if *header.first()? == 0 { 12 } else { 20 }).map(u32::from_be_bytes)
}

fn find<'a>(parent: &'a [u8], path: &[&[u8; 4]]) -> Option<&'a [u8]> {
    path.iter()
        .try_fold(parent, |parent, name| children(parent, name).next())
}

fn children<'a>(mut parent: &'a [u8], wanted: &[u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || take_box(&mut parent))
        .filter(move |(name, _)| name == wanted)
        .map(|(_, body)| body)
}

fn take_box<'a>(rest: &mut &'a [u8]) -> Option<([u8; 4], &'a [u8])> {
    let name = array_at(rest, 4)?;
    let (header, size) = match u32::from_be_bytes(array_at(rest, 0)?) {
        0 => (8, rest.len()),
        1 => (16, u64::from_be_bytes(array_at(rest, 8)?).try_into().ok()?),
        size => (8, size as usize),
    };
    Some((name, rest.split_off(..size)?.get(header..)?))
}
