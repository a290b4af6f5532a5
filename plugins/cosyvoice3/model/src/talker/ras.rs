//! Repetition-aware sampling, as a custom op. Each row draws from its nucleus, and if the pick is a recent one, draws
//! again from all the other ids.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::{Axis, Extent, Op, Reduction, Unary};
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, StageId, Value, WeightFormat, require};

pub const NAME: &str = "repetition_aware_sample";

/// The kernels read these in this order.
#[derive(Clone, Copy)]
pub struct Settings {
    /// At 0, both draws are the arg max.
    pub temperature: f32,
    /// 0 is no limit.
    pub top_k: usize,
    /// Of the whole distribution, not of what top-k leaves.
    pub top_p: f32,
    /// The ids from here on are masked.
    pub allowed: usize,
    /// A pick that is among the recent ids this often is rejected.
    pub repeats: usize,
    /// The first runs over the nucleus from the likeliest down, and the second over the ids in order.
    pub draws: [f32; 2],
}

impl Settings {
    pub const CHANNELS: usize = 7;

    pub fn to_row(self) -> Rows {
        let Self {
            temperature,
            top_k,
            top_p,
            allowed,
            repeats,
            draws: [first, second],
        } = self;
        Rows::floats(
            Self::CHANNELS,
            vec![
                temperature,
                top_k as f32,
                top_p,
                allowed as f32,
                repeats as f32,
                first,
                second,
            ],
        )
    }

    fn from_row(row: &[f32]) -> Self {
        let [top_k, allowed, repeats] = [1, 3, 4].map(|at| row[at] as usize);
        Self {
            temperature: row[0],
            top_k,
            top_p: row[2],
            allowed,
            repeats,
            draws: [row[5], row[6]],
        }
    }
}

/// `settings` and `recent` have a row for each row of `logits`.
pub fn sample(g: &mut Graph, logits: Value, settings: Value, recent: Value) -> Value {
    let ids = g.channels(logits);
    let pick = g.function(NAME, &[logits, settings, recent], Kind::Ids, 1);
    let threads = if ids > 256 { 256 } else { 32 };
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads,
            tile_rows: 1,
            tile_channels: 1,
        })
    };
    let kernel = Kernel {
        cuda: shader(include_str!("ras.cu")),
        wgsl: shader(include_str!("ras.wgsl")),
        inputs: ["logits", "settings", "recent"].map(String::from).into(),
        constants: vec![
            ("IDS".into(), ids as i32),
            ("RECENT".into(), g.channels(recent) as i32),
        ],
        // The nucleus: each id, and the mass up to it.
        scratch: 2 * ids,
        ..Kernel::default()
    };
    g.with_kernel(pick, kernel)
}

pub fn function(logits: &Rows, settings: &Rows, recent: &Rows) -> Result<Rows> {
    let all_finite = logits
        .as_floats()?
        .iter()
        .fold(true, |all, logit| all & logit.is_finite());
    require!(
        all_finite,
        "the model gave a logit that is not finite; its weights may be damaged"
    );
    let settings = settings
        .as_floats()?
        .chunks(Settings::CHANNELS)
        .map(Settings::from_row);
    let rows = logits
        .as_floats()?
        .chunks(logits.channels)
        .zip(settings)
        .zip(recent.as_ids()?.chunks(recent.channels));
    Ok(Rows::ids(
        1,
        rows.map(|((logits, settings), recent)| pick(logits, settings, recent) as i32)
            .collect(),
    ))
}

fn pick(logits: &[f32], settings: Settings, recent: &[i32]) -> usize {
    let logits = &logits[..settings.allowed.clamp(2, logits.len())];
    let first = draw(nucleus(logits, settings), settings.draws[0]);
    if recent.iter().filter(|&&id| id == first as i32).count() < settings.repeats {
        return first;
    }
    let others = (0..logits.len()).filter(|&id| id != first);
    draw(
        weights(logits, others.collect(), settings.temperature),
        settings.draws[1],
    )
}

/// The likeliest first, and of equals the lowest id. A zero's sign does not count.
fn by_rank(logits: &[f32], a: usize, b: usize) -> std::cmp::Ordering {
    (logits[b] + 0.0)
        .total_cmp(&(logits[a] + 0.0))
        .then(a.cmp(&b))
}

fn weights(logits: &[f32], ids: Vec<usize>, temperature: f32) -> Vec<(usize, f64)> {
    let best = ids
        .iter()
        .copied()
        .min_by(|&a, &b| by_rank(logits, a, b))
        .unwrap_or(0);
    if temperature <= 0.0 {
        return vec![(best, 1.0)];
    }
    ids.into_iter()
        .map(|id| (id, ((logits[id] - logits[best]) / temperature).exp().into()))
        .collect()
}

