//! The files of `build/<variant>/`.

pub mod metadata;
