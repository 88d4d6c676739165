//! Takes built variants to where users get them.

pub mod ci;
pub mod hub;
pub mod wheel;
