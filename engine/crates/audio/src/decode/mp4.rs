//! What symphonia does not tell about an MP4 file: whether the file is whole, and which part of a
//! track is the recording.

use super::bytes::{array_at, big_endian};
use super::error::cut_short;

type BoxName = [u8; 4];

const NAME_OFFSET: usize = 4;
/// An edit list starts with its version, its flags and its count of entries.
const EDIT_LIST_HEADER_BYTES: usize = 8;
/// An entry of an edit list ends with a playback rate.
const EDIT_RATE_BYTES: usize = 4;

/// The part of a track that is to be played.
pub struct Edit {
    pub start_seconds: f64,
    /// Zero in a fragmented file.
    pub length_seconds: f64,
}

pub fn is_mp4(file: &[u8]) -> bool {
    array_at(file, NAME_OFFSET) == Some(*b"ftyp")
}

/// Refuses a file that ends inside a box that decoding needs.
pub fn check_whole(file: &[u8]) -> Result<(), String> {
    let mut rest = file;
    while !rest.is_empty() {
        let name = array_at(rest, NAME_OFFSET);
        if take_box(&mut rest).is_some() {
            continue;
        }
        if matches!(name.as_ref(), Some(b"ftyp" | b"moov" | b"moof" | b"mdat")) {
            return Err(cut_short("it ends inside an MP4 box"));
        }
        // Some programs append tags that are not boxes.
        break;
    }
    Ok(())
}

/// The first edit of a track that is not a pause.
pub fn first_edit(file: &[u8], track_id: u32) -> Option<Edit> {
    let movie = find(file, &[b"moov"])?;
    let track = children(movie, b"trak").find(|track| id_of_track(track) == Some(track_id))?;
    let movie_timescale = timescale(find(movie, &[b"mvhd"])?)?;
    let track_timescale = timescale(find(track, &[b"mdia", b"mdhd"])?)?;

    let list = find(track, &[b"edts", b"elst"])?;
    let version = *list.first()?;
    let time_bytes = if version == 0 { 4 } else { 8 };
    let entries = list.get(EDIT_LIST_HEADER_BYTES..)?;
    for entry in entries.chunks_exact(2 * time_bytes + EDIT_RATE_BYTES) {
        let length = &entry[..time_bytes];
        let start = &entry[time_bytes..2 * time_bytes];
        // A pause starts at -1.
        let is_pause = start[0].cast_signed() < 0;
        if !is_pause {
            return Some(Edit {
                start_seconds: big_endian(start) as f64 / track_timescale,
                length_seconds: big_endian(length) as f64 / movie_timescale,
            });
        }
    }
    None
}

fn id_of_track(track: &[u8]) -> Option<u32> {
    field_after_dates(find(track, &[b"tkhd"])?)
}

/// The ticks per second that a movie header or a media header states.
fn timescale(header: &[u8]) -> Option<f64> {
    let ticks = field_after_dates(header)?;
    (ticks > 0).then_some(f64::from(ticks))
}

/// The field that follows a header's two dates, whose width depends on the header's version.
fn field_after_dates(header: &[u8]) -> Option<u32> {
    let version = *header.first()?;
    let offset = if version == 0 { 12 } else { 20 };
    array_at(header, offset).map(u32::from_be_bytes)
}

/// The body of the box that a path of names leads to.
fn find<'a>(parent: &'a [u8], path: &[&BoxName]) -> Option<&'a [u8]> {
    let mut body = parent;
    for name in path {
        body = children(body, name).next()?;
    }
    Some(body)
}

/// The bodies of the boxes in `parent` that have the wanted name.
fn children<'a>(mut parent: &'a [u8], wanted: &BoxName) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || take_box(&mut parent))
        .filter(move |(name, _)| name == wanted)
        .map(|(_, body)| body)
}

/// Takes one box off the front of `rest`, and gives its name and its body.
fn take_box<'a>(rest: &mut &'a [u8]) -> Option<(BoxName, &'a [u8])> {
    const REACHES_THE_END: u32 = 0;
    const HAS_64_BIT_SIZE: u32 = 1;

    let name = array_at(rest, NAME_OFFSET)?;
    let short_size = u32::from_be_bytes(array_at(rest, 0)?);
    let size = match short_size {
        REACHES_THE_END => rest.len(),
        HAS_64_BIT_SIZE => u64::from_be_bytes(array_at(rest, 8)?).try_into().ok()?,
        size => size as usize,
    };
    let header_bytes = if short_size == HAS_64_BIT_SIZE { 16 } else { 8 };
    let whole_box = rest.split_off(..size)?;
    Some((name, whole_box.get(header_bytes..)?))
}
