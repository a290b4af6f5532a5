//! The rows that streamed convolutions and delays keep from one call to the next.

use plugin_api::Blueprint;
use plugin_api::blueprint::HistoryId;

/// Every lane's histories. A history is allocated when it is first used.
pub(crate) struct Histories {
    /// The floats of each of the model's histories.
    lens: Vec<usize>,
    /// By lane and then by history. An empty history stands for zeros.
    lanes: Vec<Vec<Vec<f32>>>,
}

impl Histories {
    pub(crate) fn new(model: &Blueprint) -> Self {
        let lens = model
            .histories
            .iter()
            .map(|history| history.rows * history.channels)
            .collect();
        Self {
            lens,
            lanes: Vec::new(),
        }
    }

    pub(crate) fn get(&mut self, lane: usize, id: HistoryId) -> &mut [f32] {
        self.add_lanes_up_to(lane);
        let history = &mut self.lanes[lane][id.0];
        history.resize(self.lens[id.0], 0.0);
        history
    }

    /// Gives the unused lane `to` the histories of `from`.
    pub(crate) fn copy(&mut self, from: usize, to: usize) {
        if let Some(histories) = self.lanes.get(from).cloned() {
            self.add_lanes_up_to(to);
            self.lanes[to] = histories;
        }
    }

    /// Resets a lane's histories to zeros, but keeps their allocations.
    pub(crate) fn clear(&mut self, lane: usize) {
        if let Some(histories) = self.lanes.get_mut(lane) {
            for history in histories {
                history.clear();
            }
        }
    }

    /// Frees the allocations that [`Self::clear`] has kept.
    pub(crate) fn free_cleared(&mut self) {
        for history in self.lanes.iter_mut().flatten() {
            history.shrink_to_fit();
        }
    }

    fn add_lanes_up_to(&mut self, lane: usize) {
        if lane >= self.lanes.len() {
            self.lanes
                .resize(lane + 1, vec![Vec::new(); self.lens.len()]);
        }
    }
}
