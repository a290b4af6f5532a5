//! Picks an id from each of several heads at once, as a custom op.
//!
//! The order is the mask, the penalty, temperature, top-k, and then top-p of what is left.

mod said;
#[cfg(test)]
mod tests;

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::{Extent, Unary};
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, Sampling, Value, WeightFormat, require};
pub use said::Said;

pub const NAME: &str = "sample_heads";

/// [`Sampling`], and then the first id that is masked.
const SETTINGS: usize = Sampling::CHANNELS + 1;
/// The kernels sort a head in a block's own memory.
const MOST_IDS_ON_A_GPU: usize = 2048;

/// The inputs of the op beside its logits, each one row.
#[derive(Clone, Copy)]
pub struct Controls {
    pub settings: Value,
    /// One for each head.
    pub draws: Value,
    /// Sets of ids to penalise. Each head has its own, and the heads beyond them share the last.
    pub said: Value,
}

impl Controls {
    pub fn declare(g: &mut Graph, heads: usize, ids: usize, sets: usize) -> Self {
        let [settings, draws, said] = [SETTINGS, heads, sets * Said::words(ids)]
            .map(|channels| g.input(Kind::Floats, channels, Extent::One));
        Self {
            settings,
            draws,
            said,
        }
    }

    /// What [`Self::declare`] takes.
    pub fn inputs(sampling: Sampling, allowed: usize, draws: Vec<f32>, said: &Said) -> Vec<Rows> {
        vec![
            Rows::floats(SETTINGS, settings_values(sampling, allowed)),
            Rows::floats(draws.len(), draws),
            said.to_row(),
        ]
    }

