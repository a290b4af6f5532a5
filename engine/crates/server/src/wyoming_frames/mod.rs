//! The framing of the Wyoming protocol, with no I/O. A frame is a line of JSON, then `data_length`
//! bytes of JSON that are merged over the line's `data`, then `payload_length` bytes.

// A fuzz target includes this module by its path, so it must use nothing else in the crate.

mod decoder;
mod frame;

pub use decoder::Decoder;
pub use frame::Frame;
