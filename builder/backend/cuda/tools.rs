//! NVIDIA's programs that look at finished code. No build needs them, so each is fetched when it is first used.

use std::path::PathBuf;

use crate::{
    platform::{Compute, System},
    support::{Error, Result},
    toolchain::{Check, Toolchains},
};

/// `cuobjdump` or `nvdisasm`. The pinned one comes first, since an older one cannot read newer code.
pub fn reader(toolchains: &Toolchains, compute: Compute, name: &str) -> Result<PathBuf> {
    pinned(toolchains, compute, "cuda-readers", &format!("bin/{name}")).unwrap_or_else(|| installed(name))
}

/// The installed one comes first, since it suits the installed driver.
pub fn sanitizer(toolchains: &Toolchains, compute: Compute) -> Result<PathBuf> {
    installed("compute-sanitizer").or_else(|absent| {
        pinned(toolchains, compute, "cuda-sanitizer", "compute-sanitizer/compute-sanitizer").unwrap_or(Err(absent))
    })
}

fn pinned(toolchains: &Toolchains, compute: Compute, component: &str, path: &str) -> Option<Result<PathBuf>> {
    let component =
        toolchains.catalogue.component(&format!("{component}-{}", compute.toolkit?.major), System::host())?;
    Some(toolchains.get(component, Check::Intact).map(|folder| folder.join(path)))
}

fn installed(name: &str) -> Result<PathBuf> {
    which::which(name).map_err(|_| {
        Error::new(format!(
            "{name} is not installed, and the catalogue has none for this toolkit on {}",
            System::host()
        ))
        .hint("put the `bin` folder of a CUDA toolkit on PATH")
    })
}
