//! Working on a kernel on this machine: the variant that suits it, a Python that loads it, and shells.

pub mod built;
pub mod choice;
mod clangd;
pub mod gpu;
pub mod interpreter;
mod once;
pub mod python;
pub mod scaffold;
pub mod shell;
