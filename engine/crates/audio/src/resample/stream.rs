//! Resamples audio that arrives in chunks, with little latency for any pair of rates.

use std::error::Error;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{
    Adjustable, Async, FixedAsync, Resampler, SincInterpolationParameters, SincInterpolationType,
    WindowFunction,
};

use super::rates::greatest_common_divisor;

/// The length of the filter, in samples at the lower rate. The latency is half of this length.
const FILTER_TAPS: usize = 96;
/// A fraction of the lower rate's Nyquist frequency. With [`FILTER_TAPS`], the filter takes about
/// 90 dB off everything above that frequency, and is flat to 0.1 dB up to 0.87 of it.
const CUTOFF: f32 = 0.925;
/// The most phases for which each phase gets a filter of its own. A phase is a position between two
/// input samples at which an output sample falls.
const MAX_EXACT_PHASES: usize = 512;
/// For rates that have more phases, filters are stored at this many positions in one sample at the
/// lower rate, and rubato interpolates between them.
const INTERPOLATED_PHASES: usize = 32;
/// Cubic interpolation takes four filters.
const MIN_INTERPOLATED_PHASES: usize = 4;
const CHANNELS: usize = 1;
/// Rubato rounds its position once for each call. Asking it for one sample at a time keeps that
/// rounding the same however the input is cut, and holds back no sample that could be made.
const SAMPLES_PER_CALL: usize = 1;

/// Changes the sample rate of audio that arrives in chunks.
///
/// Gives `ceil(n * to / from)` samples in all, the same ones however the input is cut into chunks.
pub struct StreamResampler {
    filter: Async<f32>,
    from: u32,
    to: u32,
    /// Input that the filter has not read yet.
    pending: Vec<f32>,
    input_length: u64,
    output_length: u64,
}

impl StreamResampler {
    /// Starts a stream that goes from one rate to another, in Hz.
    pub fn new(from: u32, to: u32) -> Result<Self, Box<dyn Error>> {
        let ratio = f64::from(to) / f64::from(from);
        let parameters = filter_parameters(from as usize, to as usize);
        // Rubato starts this many input samples before the signal. That is no whole number of
        // output samples, so dropping output could not remove the delay exactly. Instead the first
        // step is made just this long, which puts the first output on the first input.
        let taps = parameters.sinc_len as f64;
        let delay = taps / 2.0 - 1.0 / parameters.oversampling_factor as f64;
        let largest_ratio_change = taps * ratio;
        let mut filter = Async::new_sinc(
            ratio,
            largest_ratio_change,
            &parameters,
            SAMPLES_PER_CALL,
            CHANNELS,
            FixedAsync::Output,
        )?;
        filter.set_resample_ratio(1.0 / delay, false)?;
        Ok(Self {
            filter,
            from,
            to,
            pending: Vec::new(),
            input_length: 0,
            output_length: 0,
        })
    }

    /// Gives every output sample whose input has now arrived.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<f32>, Box<dyn Error>> {
        self.input_length += samples.len() as u64;
        self.pending.extend_from_slice(samples);
        let mut pending = std::mem::take(&mut self.pending);
        let mut unread = pending.as_slice();
        let mut output = Vec::new();
        while let Some(input) = unread.split_off(..self.filter.input_frames_next()) {
            output.push(self.next_sample(input)?);
        }
        pending.drain(..pending.len() - unread.len());
        self.pending = pending;
        Ok(output)
    }

    /// Gives the last samples, as if silence followed the input.
    pub fn finish(mut self) -> Result<Vec<f32>, Box<dyn Error>> {
        let total = (self.input_length * u64::from(self.to)).div_ceil(self.from.into());
        let mut input = std::mem::take(&mut self.pending);
        let mut output = Vec::new();
        while self.output_length < total {
            input.resize(self.filter.input_frames_next(), 0.0);
            output.push(self.next_sample(&input)?);
            input.clear();
        }
        Ok(output)
    }

    /// `input` is as long as the filter asked for.
    fn next_sample(&mut self, input: &[f32]) -> Result<f32, Box<dyn Error>> {
        let mut output = [0.0; SAMPLES_PER_CALL];
        self.filter.process_into_buffer(
            &InterleavedSlice::new(input, CHANNELS, input.len())?,
            &mut InterleavedSlice::new_mut(&mut output, CHANNELS, SAMPLES_PER_CALL)?,
            None,
        )?;
        if self.output_length == 0 {
            // The long first step has been taken, so the true ratio applies from here on.
            self.filter.set_resample_ratio_relative(1.0, false)?;
        }
        self.output_length += 1;
        Ok(output[0])
    }
}

fn filter_parameters(from: usize, to: usize) -> SincInterpolationParameters {
    // Rubato counts taps at the input rate, and takes them in eights.
    let taps = (FILTER_TAPS * from)
        .div_ceil(from.min(to))
        .next_multiple_of(8);
    let parameters =
        SincInterpolationParameters::new(taps, WindowFunction::BlackmanHarris).f_cutoff(CUTOFF);
    let phases = to / greatest_common_divisor(from, to);
    if phases <= MAX_EXACT_PHASES {
        // The nearest filter is then the exact one, and a sample costs one dot product, not four.
        parameters
            .oversampling_factor(phases)
            .interpolation(SincInterpolationType::Nearest)
    } else {
        let per_input_sample = INTERPOLATED_PHASES * from.min(to) / from;
        parameters
            .oversampling_factor(per_input_sample.max(MIN_INTERPOLATED_PHASES))
            .interpolation(SincInterpolationType::Cubic)
    }
}
