//! Times many requests at once. Each reply goes to a simulated player, which counts underruns.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use descant_audio::playback::Player;
use descant_session::{Engine, Event, Model, Request};
use futures_util::future::join_all;
use plugin_api::ErrorKind;
use plugin_api::random::Stream;
use serde::Serialize;

use super::statistics::percentile;

/// A pattern in which requests arrive.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    /// This many requests start together.
    Streams(usize),
    /// Poisson arrivals, at this many requests a second.
    Rate(f64),
}

/// What the clients saw under one pattern of traffic.
#[derive(Serialize)]
pub struct TrafficReport {
    /// The pattern that was run.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// The requests that were sent, including the refused ones.
    pub requests: usize,
    /// The requests that were refused because the model was busy. No figure below counts them.
    pub refused: usize,
    /// The throughput: seconds of audio made in each second, over all streams.
    pub audio_s_per_s: f64,
    /// The time for one frame of all the streams. `None` unless they start together.
    pub ms_per_frame: Option<f64>,
    /// The median time from a request's arrival to its first audio.
    pub first_audio_p50_ms: f64,
    /// The 95th percentile of the time from a request's arrival to its first audio.
    pub first_audio_p95_ms: f64,
    /// The streams whose player ran out of audio at least once.
    pub streams_with_underruns: usize,
    /// The times that a player ran out of audio, over all streams.
    pub underruns: usize,
    /// The total length of the underruns.
    pub stalled_ms: f64,
}

impl Traffic {
    /// Sends copies of `request`, each with its own seed, and waits for all the replies.
    /// `requests_at_rate` is how many are sent for [`Traffic::Rate`].
    pub fn run(
        self,
        engine: &Engine,
        model: &Model,
        request: &Request,
        requests_at_rate: usize,
    ) -> Result<TrafficReport> {
        let arrivals = match self {
            Self::Streams(count) => vec![Duration::ZERO; count],
            Self::Rate(rate) => poisson_arrivals(rate, requests_at_rate),
        };
        let start = Instant::now();
        let players = run_clients(engine, model, request, start, &arrivals)?;
        let elapsed = start.elapsed();

        let audio: Duration = players.iter().map(|player| player.audio).sum();
        let stalled: Duration = players.iter().map(|player| player.stalled).sum();
        let first_audio_ms = players
            .iter()
            .filter_map(|player| player.first_audio)
            .map(milliseconds);
        let frames = request
            .options
            .max_new_tokens
            .filter(|_| matches!(self, Self::Streams(_)));
        Ok(TrafficReport {
            traffic: self,
            requests: arrivals.len(),
            refused: arrivals.len() - players.len(),
            audio_s_per_s: audio.div_duration_f64(elapsed),
            ms_per_frame: frames.map(|frames| milliseconds(elapsed) / frames as f64),
            first_audio_p50_ms: percentile(first_audio_ms.clone(), 50),
            first_audio_p95_ms: percentile(first_audio_ms, 95),
            streams_with_underruns: players.iter().filter(|player| player.underruns > 0).count(),
            underruns: players.iter().map(|player| player.underruns).sum(),
            stalled_ms: milliseconds(stalled),
        })
    }
}

/// The times at which `count` requests arrive. They are seeded, so two runs meet the same bursts.
fn poisson_arrivals(rate: f64, count: usize) -> Vec<Duration> {
    let random = Stream::named("arrivals");
    let mut arrivals = Vec::with_capacity(count);
    let mut time = Duration::ZERO;
    for index in 0..count {
        arrivals.push(time);
        let uniform = f64::from(random.uniform(index));
        let exponential_gap = (1.0 - uniform).recip().ln() / rate;
        time += Duration::from_secs_f64(exponential_gap);
    }
    arrivals
}

/// Gives the players of the requests that were admitted. Requests that arrive together share a
/// thread, as they would in the server.
fn run_clients(
    engine: &Engine,
    model: &Model,
    request: &Request,
    start: Instant,
    arrivals: &[Duration],
) -> Result<Vec<Player>> {
    thread::scope(|scope| {
        let mut clients = Vec::new();
        let mut seeds = 0..;
        for together in arrivals.chunk_by(|a, b| a == b) {
            let due = start + together[0];
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let mut replies = Vec::new();
            for seed in seeds.by_ref().take(together.len()) {
                let mut request = request.clone();
                request.options.seed = Some(seed);
                replies.push(play(engine, model, request, due));
            }
            let client = move || pollster::block_on(join_all(replies));
            clients.push(thread::Builder::new().spawn_scoped(scope, client)?);
        }

        let mut players = Vec::new();
        for client in clients {
            let Ok(results) = client.join() else {
                bail!("a listener panicked");
            };
            for result in results {
                match result {
                    Ok(player) => players.push(player),
                    Err(error) if error.kind == ErrorKind::Busy => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(players)
    })
}

/// Plays one reply. Times count from when the request was due, so a late start is not hidden.
async fn play(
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

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
