//! The size of an image, and the limit on that size.

/// The most pixels that an image or a frame may have as it is stored.
pub(crate) const MAX_PIXELS: usize = 1 << 26;

/// The sides of an image or of a video's frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    /// The pixels in one row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

impl Size {
    /// Refuses a size with no pixels or with too many.
    pub(crate) fn checked(width: u32, height: u32) -> Result<Self, String> {
        let size = Self {
            width: width as usize,
            height: height as usize,
        };
        match size.pixels() {
            0 => Err("has no pixels".into()),
            1..=MAX_PIXELS => Ok(size),
            _ => Err(format!(
                "is {size}, more than the limit of {MAX_PIXELS} pixels"
            )),
        }
    }

    pub(crate) fn pixels(self) -> usize {
        self.width * self.height
    }

    pub(crate) fn transposed(self) -> Self {
        Self {
            width: self.height,
            height: self.width,
        }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}×{}", self.width, self.height)
    }
}
