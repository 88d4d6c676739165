//! `build.toml` and `kernel-builder.toml`, read into checked types.

mod depends;
mod document;
mod edition;
mod framework;
mod general;
mod model;
mod paths;
mod read;
mod sections;
mod settings;
mod settings_file;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use depends::python_distribution;
pub use model::*;
pub use settings::*;
