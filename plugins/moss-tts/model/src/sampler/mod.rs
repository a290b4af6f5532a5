//! Picks an id from each of several heads at once, as a custom op.
//!
//! The order is the mask, the penalty, temperature, top-k, and then top-p of what is left.

mod penalty;
#[cfg(test)]
mod tests;

pub use penalty::PenaltySets;
use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::{Extent, Unary};
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, Sampling, Value, WeightFormat, require};

pub const NAME: &str = "sample_heads";

/// The channels of the settings: [`Sampling`], and then the first id that is masked.
const SETTINGS: usize = Sampling::CHANNELS + 1;
/// The kernels sort a head in a block's shared memory, so a wider head is sampled on the CPU.
const MOST_IDS_ON_A_GPU: usize = 2048;

plugin_api::operands! {
    /// The inputs of the op beside its logits, each one row.
    #[derive(Clone)]
    pub struct Controls, ControlValues {
        settings: Vec<f32>,
        /// A uniform random number for each head.
        draws: Vec<f32>,
        /// The ids to penalise. Each head has its own set, and further heads share the last set.
        penalty_sets: Vec<f32>,
    }
}

impl Controls {
    /// Only the ids below `allowed` can be picked.
    pub fn new(
        sampling: Sampling,
        allowed: usize,
        draws: Vec<f32>,
        penalty_sets: &PenaltySets,
    ) -> Self {
        Self {
            settings: settings_values(sampling, allowed),
            draws,
            penalty_sets: penalty_sets.to_row(),
        }
    }
}

impl ControlValues {
    /// Declares the inputs for `heads` heads of `ids` ids each, with `sets` penalty sets.
    pub fn declare(g: &mut Graph, heads: usize, ids: usize, sets: usize) -> Self {
        Self {
            settings: g.input(Kind::Floats, SETTINGS, Extent::One),
            draws: g.input(Kind::Floats, heads, Extent::One),
            penalty_sets: g.input(Kind::Floats, sets * PenaltySets::words(ids), Extent::One),
        }
    }

    /// The controls of one head, which must have a penalty set of its own.
    pub fn of_head(&self, g: &mut Graph, head: usize, ids: usize) -> Self {
        let words = PenaltySets::words(ids);
        Self {
            settings: self.settings,
            draws: g.slice(self.draws, head..head + 1),
            penalty_sets: g.slice(self.penalty_sets, head * words..(head + 1) * words),
        }
    }
}

fn settings_values(sampling: Sampling, allowed: usize) -> Vec<f32> {
    vec![
        sampling.temperature,
        sampling.top_k as f32,
        sampling.top_p,
        sampling.repetition_penalty,
        allowed as f32,
    ]
}

/// The heads' logits are side by side, and so are their picks.
pub fn sample(g: &mut Graph, logits: Value, controls: &ControlValues) -> Value {
    let ControlValues {
        settings,
        draws,
        penalty_sets,
    } = *controls;
    let heads = g.channels(draws);
    let ids = g.channels(logits) / heads;
    let picks = g.function(
        NAME,
        &[logits, settings, draws, penalty_sets],
        Kind::Ids,
        heads,
    );
    if ids > MOST_IDS_ON_A_GPU {
        return picks;
    }
    let threads = if ids > 256 { 256 } else { 32 };
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads,
            tile_rows: 1,
            tile_channels: 1,
        })
    };
    let words = PenaltySets::words(ids);
    let constants = [
        ("IDS", ids),
        ("PLACES", ids.next_power_of_two()),
        ("WORDS", words),
        ("SETS", g.channels(penalty_sets) / words),
    ];
    let kernel = Kernel {
        cuda: shader(include_str!("sample_heads.cu")),
        wgsl: shader(include_str!("sample_heads.wgsl")),
        inputs: ["logits", "settings", "draws", "said"]
            .map(String::from)
            .into(),
        constants: constants
            .map(|(name, value)| (name.into(), value as i32))
            .into(),
        ..Kernel::default()
    };
    g.with_kernel(picks, kernel)
}

/// The op on the CPU.
pub fn function(logits: &Rows, settings: &Rows, draws: &Rows, penalty_sets: &Rows) -> Result<Rows> {
    // A fold with no early exit, so that the check is vectorised.
    let all_finite = logits
        .as_floats()?
        .iter()
        .fold(true, |all, logit| all & logit.is_finite());
    require!(
        all_finite,
        "the model gave a logit that is not finite; its weights may be damaged"
    );
    let heads = draws.channels;
    let logit_rows = logits.as_floats()?.chunks(logits.channels);
    let setting_rows = settings.as_floats()?.chunks(SETTINGS);
    let draw_rows = draws.as_floats()?.chunks(heads);
    let set_rows = penalty_sets.as_floats()?.chunks(penalty_sets.channels);
    let rows = logit_rows.zip(setting_rows).zip(draw_rows).zip(set_rows);
    let mut picks = Vec::new();
    for (((logits, settings), draws), sets) in rows {
        let sampling = Sampling::from_row(settings);
        let ids = logits.len() / heads;
        let allowed = (settings[Sampling::CHANNELS] as usize).clamp(1, ids);
        let words = PenaltySets::words(ids);
        for (head, logits) in logits.chunks(ids).enumerate() {
            let set = &sets[(head * words).min(sets.len() - words)..];
            let scores = penalised(&logits[..allowed], set, sampling.repetition_penalty);
            picks.push(draw(&nucleus(scores, sampling), draws[head]));
        }
    }
    Ok(Rows::ids(heads, picks))
}

