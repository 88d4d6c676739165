//! Turns a kernel's `build.toml` and `flake.lock` into variants that the `kernels` loader accepts.
//!
//! Data flows through the modules in the order below, and each imports only from those above it.
//! Everything up to `cmake` is pure: it needs no compiler and no network.

pub mod support;

pub mod target;

pub mod manifest;

pub mod catalogue;

pub mod pin;

pub mod variants;

pub mod plan;

pub mod cmake;

pub mod cache;

pub mod toolchain;

pub mod trim;

pub mod engine;

pub mod layout;

pub mod audit;

pub mod pipeline;

pub mod pyproject;

pub mod develop;

pub mod upload;

pub mod wheel;

pub mod ci;

pub mod commands;
