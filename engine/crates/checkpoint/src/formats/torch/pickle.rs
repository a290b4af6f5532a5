//! Reads pickle protocols 2 to 5 as data. No Python code is ever run.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::globals::Global;
use super::objects::{Objects, Value};
use super::opcodes as op;

/// A tensor takes about 30 opcodes. Each opcode allocates little, so this bounds memory too.
const MAX_OPCODES: usize = 1 << 22;
const CUT_SHORT: &str = "it is cut short";
const UNBALANCED: &str = "its stack is unbalanced";
const MALFORMED_GLOBAL: &str = "a global's name is malformed";

pub(super) struct Pickle<'a> {
    pub objects: Objects<'a>,
    /// The object that was pickled.
    pub root: Value<'a>,
}

pub(super) fn read(bytes: &[u8]) -> Result<Pickle<'_>> {
    let mut unpickler = Unpickler {
        input: bytes,
        ..Unpickler::default()
    };
    for _ in 0..MAX_OPCODES {
        let opcode = unpickler.read_bytes(1)?[0];
        if opcode == op::STOP {
            let root = unpickler.pop()?;
            let objects = unpickler.objects;
            return Ok(Pickle { objects, root });
        }
        unpickler.execute(opcode)?;
    }
    bail!("it is far longer than that of any model")
}

/// Pickle's stack machine.
#[derive(Default)]
struct Unpickler<'a> {
    /// The bytes that have not been read yet.
    input: &'a [u8],
    stack: Vec<Value<'a>>,
    /// The height of the stack at each open `MARK`.
    marks: Vec<usize>,
    memo: HashMap<u64, Value<'a>>,
    objects: Objects<'a>,
}

impl<'a> Unpickler<'a> {
    fn execute(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            op::PROTO => {
                let protocol = self.read_unsigned(1)?;
                ensure!(
                    (2..=5).contains(&protocol),
                    "only protocols 2 to 5 are supported"
                );
            }
            op::FRAME => {
                let _frame_len = self.read_unsigned(8)?;
            }
            op::MARK => self.marks.push(self.stack.len()),
            op::BINPUT => {
                let key = self.read_unsigned(1)?;
                self.memoize(key)?;
            }
            op::LONG_BINPUT => {
                let key = self.read_unsigned(4)?;
                self.memoize(key)?;
            }
            op::MEMOIZE => self.memoize(self.memo.len() as u64)?,
            op::SETITEM => {
                let items = self.pop_many(2)?;
                self.set_items(&items)?;
            }
            op::SETITEMS => {
                let items = self.pop_to_mark()?;
                self.set_items(&items)?;
            }
            // Lists and sets are ignored, so their items are dropped.
            op::POP | op::APPEND => {
                self.pop()?;
            }
            op::POP_MARK | op::APPENDS | op::ADDITEMS => {
                self.pop_to_mark()?;
            }
            op::BUILD => {
                let _state = self.pop()?;
                ensure!(
                    matches!(self.top()?, Value::Dict(_)),
                    "only a dict may have state"
                );
            }
            _ => {
                let value = self.evaluate(opcode)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    /// Executes an opcode that pushes a value, and returns that value.
    fn evaluate(&mut self, opcode: u8) -> Result<Value<'a>> {
        match opcode {
            op::NONE | op::NEWTRUE | op::NEWFALSE => Ok(Value::Ignored),
            op::EMPTY_LIST | op::EMPTY_SET => Ok(Value::Ignored),
            op::FROZENSET => self.pop_to_mark().map(ignored),
            op::BINFLOAT => self.read_bytes(8).map(ignored),
            op::SHORT_BINBYTES => self.read_length_prefixed(1).map(ignored),
            op::BINBYTES => self.read_length_prefixed(4).map(ignored),
            op::BINBYTES8 | op::BYTEARRAY8 => self.read_length_prefixed(8).map(ignored),

            op::BININT1 => Ok(Value::Int(self.read_unsigned(1)? as i64)),
            op::BININT2 => Ok(Value::Int(self.read_unsigned(2)? as i64)),
            op::BININT => self.read_bytes(4).map(signed_integer),
            op::LONG1 => self.read_length_prefixed(1).map(signed_integer),
            op::LONG4 => self.read_length_prefixed(4).map(signed_integer),

            op::SHORT_BINUNICODE => self.read_length_prefixed(1).map(text),
            op::BINUNICODE => self.read_length_prefixed(4).map(text),
            op::BINUNICODE8 => self.read_length_prefixed(8).map(text),

            op::BINGET => self.read_memoized(1),
            op::LONG_BINGET => self.read_memoized(4),

            op::EMPTY_DICT => Ok(self.objects.new_dict()),
            op::EMPTY_TUPLE => self.pop_tuple(0),
            op::TUPLE1 => self.pop_tuple(1),
            op::TUPLE2 => self.pop_tuple(2),
            op::TUPLE3 => self.pop_tuple(3),
            op::TUPLE => {
                let items = self.pop_to_mark()?;
                Ok(self.objects.new_tuple(items))
            }

            op::GLOBAL => {
                let module = self.read_line()?;
                let name = self.read_line()?;
                Global::named(module, name).map(Value::Global)
            }
            op::STACK_GLOBAL => {
                let [Value::Text(module), Value::Text(name)] = self.pop_many(2)?[..] else {
                    bail!(MALFORMED_GLOBAL)
                };
                Global::named(module, name).map(Value::Global)
            }
            op::BINPERSID => match self.pop()? {
                Value::Tuple(id) => Ok(Value::Storage(id)),
                _ => bail!("a storage is malformed"),
            },
            op::REDUCE => {
                let arguments = self.pop()?;
                let function = self.pop()?;
                self.objects.call(function, arguments)
            }
            _ => bail!("it has the opcode {opcode:#04x}, which no dict of tensors needs"),
        }
    }

    fn read_bytes(&mut self, count: u64) -> Result<&'a [u8]> {
        let count = usize::try_from(count).ok().context(CUT_SHORT)?;
        self.input.split_off(..count).context(CUT_SHORT)
    }

