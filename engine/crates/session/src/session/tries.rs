//! The tries at one segment of a request with `verify`, of which the best is kept.

use std::sync::Arc;

use descant_runtime::Warnings;
use descant_text::FaultKind;
use plugin_api::{Finish, FinishReason};

use crate::listening::Verdict;

/// What a model has made of a segment in one try.
pub struct Take {
    pub samples: Arc<[f32]>,
    pub finish: Finish,
    pub warnings: Warnings,
}

/// How the verification of a segment ended.
#[derive(Default)]
pub struct Verification {
    pub retries: usize,
    /// The fault of the take that was kept, and what was heard in it.
    pub failure: Option<(FaultKind, String)>,
}

pub struct Tries {
    limit: usize,
    /// The request says where its speech is cut, so a take that ends there is no runaway.
    has_own_length_limit: bool,
    made: usize,
    best: Option<(Take, Verdict)>,
}

impl Tries {
    pub fn new(limit: usize, has_own_length_limit: bool) -> Self {
        Self {
            limit,
            has_own_length_limit,
            made: 0,
            best: None,
        }
    }

    /// How many takes have been judged.
    pub fn made(&self) -> usize {
        self.made
    }

    pub fn held_bytes(&self) -> usize {
        self.best
            .as_ref()
            .map_or(0, |(take, _)| size_of_val(&*take.samples))
    }

    /// The verdict on an earlier take with the same samples.
    pub fn earlier_verdict(&self, take: &Take) -> Option<Verdict> {
        let (best, verdict) = self.best.as_ref()?;
        (best.samples == take.samples).then(|| verdict.clone())
    }

    /// Counts a take. Returns the best take if there is to be no other try.
    pub fn record(&mut self, take: Take, mut verdict: Verdict) -> Option<(Take, Verification)> {
        let is_cut = take.finish.reason == FinishReason::Length;
        if is_cut && !self.has_own_length_limit {
            verdict.fault.get_or_insert(FaultKind::Invention);
        }
        // Another seed cannot help a model that draws nothing, or speech that the request cuts.
        let is_hopeless =
            self.earlier_verdict(&take).is_some() || (is_cut && self.has_own_length_limit);
        self.made += 1;
        let is_last = verdict.fault.is_none() || is_hopeless || self.made >= self.limit;
        let is_best = match &self.best {
            Some((_, best)) => verdict.fault.is_none() || verdict.severity < best.severity,
            None => true,
        };
        if let Some(fault) = verdict.fault {
            tracing::info!(
                fault = fault.name(),
                tries = self.made,
                "a segment fails verification"
            );
        }
        if is_best {
            self.best = Some((take, verdict));
        }

        let (take, verdict) = self.best.take_if(|_| is_last)?;
        let verification = Verification {
            retries: self.made - 1,
            failure: verdict.fault.map(|fault| (fault, verdict.heard)),
        };
        Some((take, verification))
    }
}
