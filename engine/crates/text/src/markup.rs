//! Finds `[pause 1.5s]` in text that arrives in pieces.

use std::time::Duration;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// In bytes. It bounds what is held back.
const LONGEST_TAG: usize = 80;

#[derive(Debug, PartialEq, Clone)]
pub enum Piece {
    Text(String),
    Pause(Duration),
}

#[derive(Default)]
pub struct Markup {
    /// What may still become a tag.
    held: String,
    ready: Vec<Piece>,
}

impl Markup {
    /// An error reads on from the name of the field. Only the refused tag is dropped: the next call gives the text
    /// around it.
    pub fn push(&mut self, text: &str) -> Result<Vec<Piece>, String> {
        let mut refusal = None;
        for c in text.chars() {
            if c == '[' {
                self.release();
            }
            self.held.push(c);
            match read(&self.held) {
                Ok((pause, _)) if pause <= LONGEST_PAUSE => {
                    self.ready.push(Piece::Pause(pause));
                    self.held.clear();
                }
                Ok((_, written)) => {
                    let longest = LONGEST_PAUSE.as_secs();
                    refusal.get_or_insert(format!(
                        "has a pause of {written}, and the longest is {longest} s"
                    ));
                    self.held.clear();
                }
                Err(NoTag::Yet) => {}
                Err(NoTag::Ever) => self.release(),
            }
        }
        refusal.map_or_else(|| Ok(std::mem::take(&mut self.ready)), Err)
    }

    pub fn finish(&mut self) -> Vec<Piece> {
        self.release();
        std::mem::take(&mut self.ready)
    }

    fn release(&mut self) {
        match self.ready.last_mut() {
            _ if self.held.is_empty() => {}
            Some(Piece::Text(text)) => *text += &self.held,
            _ => self.ready.push(Piece::Text(self.held.clone())),
        }
        self.held.clear();
    }
}

enum NoTag {
    Yet,
    Ever,
}

/// The pause that a whole tag asks for, and that length in words.
fn read(tag: &str) -> Result<(Duration, String), NoTag> {
    if tag.len() > LONGEST_TAG {
        return Err(NoTag::Ever);
    }
    let amount = after(after(tag, "[")?, "pause")?;
    let (whole, rest) = split_digits(amount);
    let (fraction, rest) = rest
        .strip_prefix(['.', ','])
        .map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return Err(if rest.is_empty() {
            NoTag::Yet
        } else {
            NoTag::Ever
        });
    }
    let (number, rest) = (&amount[..amount.len() - rest.len()], rest.trim_start());
    let (unit, places) = if rest.starts_with(['m', 'M']) {
        ("ms", 6)
    } else {
        ("s", 9)
    };
    after(after(rest, unit)?, "]")?;
    // Whole numbers, so that 0.1 s is exactly that. The parse fails only on overflow.
    let nanoseconds = format!("{whole}{fraction:0<places$.places$}")
        .parse()
        .unwrap_or(u64::MAX);
    Ok((
        Duration::from_nanos(nanoseconds),
        format!("{number} {unit}"),
    ))
}

/// What follows `word`, in any case, and the spaces after it.
fn after<'a>(text: &'a str, word: &str) -> Result<&'a str, NoTag> {
    if !text
        .bytes()
        .zip(word.bytes())
        .all(|(a, b)| a.eq_ignore_ascii_case(&b))
    {
        return Err(NoTag::Ever);
    }
    text.get(word.len()..)
        .map(str::trim_start)
        .ok_or(NoTag::Yet)
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
