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

/// An amount that counts in two totals, of which the inner is a part of the outer.
pub struct NestedGuard {
    /// This is dropped first, so that the outer total never holds what the inner has released.
    outer: CounterGuard,
    inner: CounterGuard,
}

/// The total that an amount would have raised above its limit.
#[derive(Debug, PartialEq)]
pub enum Overflow {
    Inner,
    Outer,
}

impl NestedGuard {
    /// A guard of no amount.
    pub fn new(outer: &Counter, inner: &Counter) -> Self {
        Self {
            outer: outer.add(0),
            inner: inner.add(0),
        }
    }

    /// This guard's part of each total.
    pub fn amount(&self) -> usize {
        self.outer.amount()
    }

    /// Changes the amount, unless that would raise either total above `limit`.
    ///
    /// The inner total grows first and shrinks last. So guards that share it and grow at the same
    /// moment get [`Overflow::Outer`] only if something else takes up room.
    pub fn resize_within(&mut self, amount: usize, limit: usize) -> Result<(), Overflow> {
        let before = self.amount();
        if !self.inner.resize_within(amount.max(before), limit) {
            return Err(Overflow::Inner);
        }
        let fits = self.outer.resize_within(amount, limit);
        self.inner.resize_within(self.outer.amount(), limit);
        if fits { Ok(()) } else { Err(Overflow::Outer) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_that_overflow_their_shared_total_never_blame_the_outer_one() {
        let outer = Counter::default();
        let inner = Counter::default();
        let grow_and_release = || {
            for round in 0..50_000 {
                let mut guard = NestedGuard::new(&outer, &inner);
                assert_ne!(guard.resize_within(60, 100), Err(Overflow::Outer));
                if round % 2 == 0 {
                    assert_eq!(guard.resize_within(0, 100), Ok(()));
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(grow_and_release);
            scope.spawn(grow_and_release);
        });
        assert_eq!([outer.total(), inner.total()], [0, 0]);
    }

    #[test]
    fn a_refused_amount_leaves_both_totals_as_they_were() {
        let outer = Counter::default();
        let inner = Counter::default();
        let _other = outer.add(50);
        let mut guard = NestedGuard::new(&outer, &inner);
        assert_eq!(guard.resize_within(10, 100), Ok(()));
        assert_eq!(guard.resize_within(60, 100), Err(Overflow::Outer));
        assert_eq!(guard.resize_within(101, 100), Err(Overflow::Inner));
        assert_eq!([outer.total(), inner.total()], [60, 10]);
    }
}
