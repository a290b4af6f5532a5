//! A shared library has its own copy of `tracing`'s globals, so its events would be lost. This
//! hands them to the host, which logs them inside the span of the request and stage being polled.

use std::fmt::Write;

use abi_stable::std_types::RStr;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber, field::Field};

struct Forwarder(extern "C" fn(u8, RStr<'_>));

pub fn forward_to(log: extern "C" fn(u8, RStr<'_>)) {
    // It fails for every model but the first, which has set the same function.
    let _ = tracing::subscriber::set_global_default(Forwarder(log));
}

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?} "),
                name => write!(line, "{name}={value:?} "),
            };
        });
        let level = match *event.metadata().level() {
            Level::ERROR => 1,
            Level::WARN => 2,
            Level::INFO => 3,
            Level::DEBUG => 4,
            Level::TRACE => 5,
        };
        self.0(level, line.trim_end().into());
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
