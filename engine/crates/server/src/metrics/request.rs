//! Follows one request, and counts it when it is dropped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use descant_audio::playback::Player;
use descant_runtime::{AUDIBLE_GAP, AdmissionPermit};
use plugin_api::Finish;

use crate::app::App;
use crate::error::ApiError;

pub struct RequestMetrics {
    /// Empty until it is known to be one of the deployment's.
    pub model: String,
    /// It is not the server's delay.
    pub waited_for_client: Duration,
    app: Arc<App>,
    /// Its audio is played as it comes, and waits for nothing but the server.
    is_played: bool,
    start: Instant,
    player: Player,
    finish: Option<Finish>,
    reason: &'static str,
}

impl RequestMetrics {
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

    fn time(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.waited_for_client)
    }

    pub fn audio(&mut self, length: Duration, permit: &AdmissionPermit) {
        if length.is_zero() {
            return;
        }
        let (before, metrics) = (self.player, &self.app.metrics);
        self.player.receive(self.time(), length);
        if self.is_played && before.first_audio.is_none() {
            metrics
                .first_audio
                .observe(&self.model, self.time().as_secs_f64());
        }
        if self.is_played && self.player.underruns > before.underruns {
            metrics
                .underruns
                .get_or_create(&vec![("model", self.model.clone())])
                .inc();
            if self.player.stalled - before.stalled > AUDIBLE_GAP {
                permit.report_underrun();
            }
        }
    }

    pub fn end(&mut self, outcome: Result<Finish, &ApiError>) {
        self.finish = outcome.ok();
        self.reason = match outcome {
            Ok(finish) => finish.reason.name(),
            Err(error) if error.status.as_u16() == 500 => "error",
            Err(_) => "refused",
        };
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        let (metrics, model) = (&self.app.metrics, &self.model);
        metrics
            .requests
            .get_or_create(&vec![
                ("model", model.clone()),
                ("finish_reason", self.reason.into()),
            ])
            .inc();
        // So that it is listed before it is first needed.
        drop(
            metrics
                .underruns
                .get_or_create(&vec![("model", model.clone())]),
        );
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
            metrics
                .real_time_factor
                .observe(model, self.time().div_duration_f64(self.player.audio));
        }
        if self.is_played {
            metrics
                .underrun
                .observe(model, self.player.stalled.as_secs_f64());
        }
    }
}
