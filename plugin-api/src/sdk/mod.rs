//! What an author implements, and the glue that puts it behind the ABI.

mod export;
pub(crate) mod host;
mod io;
mod log;
mod model;
mod port;
mod program;
pub(crate) mod task;

pub use export::{exported_header, linked_table};
pub use host::{Host, Tokenizer};
pub use io::{Io, Lane, Received};
pub use model::Model;
pub use port::{Next, Port, PortData};
pub use program::{Network, NetworkInput, Program};
pub use task::Task;

/// Makes a `cdylib` a plugin that serves this [`Model`]. Name the library `descant_<plugin>`.
#[macro_export]
macro_rules! export_plugin {
    ($model:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        static DESCANT_PLUGIN: $crate::abi::LibHeader = $crate::exported_header::<$model>();
    };
}
