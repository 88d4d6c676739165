//! The files of `build/<variant>/`.

pub mod assemble;
pub mod card;
pub mod discover;
pub mod metadata;
pub mod output;
pub mod provenance;
