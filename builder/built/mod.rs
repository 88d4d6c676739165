//! The files of `build/<variant>/`.

pub mod assemble;
pub mod audit;
pub mod card;
pub mod discover;
pub mod extras;
pub mod metadata;
pub mod nightly;
pub mod origin;
pub mod output;
pub mod ownership;
pub mod provenance;
pub mod record;
pub mod staleness;
pub mod triton;
pub mod type_names;
pub mod variant;
