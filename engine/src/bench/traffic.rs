//! Many requests at once, each heard by a simulated player.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use descant_audio::playback::Player;
use descant_session::{Engine, Event, Model, Request};
use plugin_api::ErrorKind;
use plugin_api::random::Stream;
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    /// This many start together.
    Streams(usize),
    /// Poisson arrivals, this many a second.
    Rate(f64),
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    traffic: Traffic,
    requests: usize,
    /// Turned away as too many. They count in no other figure.
    refused: usize,
    audio_s_per_s: f64,
    first_audio_p50_ms: f64,
    first_audio_p95_ms: f64,
    streams_with_underruns: usize,
    underruns: usize,
    stalled_ms: f64,
}

impl Traffic {
    /// Seeded, so that two runs meet the same bursts.
    fn arrivals(self, requests: usize) -> Vec<Duration> {
        let rate = match self {
            Self::Streams(count) => return vec![Duration::ZERO; count],
            Self::Rate(rate) => rate,
        };
        let (stream, mut clock) = (Stream::named("arrivals"), Duration::ZERO);
        let next = |index| {
            let later = clock
                + Duration::from_secs_f64(
                    (1.0 - f64::from(stream.uniform(index))).recip().ln() / rate,
                );
            std::mem::replace(&mut clock, later)
        };
        (0..requests).map(next).collect()
    }

    /// `requests` is how many arrive at a rate.
    pub fn run(
        self,
        engine: &Engine,
        model: &Model,
        request: &Request,
        requests: usize,
    ) -> Result<Report> {
        let (arrivals, start) = (self.arrivals(requests), Instant::now());
        let players = thread::scope(|scope| {
            let mut listeners = Vec::new();
            for (seed, due) in arrivals.iter().map(|&arrival| start + arrival).enumerate() {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let mut request = request.clone();
                request.options.seed = Some(seed as i64);
                listeners.push(thread::Builder::new().spawn_scoped(scope, move || {
                    pollster::block_on(listen(engine, model, request, due))
                })?);
            }
            let heard = listeners
                .into_iter()
                .map(|listener| listener.join().map_err(|_| anyhow!("a listener panicked")));
            heard
                .filter_map(|heard| match heard {
                    Ok(Err(error)) if error.kind == ErrorKind::Busy => None,
                    other => Some(other.and_then(|heard| Ok(heard?))),
                })
                .collect::<Result<Vec<_>>>()
        })?;

        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let first_audio: Vec<_> = players
            .iter()
            .filter_map(|player| player.first_audio.map(milliseconds))
            .collect();
        Ok(Report {
            traffic: self,
            requests: arrivals.len(),
            refused: arrivals.len() - players.len(),
            audio_s_per_s: players
                .iter()
                .map(|player| player.audio)
                .sum::<Duration>()
                .div_duration_f64(start.elapsed()),
            first_audio_p50_ms: super::percentile(first_audio.clone(), 50),
            first_audio_p95_ms: super::percentile(first_audio, 95),
            streams_with_underruns: players.iter().filter(|player| player.underruns > 0).count(),
            underruns: players.iter().map(|player| player.underruns).sum(),
            stalled_ms: milliseconds(players.iter().map(|player| player.stalled).sum()),
        })
    }
}

/// Times count from when the request was due, so a late start is not hidden.
async fn listen(
    engine: &Engine,
    model: &Model,
    request: Request,
    due: Instant,
) -> plugin_api::Result<Player> {
    let mut session = engine.start(model, request).await?;
    let mut player = Player::default();
    loop {
        match session.next().await? {
            Event::Samples(samples) => {
                let length = Duration::from_secs(samples.len() as u64) / session.sample_rate();
                player.receive(due.elapsed(), length);
            }
            Event::Done(_) => return Ok(player),
            _ => {}
        }
    }
}

impl Report {
    pub const HEADER: &str = "traffic         requests  refused  audio s/s  first audio p50, p95   streams with underruns";

    pub fn line(&self) -> String {
        let traffic = match self.traffic {
            Traffic::Streams(count) => format!("{count} streams"),
            Traffic::Rate(rate) => format!("{rate} a second"),
        };
        let Self {
            requests,
            refused,
            audio_s_per_s,
            first_audio_p50_ms: p50,
            first_audio_p95_ms: p95,
            ..
        } = self;
        let Self {
            streams_with_underruns,
            underruns,
            stalled_ms,
            ..
        } = self;
        format!(
            "{traffic:15} {requests:8} {refused:8} {audio_s_per_s:10.2} {p50:8.0} ms {p95:6.0} ms   \
             {streams_with_underruns} ({underruns} gaps, {stalled_ms:.0} ms in all)"
        )
    }
}