/// Each id with its logit, after the repetition penalty on the ids in `set`.
fn penalised(logits: &[f32], set: &[f32], penalty: f32) -> Vec<(i32, f32)> {
    let mut scores = Vec::with_capacity(logits.len());
    for (id, &logit) in logits.iter().enumerate() {
        let score = if !PenaltySets::holds(set, id) {
            logit
        } else if logit > 0.0 {
            logit / penalty
        } else {
            logit * penalty
        };
        scores.push((id as i32, score));
    }
    scores
}

/// The ids that can be drawn, the likeliest first, each with the mass up to and including its own.
fn nucleus(mut scores: Vec<(i32, f32)>, sampling: Sampling) -> Vec<(i32, f32)> {
    // Of equal scores the lowest id comes first. Adding 0.0 turns -0.0 into 0.0.
    let by_rank =
        |a: &(i32, f32), b: &(i32, f32)| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0));
    let top_k = if sampling.temperature > 0.0 {
        sampling.top_k
    } else {
        1
    };
    if (1..scores.len()).contains(&top_k) {
        scores.select_nth_unstable_by(top_k, by_rank);
        scores.truncate(top_k);
    }
    scores.sort_unstable_by(by_rank);
    let (_, top) = scores[0];
    let mut mass = 0.0;
    for (_, score) in &mut scores {
        mass += if *score == top {
            1.0
        } else {
            ((*score - top) / sampling.temperature).exp()
        };
        *score = mass;
    }
    // An id stays if the likelier ids together have at most top-p.
    let within_top_p = scores.partition_point(|(_, so_far)| *so_far <= sampling.top_p * mass);
    scores.truncate(within_top_p + 1);
    scores
}

/// The id at which the nucleus's mass passes `fraction` of its total.
fn draw(nucleus: &[(i32, f32)], fraction: f32) -> i32 {
    let (last_id, total) = nucleus[nucleus.len() - 1];
    let goal = fraction * total;
    for &(id, mass) in nucleus {
        if mass > goal {
            return id;
        }
    }
    last_id
}

/// The programs on which the host compares the op's kernels with [`function`].
pub fn examples() -> Blueprint {
    let mut model = Blueprint::default();
    let stage = model.stage("examples", &[], &[]);
    let usual = Sampling {
        temperature: 0.7,
        top_k: 9,
        top_p: 0.8,
        repetition_penalty: 1.5,
    };
    let greedy = Sampling {
        temperature: 0.0,
        ..usual
    };
    let no_top_k = Sampling {
        temperature: 0.3,
        top_k: 0,
        ..usual
    };
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    for (name, heads, ids, sets, sampling) in [
        ("heads that share a penalty", 3, 40, 2, usual),
        ("heads, greedy", 2, 2, 2, greedy),
        ("one wide head, no top-k", 1, 1027, 1, no_top_k),
    ] {
        model.program(stage, name, traits, |g| {
            vec![example(g, heads, ids, sets, sampling)]
        });
    }
    model
}

/// Cuts one random input into the op's logits, draws and penalty sets.
fn example(g: &mut Graph, heads: usize, ids: usize, sets: usize, sampling: Sampling) -> Value {
    let width = heads * ids;
    let words = sets * PenaltySets::words(ids);
    let mut x = g.input(Kind::Floats, width + heads + words, Extent::Steps);
    // Each sequence's last row is enough where the rows are long.
    if ids > 256 {
        x = g.last_row(x);
    }
    let logits = g.slice(x, 0..width);
    let draws = g.slice(x, width..width + heads);
    let penalty_sets = g.slice(x, width + heads..width + heads + words);
    let draws = g.unary(Unary::Sigmoid, draws);
    // The scale is a power of two, so that every backend gets the same bits.
    let penalty_sets = g.affine(penalty_sets, 65536.0, 0.0);
    let to_word = Unary::Clamp {
        min: 0.0,
        max: 65535.0,
    };
    let penalty_sets = g.unary(to_word, penalty_sets);
    let fixed = g.model.literal(settings_values(sampling, ids - ids / 10));
    let fixed = g.constant(fixed);
    // A concat repeats only its later inputs, so the draws come first, and are then cut off.
    let joined = g.concat(&[draws, fixed]);
    let settings = g.slice(joined, heads..heads + SETTINGS);
    let controls = ControlValues {
        settings,
        draws,
        penalty_sets,
    };
    sample(g, logits, &controls)
}