fn nucleus(logits: &[f32], settings: Settings) -> Vec<(usize, f64)> {
    let mut kept = weights(logits, (0..logits.len()).collect(), settings.temperature);
    let goal = f64::from(settings.top_p) * kept.iter().map(|(_, weight)| weight).sum::<f64>();
    if (1..kept.len()).contains(&settings.top_k) {
        kept.select_nth_unstable_by(settings.top_k, |a, b| by_rank(logits, a.0, b.0));
        kept.truncate(settings.top_k);
    }
    kept.sort_unstable_by(|a, b| by_rank(logits, a.0, b.0));
    let last = running_sums(&kept).position(|mass| mass >= goal);
    kept.truncate(last.map_or(usize::MAX, |last| last + 1));
    kept
}

fn running_sums(weights: &[(usize, f64)]) -> impl Iterator<Item = f64> {
    weights.iter().scan(0.0, |mass, (_, weight)| {
        *mass += weight;
        Some(*mass)
    })
}

fn draw(weights: Vec<(usize, f64)>, fraction: f32) -> usize {
    let goal = f64::from(fraction) * running_sums(&weights).last().unwrap_or(0.0);
    weights[running_sums(&weights)
        .position(|mass| mass > goal)
        .unwrap_or(weights.len() - 1)]
    .0
}

pub fn examples(model: &mut Blueprint, stage: StageId) {
    let usual = Settings {
        temperature: 0.4,
        top_k: 6,
        top_p: 0.6,
        allowed: 45,
        repeats: 1,
        draws: [0.0; 2],
    };
    // Each sequence's last row is enough where the rows are long.
    for (name, ids, settings) in [
        ("repetition-aware sampling", 50, usual),
        (
            "repetition-aware sampling, greedy",
            700,
            Settings {
                temperature: 0.0,
                allowed: 500,
                ..usual
            },
        ),
        (
            "repetition-aware sampling, no top-k",
            700,
            Settings {
                temperature: 0.2,
                top_k: 0,
                allowed: 700,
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
            let mut x = g.input(Kind::Floats, ids + 2, Extent::Steps);
            if ids > 256 {
                x = g.last_row(x);
            }
            let (logits, noise) = (g.slice(x, 0..ids), g.slice(x, ids..ids + 2));
            let fixed = g.model.literal(
                settings
                    .to_row()
                    .as_floats()
                    .map_or(Vec::new(), |row| row[..5].into()),
            );
            // Only later inputs of a join are repeated, so the draws come first, and are then cut off.
            let parts = [g.unary(Unary::Sigmoid, noise), g.constant(fixed)];
            let joined = g.concat(&[parts[0], parts[1], parts[0]]);
            let settings = g.slice(joined, 2..2 + Settings::CHANNELS);
            let recent = [ids / 3, 2 * ids / 3].map(|end| {
                let some = g.slice(logits, 0..end);
                g.op(
                    Op::Reduce {
                        how: Reduction::ArgMax,
                        over: Axis::Channels,
                    },
                    &[some],
                )
            });
            let recent = g.concat(&recent);
            vec![sample(g, logits, settings, recent)]
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Deserialize)]
    struct Vector {
        about: String,
        top_p: f32,
        top_k: usize,
        win_size: usize,
        tau_r: f64,
        logits: Vec<f32>,
        history: Vec<i32>,
        draws: [f32; 2],
        nucleus: Vec<usize>,
        token: i32,
    }

    #[test]
    fn the_talker_picks_what_the_publishers_sampler_picked() {
        let file = include_str!("../../../../../tests/fixtures/cosyvoice3/vectors/sampler.json");
        let vectors = serde_json::from_str::<serde_json::Value>(file).unwrap()["vectors"].take();
        let vectors: Vec<Vector> = serde_json::from_value(vectors).unwrap();
        assert!(vectors.len() > 5);
        for Vector {
            about,
            top_p,
            top_k,
            win_size,
            tau_r,
            logits,
            history,
            draws,
            nucleus: kept,
            token,
        } in vectors
        {
            let sampling = serde_json::json!({"top_p": top_p, "top_k": top_k, "win_size": win_size, "tau_r": tau_r});
            let config =
                serde_json::json!({"speech_token_size": logits.len(), "sampling": sampling});
            let sampler = super::super::Sampler::new(
                &serde_json::from_value(config).unwrap(),
                &Default::default(),
            );
            let inputs = sampler.inputs(&Default::default(), &history, false, draws);
            let settings = Settings::from_row(inputs[0].as_floats().unwrap());
            assert_eq!(
                Vec::from_iter(nucleus(&logits, settings).into_iter().map(|(id, _)| id)),
                kept,
                "{about}"
            );
            let picked =
                function(&Rows::floats(logits.len(), logits), &inputs[0], &inputs[1]).unwrap();
            assert_eq!(picked, Rows::ids(1, vec![token]), "{about}");
        }
    }
}
