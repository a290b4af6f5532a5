//! Writes the nested boxes of an MP4 file into one buffer. All numbers are big-endian.

/// A buffer of boxes.
#[derive(Default)]
pub struct Boxes {
    pub bytes: Vec<u8>,
}

impl Boxes {
    /// Writes a box, whose contents `fill` writes.
    pub fn add(&mut self, kind: &[u8; 4], fill: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        self.u32(0);
        self.raw(kind);
        fill(self);
        let size = (self.bytes.len() - start) as u32;
        self.bytes[start..][..4].copy_from_slice(&size.to_be_bytes());
    }

    /// Writes a box that starts with a version and 24 bits of flags.
    pub fn add_full(
        &mut self,
        kind: &[u8; 4],
        version: u8,
        flags: u32,
        fill: impl FnOnce(&mut Self),
    ) {
        self.add(kind, |out| {
            out.u32(u32::from(version) << 24 | flags);
            fill(out);
        });
    }

    /// Writes a box that is a count, and then that many rows of 32-bit numbers.
    pub fn add_table<const N: usize>(&mut self, kind: &[u8; 4], rows: &[[u32; N]]) {
        self.add_full(kind, 0, 0, |out| {
            out.u32(rows.len() as u32);
            for &number in rows.as_flattened() {
                out.u32(number);
            }
        });
    }

    /// Writes the box that says what kind of data a track or a list of tags holds.
    pub fn add_handler(&mut self, kind: &[u8; 4], manufacturer: &[u8; 4]) {
        self.add_full(b"hdlr", 0, 0, |out| {
            out.zeros(4);
            out.raw(kind);
            out.raw(manufacturer);
            out.zeros(8);
            out.u8(0); // An empty name.
        });
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn zeros(&mut self, count: usize) {
        self.bytes.resize(self.bytes.len() + count, 0);
    }

    pub fn u8(&mut self, number: u8) {
        self.bytes.push(number);
    }

    pub fn u16(&mut self, number: u16) {
        self.raw(&number.to_be_bytes());
    }

    pub fn u32(&mut self, number: u32) {
        self.raw(&number.to_be_bytes());
    }

    pub fn u64(&mut self, number: u64) {
        self.raw(&number.to_be_bytes());
    }

    /// Writes a time, which has 32 bits in version 0 of a box and 64 bits in version 1.
    pub fn time(&mut self, version: u8, time: u64) {
        if version == 0 {
            self.u32(time as u32);
        } else {
            self.u64(time);
        }
    }
}

/// The oldest version of a box that holds this duration. Some players read 32-bit times as signed.
pub fn version_for(duration: u64) -> u8 {
    u8::from(i32::try_from(duration).is_err())
}
