//! Shares a stage's memory for KV caches among the requests that reserve it, in order of arrival.

use std::collections::BTreeMap;

pub struct KvBudget {
    limit: usize,
    /// By the request's place in its model's order of arrival.
    reservations: BTreeMap<u64, Reservation>,
}

#[derive(Default)]
struct Reservation {
    bytes: usize,
    /// The request has asked for more, and has not got it yet.
    is_waiting: bool,
    /// The request has long waited for its client.
    is_idle: bool,
}

impl KvBudget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            reservations: BTreeMap::new(),
        }
    }

    /// Returns whether the request may now hold `bytes` in all. If not, it must ask again.
    pub fn reserve(&mut self, arrival: u64, bytes: usize) -> bool {
        let fits = self.fits(arrival, bytes);
        let reservation = self.reservations.entry(arrival).or_default();
        reservation.is_waiting = !fits;
        if fits {
            reservation.bytes = reservation.bytes.max(bytes);
        }
        fits
    }

    fn fits(&self, arrival: u64, bytes: usize) -> bool {
        let held = self.reservations.get(&arrival).map_or(0, |own| own.bytes);
        if bytes <= held {
            return true;
        }
        // A client that has gone quiet must not stall the others. So idle requests are overlooked,
        // for as long as they hold no more than a second budget between them.
        let idle_bytes = self.sum(|reservation| reservation.is_idle);
        let overlooks_idle = idle_bytes <= self.limit;
        let counts = |reservation: &Reservation| !(overlooks_idle && reservation.is_idle);

        let older = || {
            self.reservations
                .range(..arrival)
                .map(|(_, reservation)| reservation)
        };
        // The oldest request always gets its memory, so that nothing waits for ever.
        if !older().any(counts) {
            return true;
        }
        let total = self.sum(counts).saturating_add(bytes - held);
        if held > 0 {
            return total <= self.limit;
        }
        // A newcomer waits its turn, and leaves a quarter for running requests to grow into.
        total <= self.limit / 4 * 3 && !older().any(|reservation| reservation.is_waiting)
    }

    pub fn set_idle(&mut self, arrival: u64, is_idle: bool) {
        if let Some(reservation) = self.reservations.get_mut(&arrival) {
            reservation.is_idle = is_idle;
        }
    }

    pub fn release(&mut self, arrival: u64) {
        self.reservations.remove(&arrival);
    }

    /// Whether the request holds memory while another waits for some.
    pub fn is_in_the_way(&self, arrival: u64) -> bool {
        self.reservations
            .get(&arrival)
            .is_some_and(|own| own.bytes > 0)
            && self
                .reservations
                .values()
                .any(|reservation| reservation.is_waiting)
    }

    pub fn reserved_bytes(&self) -> usize {
        self.sum(|_| true)
    }

    fn sum(&self, counts: impl Fn(&Reservation) -> bool) -> usize {
        let counted = self
            .reservations
            .values()
            .filter(|reservation| counts(reservation));
        counted
            .map(|reservation| reservation.bytes)
            .fold(0, usize::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newcomers_wait_in_order_and_leave_room_to_grow() {
        let mut budget = KvBudget::new(100);
        assert!(budget.reserve(1, 40));
        assert!(budget.reserve(2, 30));
        assert!(!budget.reserve(3, 20));
        assert!(!budget.reserve(4, 1), "an older request is waiting");

        assert!(budget.reserve(2, 60));
        assert!(!budget.reserve(2, 61));
        assert!(budget.reserve(2, 10));
        assert!(
            budget.reserve(1, 500),
            "the oldest request is never refused"
        );
        assert_eq!(budget.reserved_bytes(), 560);

        budget.release(1);
        budget.release(2);
        assert!(!budget.reserve(4, 1));
        assert!(budget.reserve(3, 20));
        assert!(budget.reserve(4, 1));
    }

    #[test]
    fn idle_requests_are_overlooked_up_to_a_second_budget() {
        let mut budget = KvBudget::new(100);
        assert!(budget.reserve(1, 70));
        assert!(!budget.reserve(2, 70));
        assert!(budget.is_in_the_way(1));

        budget.set_idle(1, true);
        assert!(budget.reserve(2, 70));
        budget.set_idle(2, true);
        assert!(!budget.reserve(3, 70));
    }
}
