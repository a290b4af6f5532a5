//! A shared total to which each holder of a guard contributes an amount.

use tokio::sync::watch;

/// The sum of the amounts of all live [`CounterGuard`]s. Clones share one total.
#[derive(Clone, Default)]
pub struct Counter(watch::Sender<usize>);

/// A part of a [`Counter`]'s total, which is subtracted when the guard is dropped.
pub struct CounterGuard {
    counter: Counter,
    amount: usize,
}

impl Counter {
    /// Raises the total by `amount` for as long as the guard lives.
    pub fn add(&self, amount: usize) -> CounterGuard {
        let mut guard = CounterGuard {
            counter: self.clone(),
            amount: 0,
        };
        guard.resize_within(amount, usize::MAX);
        guard
    }

    /// The sum at this moment.
    pub fn total(&self) -> usize {
        *self.0.borrow()
    }

    /// Waits until no guard holds any amount.
    pub async fn wait_for_zero(&self) {
        let _ = self.0.subscribe().wait_for(|&total| total == 0).await;
    }
}

impl CounterGuard {
    /// This guard's part of the total.
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Changes this guard's amount, unless that would raise the total above `limit`. Returns
    /// whether the amount was accepted.
    pub fn resize_within(&mut self, amount: usize, limit: usize) -> bool {
        self.counter.0.send_if_modified(|total| {
            let new_total = (*total - self.amount).saturating_add(amount);
            let fits = amount <= self.amount || new_total <= limit;
            if fits {
                *total = new_total;
                self.amount = amount;
            }
            fits
        })
    }
}

impl Drop for CounterGuard {
    fn drop(&mut self) {
        self.counter.0.send_modify(|total| *total -= self.amount);
    }
}
