//! What `engine say` does to the files that it replaces, and what it resumes from.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::checkpoints::change_weights;
use crate::http::WAV_HEADER;
use crate::plugins::{toy_audio, toy_deployment};
use crate::support::*;

/// Runs `say` under a limit on a file's size, which fails a write half way, as a full disk does.
fn with_file_limit(kibibytes: usize, say: &Command) -> Command {
    let script = format!(
        "trap '' XFSZ; ulimit -f {}; exec \"$0\" \"$@\"",
        2 * kibibytes
    );
    let mut limited = command("/bin/sh", &["-c", &script]);
    limited.arg(say.get_program()).args(say.get_args());
    limited
}

#[test]
fn a_link_stays_a_link_and_a_private_file_stays_private() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    let target = folder.write("store/take.wav", "old");
    fs::set_permissions(&target, Permissions::from_mode(0o600)).unwrap();
    symlink("store/take.wav", folder.join("link.wav")).unwrap();
    for (output, text) in [("link.wav", "One"), ("store/take.wav", "Two")] {
        // A reader of the old file keeps all of it, since the new one is not written into it.
        let old = folder.read("store/take.wav");
        let reader = File::open(&target).unwrap();
        succeeds(&mut engine(&[
            "say",
            text,
            "--config",
            &config,
            "-o",
            &folder.join(output),
        ]));
        assert_eq!(
            floats(&folder.read("store/take.wav")[WAV_HEADER..]),
            toy_audio(text)
        );
        assert_eq!(reader.metadata().unwrap().len(), old.len() as u64);
        assert_eq!(
            fs::metadata(&target).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    assert!(
        fs::symlink_metadata(folder.join("link.wav"))
            .unwrap()
            .is_symlink()
    );
    assert_eq!(fs::read_dir(folder.join("store")).unwrap().count(), 1);
}

#[test]
fn audio_that_cannot_be_written_changes_neither_the_old_audio_nor_its_subtitles() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    let subtitles = folder.write("take.srt", "old subtitles");
    let say = |output: &str| {
        engine(&[
            "say",
            "One. [pause 9s]",
            "--config",
            &config,
            "--subtitles",
            &subtitles,
            "-o",
            output,
        ])
    };
    assert_mentions(&fails(&mut say("/dev/full")), &["cannot write /dev/full"]);
    assert_eq!(folder.read("take.srt"), b"old subtitles");

    let audio = folder.write("take.wav", "old audio");
    let error = fails(&mut with_file_limit(100, &say(&audio)));
    assert_mentions(&error, &["cannot write"]);
    assert_eq!(folder.read("take.wav"), &b"old audio"[..]);
    assert_eq!(folder.read("take.srt"), b"old subtitles");
}

#[cfg(target_os = "linux")]
#[test]
fn the_audio_is_written_to_the_disk_once() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, "");
    let gate = format!("gate={}", folder.join("gate"));
    let output = folder.join("out/take.wav");
    folder.write("out/other", "");
    let mut say = engine(&[
        "say",
        "[pause 9s] Wait|",
        "--config",
        &config,
        "--set",
        &gate,
        "-o",
        &output,
    ])
    .spawn()
    .unwrap();
    let draft = || {
        let open_files = fs::read_dir(format!("/proc/{}/fd", say.id()))
            .ok()?
            .flatten();
        open_files
            .filter_map(|file| fs::metadata(file.path()).ok())
            .find(|about| about.len() == WAV_HEADER as u64 + 9 * 16_000)
    };
    eventually("the pause is written", || draft().is_some());
    let inode = std::os::unix::fs::MetadataExt::ino;
    let drafted = inode(&draft().unwrap());
    folder.write("gate", "");
    assert!(say.wait().unwrap().success());
    assert_eq!(
        inode(&fs::metadata(output).unwrap()),
        drafted,
        "the output is a copy of the draft"
    );
}

#[test]
fn segments_from_another_checkpoint_at_the_same_path_are_not_reused() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    // The weights are written back as F32 first, so that the next version has the same size.
    checkpoint.edit_tensors(TALKER, |_| ());
    let say = |output: &str| {
        let mut command = engine(&[
            "say",
            "One. [pause 20s] Two.",
            "--model",
            checkpoint.path(),
            "--seed",
            "1",
        ]);
        command.args(["--set", "max_new_tokens=3", "-o", &checkpoint.join(output)]);
        command
    };
    let error = fails(&mut with_file_limit(500, &say("book.wav")));
    assert_mentions(&error, &["run it again"]);

    let date = fs::metadata(checkpoint.join(TALKER))
        .unwrap()
        .modified()
        .unwrap();
    change_weights(&checkpoint);
    File::open(checkpoint.join(TALKER))
        .unwrap()
        .set_modified(date)
        .unwrap();
    succeeds(&mut say("book.wav"));
    succeeds(&mut say("fresh.wav"));
    assert!(checkpoint.read("book.wav") == checkpoint.read("fresh.wav"));
}
