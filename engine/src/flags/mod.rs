//! The flags that several commands share.

mod deployment;
mod fields;
mod recogniser;

pub use deployment::{Deployment, parse_backends, parse_threads, read_deploy_file};
pub use fields::{FieldFlags, check_field_names, parse_assignment, read_clip};
pub use recogniser::RecogniserFlag;
