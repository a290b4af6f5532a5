//! A listener's player with no buffer of its own: it starts with the first chunk, and waits whenever it runs dry.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Player {
    pub first_audio: Option<Duration>,
    pub audio: Duration,
    pub underruns: usize,
    /// The silence of all the underruns.
    pub stalled: Duration,
}

impl Player {
    /// `at` counts from the request.
    pub fn receive(&mut self, at: Duration, audio: Duration) {
        let runs_dry = *self.first_audio.get_or_insert(at) + self.audio + self.stalled;
        if at > runs_dry {
            self.underruns += 1;
            self.stalled += at - runs_dry;
        }
        self.audio += audio;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_chunk_is_one_underrun_and_moves_the_later_deadlines() {
        let (mut player, ms) = (Player::default(), Duration::from_millis);
        // It runs dry at 110, 190, 380 and 460.
        for (at, audio) in [(30, 80), (110, 80), (220, 160), (230, 80), (470, 80)] {
            player.receive(ms(at), ms(audio));
        }
        assert_eq!(
            player,
            Player {
                first_audio: Some(ms(30)),
                audio: ms(480),
                underruns: 2,
                stalled: ms(40)
            }
        );
    }
}