    /// For one head that has a set of its own.
    pub fn of_head(self, g: &mut Graph, head: usize, ids: usize) -> Self {
        let words = Said::words(ids);
        Self {
            draws: g.slice(self.draws, head..head + 1),
            said: g.slice(self.said, head * words..(head + 1) * words),
            ..self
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
pub fn sample(
    g: &mut Graph,
    logits: Value,
    Controls {
        settings,
        draws,
        said,
    }: Controls,
) -> Value {
    let heads = g.channels(draws);
    let ids = g.channels(logits) / heads;
    let picks = g.function(NAME, &[logits, settings, draws, said], Kind::Ids, heads);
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
    let words = Said::words(ids);
    let constants = [
        ("IDS", ids),
        ("PLACES", ids.next_power_of_two()),
        ("WORDS", words),
        ("SETS", g.channels(said) / words),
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

pub fn function(logits: &Rows, settings: &Rows, draws: &Rows, said: &Rows) -> Result<Rows> {
    let all_finite = logits
        .as_floats()?
        .iter()
        .fold(true, |all, logit| all & logit.is_finite());
    require!(
        all_finite,
        "the model gave a logit that is not finite; its weights may be damaged"
    );
    let draws = draws.as_floats()?.chunks(draws.channels);
    let settings = settings.as_floats()?.chunks(SETTINGS);
    let rows = logits
        .as_floats()?
        .chunks(logits.channels)
        .zip(settings)
        .zip(draws)
        .zip(said.as_floats()?.chunks(said.channels));
    let (mut picks, mut heads) = (Vec::new(), 1);
    for (((logits, settings), draws), said) in rows {
        heads = draws.len();
        for (candidates, draw) in distributions(logits, heads, settings, said).zip(draws) {
            let goal = draw * candidates[candidates.len() - 1].1;
            picks.push(
                candidates
                    .iter()
                    .find(|(_, mass)| *mass > goal)
                    .unwrap_or(&candidates[candidates.len() - 1])
                    .0,
            );
        }
    }
    Ok(Rows::ids(heads, picks))
}

/// For each head, the ids that can be drawn, the likeliest first, each with the mass up to and including its own.
fn distributions(
    logits: &[f32],
    heads: usize,
    settings: &[f32],
    said: &[f32],
) -> impl Iterator<Item = Vec<(i32, f32)>> {
    let (sampling, ids) = (Sampling::from_row(settings), logits.len() / heads);
    let (allowed, words) = (
        (settings[Sampling::CHANNELS] as usize).clamp(1, ids),
        Said::words(ids),
    );
    logits.chunks(ids).enumerate().map(move |(head, logits)| {
        let set = &said[(head * words).min(said.len() - words)..];
        let score = |(id, &logit): (i32, &f32)| match Said::holds(set, id as usize) {
            true if logit > 0.0 => (id, logit / sampling.repetition_penalty),
            true => (id, logit * sampling.repetition_penalty),
            false => (id, logit),
        };
        nucleus((0..).zip(&logits[..allowed]).map(score).collect(), sampling)
    })
}

fn nucleus(
    mut scores: Vec<(i32, f32)>,
    Sampling {
        temperature,
        top_k,
        top_p,
        ..
    }: Sampling,
) -> Vec<(i32, f32)> {
    // Of equals the lowest id comes first. A zero's sign does not count.
    let by_rank =
        |a: &(i32, f32), b: &(i32, f32)| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0));
    let top_k = if temperature > 0.0 { top_k } else { 1 };
    if (1..scores.len()).contains(&top_k) {
        scores.select_nth_unstable_by(top_k, by_rank);
        scores.truncate(top_k);
    }
    scores.sort_unstable_by(by_rank);
    let (top, mut mass) = (scores[0].1, 0.0);
    for (_, score) in &mut scores {
        mass += if *score == top {
            1.0
        } else {
            ((*score - top) / temperature).exp()
        };
        *score = mass;
    }
    // An id stays if those above it have at most top-p.
    scores.truncate(1 + scores.partition_point(|(_, so_far)| *so_far <= top_p * mass));
    scores
}

pub fn examples() -> Blueprint {
    let mut model = Blueprint::default();
    let stage = model.stage("examples", &[], &[]);
    let usual = Sampling {
        temperature: 0.7,
        top_k: 9,
        top_p: 0.8,
        repetition_penalty: 1.5,
    };
    for (name, heads, ids, sets, sampling) in [
        ("heads that share a penalty", 3, 40, 2, usual),
        (
            "heads, greedy",
            2,
            2,
            2,
            Sampling {
                temperature: 0.0,
                ..usual
            },
        ),
        (
            "one wide head, no top-k",
            1,
            1027,
            1,
            Sampling {
                temperature: 0.3,
                top_k: 0,
                ..usual
            },
        ),
    ] {
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: true,
            batch_rows: 1,
        };
        model.program(stage, name, traits, |g| {
            let (width, words) = (heads * ids, sets * Said::words(ids));
            let mut x = g.input(Kind::Floats, width + heads + words, Extent::Steps);
            // Each sequence's last row is enough where the rows are long.
            if ids > 256 {
                x = g.last_row(x);
            }
            let (logits, draws, said) = (
                g.slice(x, 0..width),
                g.slice(x, width..width + heads),
                g.slice(x, width + heads..width + heads + words),
            );
            let draws = g.unary(Unary::Sigmoid, draws);
            // Scaled by a power of two, so that every backend gets the same bits.
            let said = g.unary(
                Unary::Affine {
                    scale: 65536.0,
                    shift: 0.0,
                },
                said,
            );
            let said = g.unary(
                Unary::Clamp {
                    min: 0.0,
                    max: 65535.0,
                },
                said,
            );
            // Only later inputs of a join are repeated, so the draws come first, and are then cut off.
            let fixed = g.model.literal(settings_values(sampling, ids - ids / 10));
            let fixed = g.constant(fixed);
            let joined = g.concat(&[draws, fixed]);
            let settings = g.slice(joined, heads..heads + SETTINGS);
            vec![sample(
                g,
                logits,
                Controls {
                    settings,
                    draws,
                    said,
                },
            )]
        });
    }
    model
}
