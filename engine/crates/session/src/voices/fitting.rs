//! Decodes the part of a recording that is cloned, checks it, and says what was done to it.

use descant_audio::clip::{Change, ClipLength, Selection, WantedPart, raise_if_quiet, select_clip};
use descant_audio::decode::Decoded;
use plugin_api::describe::Cloning;
use plugin_api::{Error, Result};

/// A muted microphone gives zeros, a constant, or the last bit of dither. All of those stay within
/// this range, which is -66 dB around one level.
const SILENT_RANGE: f32 = 1e-3;

/// How a clip was made from its recording.
#[derive(Clone)]
pub struct Fitting {
    /// The part of the recording.
    pub selection: Selection,
    gain_decibels: Option<f32>,
}

impl Fitting {
    /// Whether the clip lacks some of the speech that was asked for, so that a transcript of all
    /// that speech does not fit the clip.
    pub fn is_cut(&self) -> bool {
        self.selection.change == Some(Change::Cut)
    }

    /// What was done, for the user. `None` if the clip is exactly what was asked for.
    pub fn report(&self) -> Option<String> {
        let Selection {
            span,
            recording_seconds,
            change,
        } = &self.selection;
        let taken = format!(
            "{:.1} s to {:.1} s of its {recording_seconds:.1} s",
            span.start, span.end
        );
        let mut parts = Vec::new();
        match change {
            Some(Change::Cut) => {
                parts.push(format!("the recording is too long, so the clip is {taken}"))
            }
            Some(Change::Trimmed) => parts.push(format!(
                "the recording has silent ends, so the clip is {taken}"
            )),
            None => {}
        }
        if let Some(gain) = self.gain_decibels {
            parts.push(format!(
                "the clip is quiet, so it is raised by {gain:.0} dB"
            ));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

pub fn length_for(cloning: &Cloning) -> ClipLength {
    ClipLength {
        min_seconds: cloning.min_seconds,
        max_seconds: cloning.max_seconds,
    }
}

/// The clip to clone from the `wanted` part of a file. Errors name `field`.
pub fn fit(
    field: &str,
    file: &[u8],
    wanted: WantedPart,
    length: ClipLength,
) -> Result<(Decoded, Fitting)> {
    let (mut clip, selection) =
        select_clip(file, wanted, length).map_err(|problem| Error::invalid(field, problem))?;
    check_usable(field, &clip.samples, clip.rate, length.min_seconds)?;
    let gain_decibels = raise_if_quiet(&mut clip.samples);
    Ok((
        clip,
        Fitting {
            selection,
            gain_decibels,
        },
    ))
}

/// Refuses a clip that is too short or silent.
pub fn check_usable(field: &str, samples: &[f32], rate: u32, min_seconds: f32) -> Result<()> {
    let seconds = samples.len() as f64 / f64::from(rate);
    if (seconds as f32) < min_seconds {
        let seconds = (seconds * 1e3).floor() / 1e3;
        let problem =
            format!("is too short: it lasts {seconds} s, and the least is {min_seconds} s");
        return Err(Error::invalid(field, problem));
    }
    let lowest = samples.iter().copied().fold(f32::INFINITY, f32::min);
    if samples.iter().all(|sample| sample - lowest < SILENT_RANGE) {
        return Err(Error::invalid(
            field,
            "is silent: it must hold the voice to clone",
        ));
    }
    Ok(())
}
