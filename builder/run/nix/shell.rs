//! A shell for nvcc in Nix's sandbox, which need not have `/bin/sh` and may not let us make one.
//!
//! nvcc runs programs through the C library's `system`. So it gets a copy of that library that names a shell of ours.

use std::path::Path;

use memchr::memmem;

use crate::support::{Result, files};

/// The folder of that copy, for the start of `LD_LIBRARY_PATH`.
pub const LIBRARIES: &str = "shell-lib";
/// As long as `/bin/sh`, so that nothing in the library moves.
const LINK: &str = "./to-sh";

/// Prepares the build folder `folder`. `libraries` has the C library, and `bash` is the pinned one's folder.
pub fn provide(folder: &Path, libraries: &Path, bash: &Path) -> Result<()> {
    let mut library = files::read(&libraries.join("libc.so.6"))?;
    while let Some(start) = memmem::find(&library, b"/bin/sh\0") {
        library[start..start + LINK.len()].copy_from_slice(LINK.as_bytes());
    }
    files::write(&folder.join(LIBRARIES).join("libc.so.6"), library)?;
    files::remove(&folder.join(LINK))?;
    files::symlink(&bash.join("bin/bash"), &folder.join(LINK))
}
