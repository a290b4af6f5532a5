//! The value of `--chapters`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Result, ensure};

const HOW_TO_WRITE: &str = "write numbers from 1 and ranges, such as 2,5-7,10-";
/// The end of a range that runs to the last chapter.
const OPEN_END: usize = usize::MAX;

/// The numbers of some chapters, counted from 1.
#[derive(Clone)]
pub struct PickedChapters(Vec<RangeInclusive<usize>>);

impl FromStr for PickedChapters {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let ranges: Option<_> = list.split(',').map(parse_range).collect();
        ranges.map(Self).ok_or(HOW_TO_WRITE)
    }
}

fn parse_range(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let first = first.trim().parse().ok()?;
    let last = match last.trim() {
        "" => OPEN_END,
        digits => digits.parse().ok()?,
    };
    (1 <= first && first <= last).then_some(first..=last)
}

impl PickedChapters {
    pub fn contains(&self, number: usize) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }

    /// Fails if a number is past the last of `count` chapters.
    pub fn check(&self, count: usize) -> Result<()> {
        for range in &self.0 {
            let highest = match *range.end() {
                OPEN_END => *range.start(),
                last => last,
            };
            ensure!(
                highest <= count,
                "--chapters: there is no chapter {highest}, and the last is {count}; \
                 --dry-run lists them"
            );
        }
        Ok(())
    }
}
