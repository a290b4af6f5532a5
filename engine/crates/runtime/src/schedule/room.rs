//! Shares a stage's memory for lanes among the requests that reserve it, in their order of arrival.

use std::collections::BTreeMap;

pub struct Room {
    budget: usize,
    /// By arrival.
    tenants: BTreeMap<u64, Tenant>,
}

#[derive(Default)]
struct Tenant {
    bytes: usize,
    is_waiting: bool,
}

impl Room {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            tenants: BTreeMap::new(),
        }
    }

    /// Whether the request may now hold `bytes` in all.
    ///
    /// The oldest always may, so that nothing waits for ever. A newcomer waits its turn, and leaves a quarter of the
    /// budget for those that are already speaking to grow into.
    pub fn reserve(&mut self, arrival: u64, bytes: usize) -> bool {
        let held = self.tenants.entry(arrival).or_default().bytes;
        let total = self.reserved().saturating_add(bytes) - held;
        let mut older = self
            .tenants
            .range(..arrival)
            .map(|(_, tenant)| tenant)
            .peekable();
        let fits = match held {
            _ if bytes <= held || older.peek().is_none() => true,
            0 => total <= self.budget / 4 * 3 && older.all(|tenant| !tenant.is_waiting),
            _ => total <= self.budget,
        };
        self.tenants.insert(
            arrival,
            Tenant {
                bytes: if fits { bytes.max(held) } else { held },
                is_waiting: !fits,
            },
        );
        fits
    }

    pub fn leave(&mut self, arrival: u64) {
        self.tenants.remove(&arrival);
    }

    pub fn reserved(&self) -> usize {
        self.tenants
            .values()
            .fold(0, |sum, tenant| sum.saturating_add(tenant.bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newcomers_wait_in_order_and_leave_room_to_grow() {
        let mut room = Room::new(100);
        assert!(room.reserve(1, 40) && room.reserve(2, 30));
        assert!(!room.reserve(3, 20) && !room.reserve(4, 1));
        assert!(room.reserve(2, 60) && !room.reserve(2, 61) && room.reserve(2, 10));
        assert!(room.reserve(1, 500));
        assert_eq!(room.reserved(), 560);
        room.leave(1);
        room.leave(2);
        assert!(!room.reserve(4, 1) && room.reserve(3, 20) && room.reserve(4, 1));
    }
}
