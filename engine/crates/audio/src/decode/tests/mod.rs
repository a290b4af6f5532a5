//! Tests of `decode`, on whole files, on damaged ones, and on files that are read in pieces.

mod damaged;
mod files;
mod formats;
mod recordings;
