//! Follows one request, and counts it when it is dropped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use descant_audio::playback::Player;
use descant_runtime::{AUDIBLE_GAP, AdmissionPermit};
use plugin_api::Finish;

use crate::app::App;
use crate::error::ApiError;

/// The measurements of one request, which counts as cancelled unless its end is recorded.
pub struct RequestMetrics {
    /// The model's name, which is empty until it is known to be one of the deployment's.
    pub model: String,
    /// The time spent waiting for the client to read, which is not the server's delay.
    pub waited_for_client: Duration,
    app: Arc<App>,
    /// Whether the audio is played as it comes, and waits for nothing but the server.
    is_played: bool,
    start: Instant,
    player: Player,
    finish: Option<Finish>,
    reason: &'static str,
}

impl RequestMetrics {
    /// Starts the request's clock.
    pub fn new(app: &Arc<App>, is_played: bool) -> Self {
        Self {
            model: String::new(),
            waited_for_client: Duration::ZERO,
            app: app.clone(),
            is_played,
            start: Instant::now(),
            player: Player::default(),
            finish: None,
            reason: "cancelled",
        }
    }

    fn server_time(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.waited_for_client)
    }

    /// Records a chunk of audio, and reports an audible underrun to admission control.
    pub fn record_audio(&mut self, length: Duration, permit: &AdmissionPermit) {
        if length.is_zero() {
            return;
        }
        let metrics = &self.app.metrics;
        let before = self.player;
        self.player.receive(self.server_time(), length);
        if self.is_played && before.first_audio.is_none() {
            metrics
                .first_audio
                .observe(&self.model, self.server_time().as_secs_f64());
        }
        if self.is_played && self.player.underruns > before.underruns {
            metrics.count_underruns(&self.model, 1);
            if self.player.stalled - before.stalled > AUDIBLE_GAP {
                permit.report_underrun();
            }
        }
    }

    /// Records how the request ended.
    pub fn record_end(&mut self, outcome: Result<Finish, &ApiError>) {
        self.finish = outcome.ok();
        self.reason = match outcome {
            Ok(finish) => finish.reason.name(),
            Err(error) if error.status == StatusCode::INTERNAL_SERVER_ERROR => "error",
            Err(_) => "refused",
        };
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        let metrics = &self.app.metrics;
        let model = &self.model;
        metrics.count_request(model, self.reason);
        // The underrun counter is listed before the first underrun.
        metrics.count_underruns(model, 0);
        if self.reason == "error" {
            (self.app.on_fault)();
        }
        if self.finish.is_none() {
            return;
        }
        metrics
            .latency
            .observe(model, self.start.elapsed().as_secs_f64());
        if !self.player.audio.is_zero() {
            metrics
                .audio
                .observe(model, self.player.audio.as_secs_f64());
            metrics.real_time_factor.observe(
                model,
                self.server_time().div_duration_f64(self.player.audio),
            );
        }
        if self.is_played {
            metrics
                .underrun
                .observe(model, self.player.stalled.as_secs_f64());
        }
    }
}
