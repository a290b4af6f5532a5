//! Decodes untrusted images to RGB bytes.
//!
//! An error from this module continues a sentence that starts with the name of a field.

pub(crate) mod resize;
mod size;

use std::fmt::Display;
use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbaImage};
pub(crate) use size::MAX_PIXELS;
pub use size::Size;

const FORMATS: [ImageFormat; 4] = [
    ImageFormat::Png,
    ImageFormat::Jpeg,
    ImageFormat::WebP,
    ImageFormat::Gif,
];

/// An image of which only the header has been read.
pub struct Picture<'a> {
    /// The size once the image is turned upright, as its EXIF orientation asks.
    pub size: Size,
    orientation: Orientation,
    decoder: Box<dyn ImageDecoder + 'a>,
}

impl<'a> Picture<'a> {
    /// Reads the header of a PNG, JPEG, WebP or GIF file, which is told by its content.
    ///
    /// An animation stands for its first frame.
    pub fn open(file: &'a [u8]) -> Result<Self, String> {
        let format = match image::guess_format(file) {
            Ok(format) if FORMATS.contains(&format) => format,
            _ => return Err("is not a PNG, JPEG, WebP or GIF image".into()),
        };
        // The JPEG decoder would fill what is missing with grey.
        if format == ImageFormat::Jpeg && !jpeg_has_end_marker(file) {
            return Err("is cut short: the JPEG has no end marker".into());
        }
        let reader = ImageReader::with_format(Cursor::new(file), format);
        let mut decoder = run_decoder(|| reader.into_decoder())?;
        let orientation =
            run_decoder(|| decoder.orientation()).unwrap_or(Orientation::NoTransforms);
        let (width, height) = decoder.dimensions();
        let stored = Size::checked(width, height)?;
        // The EXIF orientations from 5 to 8 include a quarter turn.
        let size = if orientation.to_exif() >= 5 {
            stored.transposed()
        } else {
            stored
        };
        Ok(Self {
            size,
            orientation,
            decoder: Box::new(decoder),
        })
    }

    /// Gives the RGB bytes row by row: upright, over a white background, and resized to `size`
    /// exactly as Pillow's bicubic filter does it.
    pub fn decode(self, size: Size) -> Result<Vec<u8>, String> {
        let mut image = run_decoder(|| DynamicImage::from_decoder(self.decoder))?;
        image.apply_orientation(self.orientation);
        let pixels = if image.color().has_alpha() {
            blend_over_white(&image.into_rgba8())
        } else {
            image.into_rgb8().into_raw()
        };
        Ok(resize::like_pillow(&pixels, self.size, size))
    }
}

fn jpeg_has_end_marker(file: &[u8]) -> bool {
    const MARKER_BYTES: usize = 2;
    const FILL_BYTE: u8 = 0xff;
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: &[u8] = b"\xff\xd9";

    // The segments before the first scan are stepped over, since a thumbnail in such a segment has
    // an end marker of its own.
    let mut rest = &file[MARKER_BYTES..];
    while let &[0xff, marker, high, low, ..] = rest {
        let length = match marker {
            START_OF_SCAN => break,
            FILL_BYTE => 1,
            _ => MARKER_BYTES + usize::from(u16::from_be_bytes([high, low])),
        };
        rest = rest.get(length..).unwrap_or_default();
    }
    rest.windows(MARKER_BYTES)
        .any(|bytes| bytes == END_OF_IMAGE)
}

/// Runs a third-party decoder, and turns its error or its panic into a message.
pub(crate) fn run_decoder<T, E: Display>(
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(Ok(decoded)) => Ok(decoded),
        Ok(Err(error)) => Err(format!("cannot be decoded: {error}")),
        Err(_) => Err("cannot be decoded: the file is damaged".into()),
    }
}

/// The RGB bytes of `image` as it looks on a white background.
pub(crate) fn blend_over_white(image: &RgbaImage) -> Vec<u8> {
    let (pixels, _) = image.as_raw().as_chunks();
    pixels
        .iter()
        .flat_map(|&[red, green, blue, alpha]| [red, green, blue].map(|value| blend(value, alpha)))
        .collect()
}

fn blend(value: u8, alpha: u8) -> u8 {
    let foreground = u32::from(value) * u32::from(alpha);
    let background = 255 * u32::from(255 - alpha);
    // Adding 127 rounds the quotient to the nearest.
    ((foreground + background + 127) / 255) as u8
}
