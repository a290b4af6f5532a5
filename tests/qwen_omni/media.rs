//! Images, sounds and videos, as people save them and as they should not.

use std::io::Cursor;
use std::process::Command;

use image::{DynamicImage, ImageFormat, Rgba, RgbaImage};

use super::*;

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A PNG file of one colour.
pub fn png(width: u32, height: u32, colour: [u8; 4]) -> Vec<u8> {
    encoded(
        RgbaImage::from_pixel(width, height, Rgba(colour)),
        ImageFormat::Png,
    )
}

/// A request that holds one file. The URL always claims WAV, and the server must ignore the claim.
fn showing(kind: &str, file: &[u8]) -> Value {
    asking(json!([{"type": kind, kind: {"url": data_url(file)}}]))
}

#[test]
fn an_image_is_the_same_in_any_format_and_a_jpeg_is_set_upright() {
    let folder = checkpoint();
    let engine = probed_thinker(&folder);
    let patches = |file: &[u8]| engine.record(&showing("image_url", file))["patches"].concat();
    let image = RgbaImage::from_fn(84, 56, |x, y| {
        Rgba([(x / 28 * 100) as u8, (y / 28 * 200) as u8, 50, 255])
    });
    let exact = patches(&encoded(image.clone(), ImageFormat::Png));
    let deep = encoded(
        DynamicImage::from(image.clone()).into_rgb16(),
        ImageFormat::Png,
    );
    for file in [
        encoded(image.clone(), ImageFormat::WebP),
        encoded(image.clone(), ImageFormat::Gif),
        deep,
    ] {
        assert!(patches(&file) == exact);
    }
    assert!(patches(&png(56, 56, [10, 20, 30, 0])) == patches(&png(56, 56, [255; 4])));

    // As a phone stores it: on its side, with the turn in EXIF.
    let sideways = encoded(
        DynamicImage::from(image).rotate270().into_rgb8(),
        ImageFormat::Jpeg,
    );
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let tagged = [&sideways[..2], exif, &sideways[2..]].concat();
    assert!(snr(&exact, &patches(&tagged)) > 25.0);
    assert!(snr(&exact, &patches(&sideways)) < 5.0);
}

#[test]
fn a_sound_of_any_length_is_heard() {
    let folder = checkpoint();
    let engine = probed_thinker(&folder);
    let tokens = |rate: u32, samples: usize| {
        let made = engine.record(&showing("audio_url", &wav(rate, &sound(1, samples))));
        made["prompt_ids"].iter().filter(|id| id[0] == -1.0).count()
    };
    // This checkpoint's features hold ten seconds.
    assert_eq!(tokens(16_000, 1), 0);
    assert_eq!(tokens(16_000, 321), 1);
    assert_eq!(tokens(44_100, 44_100), 25);
    assert_eq!(tokens(8_000, 96_000), 250);
}

#[test]
fn a_video_gives_the_same_frames_from_any_container_and_is_set_upright() {
    if !has_ffmpeg() {
        return;
    }
    let folder = checkpoint();
    let engine = probed_thinker(&folder);
    let made = |name: &str, options: &str| {
        let input = KIT.path("media/sound-96x72.mkv");
        let output = folder.join(name);
        succeeds(
            Command::new("ffmpeg")
                .args(["-v", "error", "-i"])
                .arg(input)
                .args(options.split(' '))
                .arg(&output),
        );
        let more = json!({"mm_processor_kwargs": {"use_audio_in_video": true, "max_pixels": 7000}});
        engine.record(&with(&showing("video_url", &folder.read(name)), more))
    };
    let usual = made("a.mkv", "-c copy");
    for (name, options) in [
        ("a.mov", "-c:v png -c:a pcm_s16le -ac 2"),
        ("a.avi", "-c:v png -c:a pcm_s16le"),
    ] {
        let other = made(name, options);
        assert!(other["patches"] == usual["patches"], "{name}");
        assert!(other["positions"] == usual["positions"], "{name}");
    }
    let silent = made("a.mp4", "-an -r 24 -c:v mpeg4 -q:v 2 -bf 2");
    assert_eq!(silent["patches"].len(), usual["patches"].len());
    assert!(!silent.contains_key("audio_features"));

    // A quarter turn in the track's matrix, as phones write it.
    let mut turned = folder.read("a.mp4");
    let matrix = turned.windows(4).position(|name| name == b"tkhd").unwrap() + 44;
    turned[matrix..matrix + 20]
        .copy_from_slice(&[0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).concat());
    let turned = engine.record(&with(
        &showing("video_url", &turned),
        json!({"max_pixels": 7000}),
    ));
    // A video's width in tokens is the distance from its first token to the start of its second
    // row.
    let width = |made: &Recording| {
        let first = made["prompt_ids"]
            .iter()
            .position(|id| id[0] == -1.0)
            .unwrap();
        made["positions"][first..]
            .iter()
            .position(|place| place[1] > place[0])
            .unwrap()
    };
    assert_eq!(width(&silent), 3);
    assert_eq!(width(&turned), 2);
}

