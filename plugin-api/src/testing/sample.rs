//! [`Op::Sample`](crate::op::Op::Sample), by sorting the whole vocabulary.

use crate::{Result, Rows, Sampling, require};

/// Takes the op's inputs, and gives the id that the draw picks.
pub fn sample(inputs: &[&Rows]) -> Result<i32> {
    require!(
        inputs[..3].iter().all(|input| input.len() == 1),
        "it samples from one row"
    );
    let settings = Sampling::from_row(inputs[1].as_floats()?);
    let draw = f64::from(inputs[2].as_floats()?[0]);
    let scores = adjusted_logits(inputs, settings)?;

    let mut ids: Vec<_> = (0..scores.len())
        .filter(|&id| scores[id] > f32::NEG_INFINITY)
        .collect();
    require!(!ids.is_empty(), "every id is forbidden");
    ids.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    if settings.temperature <= 0.0 {
        return Ok(ids[0] as i32);
    }
    if (1..ids.len()).contains(&settings.top_k) {
        let lowest = scores[ids[settings.top_k - 1]];
        ids.retain(|&id| scores[id] >= lowest);
    }

    let max = f64::from(scores[ids[0]]);
    let mut cumulative = Vec::new();
    let mut total = 0.0;
    for &id in &ids {
        total += ((f64::from(scores[id]) - max) / f64::from(settings.temperature)).exp();
        cumulative.push(total);
    }
    let nucleus_mass = f64::from(settings.top_p) * total;
    let last = cumulative
        .partition_point(|&mass| mass < nucleus_mass)
        .min(ids.len() - 1);
    let picked = cumulative.partition_point(|&mass| mass / cumulative[last] <= draw);
    Ok(ids[picked.min(last)] as i32)
}

/// The logits after the repetition penalty, with minus infinity for the forbidden ids.
fn adjusted_logits(inputs: &[&Rows], settings: Sampling) -> Result<Vec<f32>> {
    let logits = inputs[0].as_floats()?;
    require!(
        logits.iter().all(|logit| logit.is_finite()),
        "the model gave a logit that is not finite"
    );
    let mut scores = logits.to_vec();
    let [penalised, forbidden] = inputs[3..] else {
        return Ok(scores);
    };
    for &id in penalised.as_ids()? {
        let id = id as usize;
        match logits.get(id) {
            Some(&logit) if logit > 0.0 => scores[id] = logit / settings.repetition_penalty,
            Some(&logit) => scores[id] = logit * settings.repetition_penalty,
            None => {}
        }
    }
    for range in forbidden.as_ids()?.chunks_exact(2) {
        for id in range[0].max(0)..range[1].min(scores.len() as i32) {
            scores[id as usize] = f32::NEG_INFINITY;
        }
    }
    Ok(scores)
}
