//! Images from strangers, as RGB bytes. An error continues a sentence that starts with the name of a field.

pub(crate) mod resize;

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbaImage};

/// Of an image or a frame as it is stored.
pub(crate) const MAX_PIXELS: usize = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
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

    pub(crate) fn turned(self) -> Self {
        Self {
            width: self.height,
            height: self.width,
        }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}×{}", self.width, self.height)
    }
}

/// One of which only the header has been read.
pub struct Picture<'a> {
    /// Upright.
    pub size: Size,
    orientation: Orientation,
    decoder: Box<dyn ImageDecoder + 'a>,
}

impl<'a> Picture<'a> {
    /// Goes by content. An animation stands for its first frame.
    pub fn open(file: &'a [u8]) -> Result<Self, String> {
        let known = [
            ImageFormat::Png,
            ImageFormat::Jpeg,
            ImageFormat::WebP,
            ImageFormat::Gif,
        ];
        let format = image::guess_format(file)
            .ok()
            .filter(|format| known.contains(format));
        let format = format.ok_or("is not a PNG, JPEG, WebP or GIF image")?;
        // The decoder would fill what is missing with grey.
        if format == ImageFormat::Jpeg && !jpeg_is_whole(file) {
            return Err("is cut short: the JPEG has no end marker".into());
        }
        let mut decoder =
            guarded(|| ImageReader::with_format(Cursor::new(file), format).into_decoder())?;
        let orientation = guarded(|| decoder.orientation()).unwrap_or(Orientation::NoTransforms);
        let (width, height) = decoder.dimensions();
        let (stored, is_turned) = (Size::checked(width, height)?, orientation.to_exif() >= 5);
        Ok(Self {
            size: if is_turned { stored.turned() } else { stored },
            orientation,
            decoder: Box::new(decoder),
        })
    }

    /// Upright, over white, and resized exactly as Pillow's bicubic filter does it.
    pub fn decode(self, size: Size) -> Result<Vec<u8>, String> {
        let mut image = guarded(|| DynamicImage::from_decoder(self.decoder))?;
        image.apply_orientation(self.orientation);
        let pixels = if image.color().has_alpha() {
            over_white(&image.into_rgba8())
        } else {
            image.into_rgb8().into_raw()
        };
        Ok(resize::in_bytes(&pixels, self.size, size))
    }
}

/// The segments before the first scan are stepped over, since a thumbnail in one has an end marker of its own.
fn jpeg_is_whole(file: &[u8]) -> bool {
    let mut rest = &file[2..];
    while let &[0xff, marker, high, low, ..] = rest
        && marker != 0xda
    {
        let length = if marker == 0xff {
            1
        } else {
            2 + usize::from(u16::from_be_bytes([high, low]))
        };
        rest = rest.get(length..).unwrap_or_default();
    }
    rest.windows(2).any(|marker| marker == b"\xff\xd9")
}

pub(crate) fn guarded<T, E: std::fmt::Display>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| format!("cannot be decoded: {error}")),
        Err(_) => Err("cannot be decoded: the file is damaged".into()),
    }
}

pub(crate) fn over_white(image: &RgbaImage) -> Vec<u8> {
    let blend = |value: u8, alpha: u8| {
        ((u32::from(value) * u32::from(alpha) + 255 * u32::from(255 - alpha) + 127) / 255) as u8
    };
    image
        .as_raw()
        .as_chunks()
        .0
        .iter()
        .flat_map(|&[red, green, blue, alpha]| [red, green, blue].map(|value| blend(value, alpha)))
        .collect()
}