#[test]
fn damaged_or_oversized_media_is_refused_by_its_field() {
    let folder = checkpoint();
    let server = serve(&folder, "options.speech = false");
    let gif = std::fs::read(KIT.path("media/drift-364x280.gif")).unwrap();
    let movie = std::fs::read(KIT.path("media/sound-96x72.mkv")).unwrap();
    let jpeg = encoded(DynamicImage::new_rgb8(300, 300), ImageFormat::Jpeg);
    // The GIF, with a header that claims a square of this side.
    let sized = |side: u16| {
        [
            &gif[..6],
            &side.to_le_bytes(),
            &side.to_le_bytes(),
            &gif[10..],
        ]
        .concat()
    };
    let playlist = format!(
        "ffconcat version 1.0\nfile {}\n",
        folder.write("other.mkv", &movie)
    );
    let mut mistakes = vec![
        (
            "image_url",
            b"<svg/>".to_vec(),
            "not a PNG, JPEG, WebP or GIF",
        ),
        (
            "image_url",
            png(64, 64, [1; 4])[..60].into(),
            "cannot be decoded",
        ),
        ("image_url", jpeg[..jpeg.len() - 300].into(), "cut short"),
        ("image_url", png(402, 2, [1; 4]), "200 times"),
        ("image_url", sized(60_000), "60000×60000"),
        ("video_url", sized(60_000), "60000×60000"),
        (
            "video_url",
            gif[..gif.len() / 2].into(),
            "cannot be decoded",
        ),
        ("video_url", png(64, 64, [1; 4]), "still image"),
        ("audio_url", wav(8_000, &vec![0.0; 8_000 * 301]), "300"),
    ];
    if has_ffmpeg() {
        let damaged = [
            movie[..movie.len() / 2].into(),
            playlist.into_bytes(),
            wav(8_000, &sound(1, 800)),
        ];
        mistakes.extend(damaged.map(|file| ("video_url", file, "cannot be decoded as video")));
    }
    for (kind, file, words) in mistakes {
        assert_mentions(
            &post(&server, &showing(kind, &file)).error(400, Some("messages[0].content[0]")),
            &[words],
        );
    }
    // The third image is beyond the context, and is refused by its header.
    let huge = json!({"type": "image_url", "image_url": data_url(&sized(3_500))});
    let refusal = post(&server, &asking(json!([huge, huge, huge])))
        .error(400, Some("messages[0].content[2]"));
    assert_mentions(&refusal, &["context holds 32768", "max_pixels"]);

    let mut command = engine(&["serve", "--config", &folder.join("deploy.toml")]);
    command.env("PATH", folder.path());
    let without_ffmpeg = Server::ready(command);
    let refusal = post(&without_ffmpeg, &showing("video_url", &movie))
        .error(400, Some("messages[0].content[0]"));
    assert_mentions(&refusal, &["needs ffmpeg"]);
}

#[test]
fn a_processor_that_transformers_5_saved_gives_the_same_reply() {
    let folder = checkpoint();
    let settings: Value = serde_json::from_slice(&folder.read("preprocessor_config.json")).unwrap();
    let (images, audio): (serde_json::Map<_, _>, _) = settings
        .as_object()
        .unwrap()
        .clone()
        .into_iter()
        .partition(|(name, _)| name.starts_with("image_"));
    folder.write(
        "processor_config.json",
        json!({"image_processor": images, "feature_extractor": audio}).to_string(),
    );
    std::fs::remove_file(folder.join("preprocessor_config.json")).unwrap();
    let server = serve(&folder, "options.speech = false");
    let case = case("image-audio-text");
    assert_eq!(
        post(&server, &case.request).json()["choices"][0]["message"]["content"],
        json!(case.text)
    );
}
