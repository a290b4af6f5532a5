//! Tests of `decode`, on whole files and on damaged ones.

mod damaged;
mod files;
mod formats;
