//! What the engine does with a recogniser for its own work: checking speech, timing its words, and
//! transcribing clips. Only `trained` has a real recogniser, and the others have the toy.

mod checking;
mod command_line;
mod trained;
mod transcripts;
mod word_times;

/// With `stumbles`, the toy stops at this text's comma if its seed is a multiple of 4.
const ONE_COMMA: &str = "The ferry leaves, unless the fog thickens.";
/// With `stumbles`, the toy stops early in this text whatever its seed.
const FOUR_COMMAS: &str = "Apples, oranges, bananas, cherries, and several melons.";
