//! Turns a kernel's `build.toml` and `flake.lock` into variants that the `kernels` loader accepts.
//!
//! Data flows through the modules in the order below, and each imports only from those above it.
//! Everything up to `plan` is pure: it needs no compiler and no network.

pub mod support;

pub mod target;

pub mod manifest;

pub mod trim;

pub mod layout;

pub mod audit;

pub mod upload;

pub mod commands;
