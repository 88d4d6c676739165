//! Checks that an archive is what its author says, since a variant is named after that, and gives it our layout.

use std::{fs, path::Path};

use crate::{
    catalogue::Claim,
    support::{Error, Result, files},
    target::{Backend, Compute, Version},
};

pub const HIP_VERSION: &str = "include/hip/hip_version.h";

/// What an archive has at its top, so that a folder that wraps it can be told.
pub fn landmark(claim: Claim) -> &'static str {
    match claim {
        Claim::Rocm(_) => HIP_VERSION,
        Claim::OneApi(_) => "bin/icpx",
        Claim::Torch(..) => "version.py",
        Claim::Ocloc => "bin/ocloc",
    }
}

/// `folder` has the landmark.
pub fn settle(claim: Claim, folder: &Path) -> Result<()> {
    let landmark = files::read(&folder.join(landmark(claim)))?;
    let text = String::from_utf8_lossy(&landmark);
    match claim {
        Claim::Rocm(claimed) => {
            agree("ROCm", claimed, &rocm_release(folder).or_else(|| hip_version(&text)).unwrap_or_default())?;
            link_unless_present(folder, "lib/llvm", &["../llvm"])?;
            link_unless_present(folder, "amdgcn", &["lib/llvm/amdgcn", "lib/amdgcn"])?;
            ["lib/llvm/bin/clang++", "lib/libamdhip64.so"].iter().try_for_each(|name| need(folder, name))
        }
        Claim::OneApi(claimed) => {
            let found = text.split("oneAPI DPC++/C++ Compiler ").skip(1).find(|rest| Version::leading(rest).is_some());
            agree("oneAPI", claimed, found.and_then(|rest| rest.split(' ').next()).unwrap_or_default())?;
            need(folder, "lib/libsycl.so")
        }
        Claim::Torch(claimed, compute) => {
            agree("torch", claimed, assigned(&text, "__version__").unwrap_or_default())?;
            torch_is_for(compute, &text, folder)
        }
        Claim::Ocloc => Ok(()),
    }
}

/// The release that the ROCm in `folder` says it is, which may differ from its HIP's version.
pub fn rocm_release(folder: &Path) -> Option<String> {
    Some(fs::read_to_string(folder.join(".info/version")).ok()?.trim().to_owned())
}

/// In full, from the text of `hip_version.h`.
pub fn hip_version(header: &str) -> Option<String> {
    let part = |name| header.split_once(&format!("#define HIP_VERSION_{name}"))?.1.split_whitespace().next();
    Some(["MAJOR", "MINOR", "PATCH"].into_iter().filter_map(part).collect::<Vec<_>>().join("."))
        .filter(|it| !it.is_empty())
}

fn torch_is_for(compute: Compute, facts: &str, folder: &Path) -> Result<()> {
    if let Compute { backend: Backend::Rocm, toolkit: Some(rocm) } = compute {
        let found = assigned(facts, "rocm").or_else(|| assigned(facts, "hip"));
        agree("a torch for ROCm", rocm, found.unwrap_or_default())?;
        return need(folder, "lib/libtorch_hip.so");
    }
    need(folder, "lib/libtorch_xpu.so")
}

/// The string that a line such as `hip: Optional[str] = '7.2.1'` gives.
fn assigned<'a>(python: &'a str, name: &str) -> Option<&'a str> {
    let line = python.lines().find(|line| line.split([':', '=', ' ']).next() == Some(name))?;
    line.split(['\'', '"']).nth(1)
}

fn agree(what: &str, claimed: Version, found: &str) -> Result<()> {
    if Version::leading(found) == Some(claimed) {
        return Ok(());
    }
    let is = if found.trim().is_empty() { "does not say so".to_owned() } else { format!("says {}", found.trim()) };
    Err(Error::new(format!("it is pinned as {what} {claimed}, but {is}"))
        .hint("variants are named after it: correct the version in kernel-builder.toml, or pin another archive"))
}

fn need(folder: &Path, name: &str) -> Result<()> {
    if folder.join(name).exists() {
        return Ok(());
    }
    Err(Error::new(format!("it has no {name}")).hint("pin a whole SDK, and the wheel of torch that was built for it"))
}

/// AMD's installer and its tarballs have the same things in different places. `targets` are seen from the link.
fn link_unless_present(folder: &Path, name: &str, targets: &[&str]) -> Result<()> {
    let link = folder.join(name);
    let target = targets.iter().map(Path::new).find(|target| link.with_file_name(target).is_dir());
    target.filter(|_| link.symlink_metadata().is_err()).map_or(Ok(()), |target| files::symlink(target, &link))
}
