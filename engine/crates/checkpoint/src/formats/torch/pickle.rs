//! Reads the opcodes of pickle protocols 2 to 5 as data. They have the names that Python's `pickletools` gives them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::globals::Global;
use super::objects::{Objects, Value};

/// A tensor takes about 30. Each allocates little, so this bounds memory too.
const MAX_OPCODES: usize = 1 << 22;
const STOP: u8 = b'.';
const UNBALANCED: &str = "its stack is unbalanced";

/// The objects, and the one at their root.
pub fn read(bytes: &[u8]) -> Result<(Objects<'_>, Value<'_>)> {
    let mut machine = Machine {
        rest: bytes,
        ..Machine::default()
    };
    for _ in 0..MAX_OPCODES {
        match machine.take(1)?[0] {
            STOP => return machine.pop().map(|root| (machine.objects, root)),
            opcode => machine.step(opcode)?,
        }
    }
    bail!("it is far longer than that of any model")
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<u64, Value<'a>>,
    objects: Objects<'a>,
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 /* PROTO */ => ensure!((2..=5).contains(&self.unsigned(1)?), "only protocols 2 to 5 are supported"),
            0x95 /* FRAME */ => _ = self.take(8)?,
            b'(' /* MARK */ => self.marks.push(self.stack.len()),
            b'q' /* BINPUT */ => self.unsigned(1).and_then(|key| self.remember(key))?,
            b'r' /* LONG_BINPUT */ => self.unsigned(4).and_then(|key| self.remember(key))?,
            0x94 /* MEMOIZE */ => self.remember(self.memo.len() as u64)?,
            b's' /* SETITEM */ => self.pop_last(2).and_then(|items| self.set_items(&items))?,
            b'u' /* SETITEMS */ => self.pop_marked().and_then(|items| self.set_items(&items))?,
            b'a' /* APPEND */ | b'0' /* POP */ => _ = self.pop()?,
            b'e' /* APPENDS */ | 0x90 /* ADDITEMS */ | b'1' /* POP_MARK */ => _ = self.pop_marked()?,
            b'b' /* BUILD */ => {
                let _state = self.pop()?;
                ensure!(matches!(self.top()?, Value::Dict(_)), "only a dict may have state");
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    /// The result of an opcode that pushes one.
    fn value(&mut self, opcode: u8) -> Result<Value<'a>> {
        match opcode {
            b'N' /* NONE */ | 0x88 /* NEWTRUE */ | 0x89 /* NEWFALSE */ => Ok(Value::Ignored),
            b']' /* EMPTY_LIST */ | 0x8f /* EMPTY_SET */ => Ok(Value::Ignored),
            0x91 /* FROZENSET */ => self.pop_marked().map(|_| Value::Ignored),
            b'G' /* BINFLOAT */ => self.take(8).map(|_| Value::Ignored),
            b'C' /* SHORT_BINBYTES */ => self.counted(1).map(|_| Value::Ignored),
            b'B' /* BINBYTES */ => self.counted(4).map(|_| Value::Ignored),
            0x8e /* BINBYTES8 */ | 0x96 /* BYTEARRAY8 */ => self.counted(8).map(|_| Value::Ignored),
            b'K' /* BININT1 */ => Ok(Value::Int(self.unsigned(1)? as i64)),
            b'M' /* BININT2 */ => Ok(Value::Int(self.unsigned(2)? as i64)),
            b'J' /* BININT */ => self.take(4).map(signed),
            0x8a /* LONG1 */ => self.counted(1).map(signed),
            0x8b /* LONG4 */ => self.counted(4).map(signed),
            0x8c /* SHORT_BINUNICODE */ => self.counted(1).map(text),
            b'X' /* BINUNICODE */ => self.counted(4).map(text),
            0x8d /* BINUNICODE8 */ => self.counted(8).map(text),
            b'h' /* BINGET */ => self.recall(1),
            b'j' /* LONG_BINGET */ => self.recall(4),
            b'}' /* EMPTY_DICT */ => Ok(self.objects.dict()),
            b')' /* EMPTY_TUPLE */ => Ok(self.objects.tuple(Vec::new())),
            b't' /* TUPLE */ => self.pop_marked().map(|items| self.objects.tuple(items)),
            0x85..=0x87 /* TUPLE1 to TUPLE3 */ => self.pop_last(opcode - 0x84).map(|items| self.objects.tuple(items)),
            b'c' /* GLOBAL */ => Global::named(self.line()?, self.line()?).map(Value::Global),
            0x93 /* STACK_GLOBAL */ => match self.pop_last(2)?[..] {
                [Value::Text(module), Value::Text(name)] => Global::named(module, name).map(Value::Global),
                _ => bail!("a global's name is malformed"),
            },
            b'Q' /* BINPERSID */ => match self.pop()? {
                Value::Tuple(id) => Ok(Value::Storage(id)),
                _ => bail!("a storage is malformed"),
            },
            b'R' /* REDUCE */ => self.pop_last(2).and_then(|call| self.objects.call(call[0], call[1])),
            _ => bail!("it has the opcode {opcode:#04x}, which no dict of tensors needs"),
        }
    }

    fn take(&mut self, count: u64) -> Result<&'a [u8]> {
        usize::try_from(count)
            .ok()
            .and_then(|count| self.rest.split_off(..count))
            .context("it is cut short")
    }

    fn unsigned(&mut self, width: u64) -> Result<u64> {
        Ok(self
            .take(width)?
            .iter()
            .rfold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    /// The bytes that follow their own length.
    fn counted(&mut self, width: u64) -> Result<&'a [u8]> {
        self.unsigned(width).and_then(|count| self.take(count))
    }

    fn line(&mut self) -> Result<&'a str> {
        let end = self
            .rest
            .iter()
            .position(|&byte| byte == b'\n')
            .context("it is cut short")?;
        str::from_utf8(&self.take(end as u64 + 1)?[..end]).context("a global's name is malformed")
    }

    fn top(&self) -> Result<Value<'a>> {
        self.stack.last().copied().context(UNBALANCED)
    }

    fn pop(&mut self) -> Result<Value<'a>> {
        self.stack.pop().context(UNBALANCED)
    }

    fn pop_last(&mut self, count: u8) -> Result<Vec<Value<'a>>> {
        let start = self
            .stack
            .len()
            .checked_sub(count.into())
            .context(UNBALANCED)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Value<'a>>> {
        let start = self
            .marks
            .pop()
            .filter(|&mark| mark <= self.stack.len())
            .context(UNBALANCED)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn remember(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, width: u64) -> Result<Value<'a>> {
        let key = self.unsigned(width)?;
        self.memo
            .get(&key)
            .copied()
            .context("it refers to an object that it never made")
    }

    fn set_items(&mut self, items: &[Value<'a>]) -> Result<()> {
        let (Value::Dict(dict), (pairs, [])) = (self.top()?, items.as_chunks()) else {
            bail!("a dict is malformed")
        };
        self.objects.dicts[dict].extend(pairs.iter().map(|&[key, value]| (key, value)));
        Ok(())
    }
}

fn signed(bytes: &[u8]) -> Value<'_> {
    let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
    match bytes.len() {
        0..=8 => Value::Int(
            bytes
                .iter()
                .rfold(sign, |high, &byte| high << 8 | i64::from(byte)),
        ),
        _ => Value::Ignored,
    }
}

/// Python's strings may hold lone surrogates.
fn text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Ignored, Value::Text)
}
