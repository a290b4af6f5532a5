//! The kind and width of each op's output. The graph builder and the host's checks share these
//! rules.

mod checks;
mod infer;
mod value_shape;

pub use infer::{infer, infer_all};
pub use value_shape::Shape;
