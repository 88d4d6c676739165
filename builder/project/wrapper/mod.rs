//! The compilers of a project's build: this program under the names `cc`, `c++`, `nvcc` and so on.
//!
//! A wrapper (`client`) that understands its whole command line (`command_line`, `options`) finds the files that the
//! source may include (`includes`), and hands both to the running builder (`server`), which compiles them as it would a
//! kernel's. Everything else goes to the real program once the scheduler admits it, and so does a compile that fails.
//! So the worst case is the speed of a plain build, and never another result.
//!
//! Only the wrapper touches the build's files. The builder gets their contents through the socket, so no link or path
//! that a build makes up can lead it to a file outside the sandbox.

mod client;
pub mod command_line;
mod folders;
mod includes;
pub mod listener;
mod options;
mod protocol;
mod server;
mod socket;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    client::{COMMAND, main},
    folders::Folders,
    server::{Report, Server, Toolset},
};

/// Names the socket of the running builder, outside a sandbox.
pub const SOCKET_VARIABLE: &str = "KERNEL_BUILDER_WRAPPER_SOCKET";
/// The file beside the wrappers' `bin/` that holds their [`Setup`].
pub const SETUP_FILE: &str = "wrappers.json";

/// Why a command line must go to the real compiler.
type Obstacle = String;

/// What a wrapper knows without asking the builder. Paths are as the build sees them.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// By the wrapper's name.
    pub programs: BTreeMap<String, RealProgram>,
    /// The builder's socket, where that is always at one place.
    pub socket: Option<String>,
    /// What GCC and Clang need beyond the build's own arguments, when they link.
    pub link_flags: Vec<String>,
}

/// A compiler that a wrapper stands for.
#[derive(Clone, Serialize, Deserialize)]
pub struct RealProgram {
    pub kind: Kind,
    pub path: String,
    /// The path that it is told it has, by which it finds the rest of its toolkit.
    pub called_as: String,
    /// They come before the build's own.
    pub flags: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// The program and the flags with which an action starts.
    pub in_action: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Gcc,
    /// GCC under the name that makes C++ of every source.
    Gxx,
    Nvcc,
    /// A vendor's compiler for GPUs that is built on Clang.
    Clang,
}
