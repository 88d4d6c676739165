//! The files of `build/<variant>/`.

pub mod discover;
pub mod metadata;
