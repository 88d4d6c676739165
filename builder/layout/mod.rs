//! The files of `build/<variant>/`.

pub mod card;
pub mod discover;
pub mod metadata;
