//! Finds what is installed on this machine: Python, its torch, compilers and toolkits.

pub mod environment;
pub mod folders;
pub mod python;
pub mod search;
pub mod windows;
