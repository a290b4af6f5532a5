//! The codes with which a kernel fails one sequence of a batch. Zero means no fault.

use plugin_api::{Error, Result};

pub(crate) struct Fault {
    pub code: i32,
    /// The constant by which kernels know the code.
    pub name: &'static str,
    message: &'static str,
}

pub(crate) const FAULTS: [Fault; 3] = [
    Fault {
        code: ID_OUTSIDE_TABLE,
        name: "ID_OUTSIDE_TABLE",
        message: "an id is outside its table",
    },
    Fault {
        code: 2,
        name: "NOT_FINITE",
        message: "the model gave a logit that is not finite; its weights may be damaged",
    },
    Fault {
        code: 3,
        name: "ALL_FORBIDDEN",
        message: "every id is forbidden",
    },
];

const ID_OUTSIDE_TABLE: i32 = 1;

/// Turns the code that the kernels left for a sequence into that sequence's error.
pub(crate) fn check(code: i32) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    match FAULTS.iter().find(|fault| fault.code == code) {
        Some(fault) if code == ID_OUTSIDE_TABLE => {
            Err(descant_backend::id_outside_table(fault.message))
        }
        Some(fault) => Err(Error::failed(fault.message)),
        None => Err(Error::failed("a kernel failed")),
    }
}
