//! Tests of the whole crate. They are one binary, because each binary costs a link.

mod epub;
mod formats;
mod markup;
mod plain;
mod refusals;
mod support;
