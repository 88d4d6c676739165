//! ROCm out of the wheels of AMD's TheRock.
//!
//! `core` has the compiler and the runtime, and `libraries` the math libraries. `devel` has all the rest in a tar, with
//! a link for each file of the other two. Unpacked into one folder, they are the tree that they were cut from.

use super::toolkit::LIBRARIES;
use crate::{
    backend::{
        Sdk,
        locking::{LockedToolkit, ToolkitRequest},
        toolchain::words,
    },
    platform::Version,
    support::{Error, Result},
    toolchain::{catalogue::Claim, index::PackageIndex, wheels::Placing},
};

/// The first that AMD has wheels of.
pub const FIRST_RELEASE: Version = Version::new(7, 9);

fn amds_index(version: Version) -> PackageIndex {
    let address = if version.major >= 10 {
        "https://stable.repo.amd.com/rocm/whl-next"
    } else {
        "https://repo.amd.com/rocm/whl-multi-arch"
    };
    PackageIndex(Some(address.to_owned()))
}

pub fn lock(request: &ToolkitRequest) -> Result<Option<LockedToolkit>> {
    let (version, compute) = (request.version(), request.compute);
    if request.is_pinned_by_author {
        return Ok(None);
    }
    if request.system != Sdk::SYSTEM || (version < FIRST_RELEASE && request.index.is_none()) {
        return Err(Error::new(format!("AMD has no wheels of ROCm {version} for {}", request.system)).hint(format!(
            "take {FIRST_RELEASE} or later, or pin an archive of it as [sdk.\"{compute}\"] in kernel-builder.toml"
        )));
    }
    let supplier = request.supplier(amds_index(version));
    let core = supplier.find_one(&format!("rocm-sdk-core=={version}.*"))?;
    let sibling = |name: &str| supplier.find_one(&format!("rocm-sdk-{name}=={}", core.name().version));

    let mut component = request.component();
    component.claim = Some(Claim::Rocm(version));
    component.keep = words([".info/*", "amdgcn*", "bin/*", "include/*", "llvm", "share/hip/*"]);
    component.keep.extend(words(["lib/llvm/*", "lib/rocm_sysdeps/*", "lib/libamdhip64.so*"]));
    component.skip = words(["lib/llvm/include/*", "lib/llvm/lib/lib*.a", "lib/llvm/bin/*flang*"]);
    component.stubs = LIBRARIES.map(|name| format!("lib/lib{name}.so*")).into();
    let at = |inside| Placing { inside, ..Placing::default() };
    let devel = Placing { tar: Some("rocm_sdk_devel/_devel.tar*"), ..at("_rocm_sdk_devel") };
    let (libraries, development) = (sibling("libraries")?, sibling("devel")?);
    for (wheel, placing) in
        [(&core, at("_rocm_sdk_core")), (&libraries, at("_rocm_sdk_libraries")), (&development, devel)]
    {
        supplier.add(&mut component, wheel, &[placing])?;
    }
    Ok(Some(LockedToolkit { mount: "rocm", component, archs: Vec::new() }))
}
