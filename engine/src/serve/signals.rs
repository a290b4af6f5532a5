//! Unix signals: SIGHUP reloads the deploy file, and SIGINT or SIGTERM drains the server and exits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use descant_server::Server;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::notify::Notifier;

/// Catches the signals, and holds any that come until [`SignalHandler::spawn`].
pub struct SignalHandler(Signals);

impl SignalHandler {
    /// Starts to catch the signals, which from now on no longer end the process.
    pub fn install() -> io::Result<Self> {
        Signals::new([SIGHUP, SIGINT, SIGTERM]).map(Self)
    }

    /// Starts the thread that acts on the signals.
    pub fn spawn(self, server: Server, notifier: Notifier) -> io::Result<()> {
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || self.run(&server, &notifier))?;
        Ok(())
    }

    fn run(mut self, server: &Server, notifier: &Notifier) {
        while self.0.forever().next() == Some(SIGHUP) {
            notifier.request_reload();
        }

        // A second Ctrl-C ends the process at once: whoever presses it does not want to wait.
        let always = Arc::new(AtomicBool::new(true));
        let _ = signal_hook::flag::register_conditional_default(SIGINT, always);

        tracing::info!("draining");
        if server.drain() {
            tracing::info!("drained");
        } else {
            tracing::warn!("the time to drain is up, and the remaining requests are cut off");
        }
        // This skips the libraries' destructors, which would free what their threads may still use.
        signal_hook::low_level::exit(0);
    }
}
