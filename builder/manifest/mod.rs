//! `build.toml` and `kernel-builder.toml`, read into checked types.

mod model;
mod settings;

pub use model::*;
pub use settings::*;
