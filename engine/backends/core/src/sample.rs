//! [`Op::Sample`](plugin_api::op::Op::Sample) on the host.

use plugin_api::{Result, Sampling, require};

/// `forbidden` holds pairs: the start and end of each range.
pub fn sample(
    logits: &[f32],
    settings: Sampling,
    draw: f32,
    penalised: &[i32],
    forbidden: &[i32],
) -> Result<i32> {
    let candidates = distribution(logits, settings, penalised, forbidden)?;
    let mut mass = 0.0;
    let picked = candidates.iter().find(|(_, probability)| {
        mass += probability;
        mass > f64::from(draw)
    });
    Ok(picked.unwrap_or(&candidates[candidates.len() - 1]).0)
}

/// The ids that can be drawn and their probabilities: the likeliest first, ties by id. Never empty.
pub fn distribution(
    logits: &[f32],
    settings: Sampling,
    penalised: &[i32],
    forbidden: &[i32],
) -> Result<Vec<(i32, f64)>> {
    let all_finite = logits
        .iter()
        .fold(true, |all, logit| all & logit.is_finite());
    require!(
        all_finite,
        "the model gave a logit that is not finite; its weights may be damaged"
    );
    let mut scores = logits.to_vec();
    for id in penalised
        .iter()
        .filter_map(|&id| usize::try_from(id).ok())
        .filter(|&id| id < logits.len())
    {
        let (logit, penalty) = (logits[id], settings.repetition_penalty);
        scores[id] = if logit > 0.0 {
            logit / penalty
        } else {
            logit * penalty
        };
    }
    for range in forbidden.chunks_exact(2) {
        let [start, end] =
            [range[0], range[1]].map(|bound| (bound.max(0) as usize).min(logits.len()));
        scores[start..end.max(start)].fill(f32::NEG_INFINITY);
    }

    let greedy = settings.temperature <= 0.0;
    let floor = kth_largest(&scores, if greedy { 1 } else { settings.top_k }).max(f32::MIN);
    let mut kept: Vec<_> = (0..)
        .zip(scores)
        .filter(|(_, score)| *score >= floor)
        .collect();
    require!(!kept.is_empty(), "every id is forbidden");
    kept.sort_by(|a, b| b.1.total_cmp(&a.1));
    if greedy {
        return Ok(vec![(kept[0].0, 1.0)]);
    }

    let weight = |score: f32| {
        ((f64::from(score) - f64::from(kept[0].1)) / f64::from(settings.temperature)).exp()
    };
    let mut weights: Vec<_> = kept
        .iter()
        .map(|&(id, score)| (id, weight(score)))
        .collect();
    let wanted = f64::from(settings.top_p) * weights.iter().map(|(_, weight)| weight).sum::<f64>();
    let mut mass = 0.0;
    let last = weights.iter().position(|(_, weight)| {
        mass += weight;
        mass >= wanted
    });
    weights.truncate(last.map_or(usize::MAX, |last| last + 1));
    Ok(weights
        .into_iter()
        .map(|(id, weight)| (id, weight / mass))
        .collect())
}

/// Minus infinity if `k` is 0 or keeps everything.
fn kth_largest(scores: &[f32], k: usize) -> f32 {
    if k == 0 || k >= scores.len() {
        return f32::NEG_INFINITY;
    }
    *scores
        .to_vec()
        .select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a))
        .1
}
