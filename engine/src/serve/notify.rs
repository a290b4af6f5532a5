//! Wakes the main thread of `engine serve` after a device fault or a SIGHUP.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvError, SyncSender, sync_channel};

/// The sending side. It never blocks, and notifications that come together count as one.
#[derive(Clone)]
pub struct Notifier {
    sender: SyncSender<()>,
    reload_requested: Arc<AtomicBool>,
}

/// The receiving side, which the main thread holds.
pub struct Notifications {
    receiver: Receiver<()>,
    reload_requested: Arc<AtomicBool>,
}

/// Makes a connected pair.
pub fn channel() -> (Notifier, Notifications) {
    let (sender, receiver) = sync_channel(1);
    let reload_requested = Arc::new(AtomicBool::new(false));
    let notifier = Notifier {
        sender,
        reload_requested: reload_requested.clone(),
    };
    let notifications = Notifications {
        receiver,
        reload_requested,
    };
    (notifier, notifications)
}

impl Notifier {
    /// Wakes the main thread, which then looks for lost devices.
    pub fn notify(&self) {
        // If the channel is full, the main thread is about to wake anyway.
        let _ = self.sender.try_send(());
    }

    /// Wakes the main thread, and asks it to read the deploy file again.
    #[cfg_attr(not(unix), allow(dead_code))]
    pub fn request_reload(&self) {
        self.reload_requested.store(true, Ordering::Relaxed);
        self.notify();
    }
}

impl Notifications {
    /// Blocks until the next notification.
    pub fn wait(&self) -> Result<(), RecvError> {
        self.receiver.recv()
    }

    /// Whether a reload has been requested since the last call.
    pub fn take_reload_request(&self) -> bool {
        self.reload_requested.swap(false, Ordering::Relaxed)
    }
}
