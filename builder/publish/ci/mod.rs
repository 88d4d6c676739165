//! Continuous integration: the jobs of a kernel, a GitHub workflow that runs them, and a build's summary there.

mod changes;

pub mod groups;
pub mod matrix;
pub mod workflow;
