//! Simulates a listener's player, to count the underruns of a stream.

use std::time::Duration;

/// A player with no jitter buffer: it starts with the first chunk, and waits whenever it has played
/// all that it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Player {
    /// The time from the request to the first chunk, once that chunk has come.
    pub first_audio: Option<Duration>,
    /// The length of all the audio received.
    pub audio: Duration,
    /// How many times the player had to wait for a chunk.
    pub underruns: usize,
    /// The silence of all the underruns together.
    pub stalled: Duration,
}

impl Player {
    /// Records a chunk of length `audio`, which came at the time `at` after the request.
    pub fn receive(&mut self, at: Duration, audio: Duration) {
        let started = *self.first_audio.get_or_insert(at);
        let deadline = started + self.audio + self.stalled;
        if at > deadline {
            self.underruns += 1;
            self.stalled += at - deadline;
        }
        self.audio += audio;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_chunk_is_one_underrun_and_moves_the_later_deadlines() {
        let ms = Duration::from_millis;
        let mut player = Player::default();
        // The deadlines are at 110, 190, 380 and 460 ms.
        for (at, audio) in [(30, 80), (110, 80), (220, 160), (230, 80), (470, 80)] {
            player.receive(ms(at), ms(audio));
        }
        let expected = Player {
            first_audio: Some(ms(30)),
            audio: ms(480),
            underruns: 2,
            stalled: ms(40),
        };
        assert_eq!(player, expected);
    }
}
