//! Runs FFmpeg's programs for the crate's tests.

use std::path::Path;
use std::process::Command;

/// Without ffmpeg a test says that it is skipped, or fails if `DESCANT_REQUIRE_TOOLS` is set.
pub fn has_ffmpeg() -> bool {
    if Command::new("ffmpeg").arg("-version").output().is_ok() {
        return true;
    }
    let is_required = std::env::var_os("DESCANT_REQUIRE_TOOLS").is_some();
    assert!(!is_required, "this test needs ffmpeg");
    eprintln!("skipped: this test needs ffmpeg");
    false
}

/// The lines that ffprobe prints for a file, each with commas between its values.
pub fn probe(file: &Path, options: &[&str]) -> Vec<String> {
    let output = Command::new("ffprobe")
        .args(["-v", "error", "-of", "csv=p=0"])
        .args(options)
        .arg(file)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty());
    lines.map(String::from).collect()
}

/// The samples that ffmpeg decodes from a file, at `rate`.
pub fn decoded(file: &Path, rate: u32) -> Vec<f32> {
    let output = Command::new("ffmpeg")
        .args(["-nostdin", "-v", "error", "-i"])
        .arg(file)
        .args(["-vn", "-ar", &rate.to_string(), "-f", "f32le", "-"])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let (samples, _) = output.stdout.as_chunks();
    samples.iter().copied().map(f32::from_le_bytes).collect()
}