    /// Reads a little-endian number of `width` bytes.
    fn read_unsigned(&mut self, width: u64) -> Result<u64> {
        let bytes = self.read_bytes(width)?;
        let mut padded = [0; 8];
        padded[..bytes.len()].copy_from_slice(bytes);
        Ok(u64::from_le_bytes(padded))
    }

    /// Reads a length of `width` bytes, and then that many bytes.
    fn read_length_prefixed(&mut self, width: u64) -> Result<&'a [u8]> {
        let len = self.read_unsigned(width)?;
        self.read_bytes(len)
    }

    fn read_line(&mut self) -> Result<&'a str> {
        let newline = self.input.iter().position(|&byte| byte == b'\n');
        let len = newline.context(CUT_SHORT)?;
        let line = self.read_bytes(len as u64 + 1)?;
        str::from_utf8(&line[..len]).context(MALFORMED_GLOBAL)
    }

    /// Reads a key of `width` bytes, and looks it up in the memo.
    fn read_memoized(&mut self, width: u64) -> Result<Value<'a>> {
        let key = self.read_unsigned(width)?;
        let value = self.memo.get(&key).copied();
        value.context("it refers to an object that it never made")
    }

    fn memoize(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn top(&self) -> Result<Value<'a>> {
        self.stack.last().copied().context(UNBALANCED)
    }

    fn pop(&mut self) -> Result<Value<'a>> {
        self.stack.pop().context(UNBALANCED)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Value<'a>>> {
        let start = self.stack.len().checked_sub(count).context(UNBALANCED)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Value<'a>>> {
        let start = self.marks.pop().context(UNBALANCED)?;
        ensure!(start <= self.stack.len(), UNBALANCED);
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_tuple(&mut self, len: usize) -> Result<Value<'a>> {
        let items = self.pop_many(len)?;
        Ok(self.objects.new_tuple(items))
    }

    /// Adds alternating keys and values to the dict on top of the stack.
    fn set_items(&mut self, items: &[Value<'a>]) -> Result<()> {
        let Value::Dict(dict) = self.top()? else {
            bail!("a dict is malformed")
        };
        let (pairs, leftover) = items.as_chunks();
        ensure!(leftover.is_empty(), "a dict is malformed");
        self.objects.dicts[dict].extend(pairs.iter().map(|&[key, value]| (key, value)));
        Ok(())
    }
}

fn ignored<'a, T>(_contents: T) -> Value<'a> {
    Value::Ignored
}

/// Decodes a little-endian integer in two's complement. One wider than 64 bits is ignored.
fn signed_integer(bytes: &[u8]) -> Value<'_> {
    if bytes.len() > size_of::<i64>() {
        return Value::Ignored;
    }
    let is_negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    let mut extended = if is_negative { [0xff; 8] } else { [0; 8] };
    extended[..bytes.len()].copy_from_slice(bytes);
    Value::Int(i64::from_le_bytes(extended))
}

/// Decodes a string. One that is not UTF-8 is ignored: Python's strings may hold lone surrogates.
fn text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Ignored, Value::Text)
}
