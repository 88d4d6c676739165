//! Where ROCm's programs, headers and libraries are: pinned, installed, or on Windows.

use std::{fs, path::Path};

use crate::{
    backend::{
        Compiler, Flavour, Toolchain, Toolkit,
        installed::FoundToolkit,
        pinned::Parts,
        sdk::{agree, need, torch_fact},
        toolchain::words,
    },
    platform::{Backend, Compute, System, Version},
    support::{Error, Result, files},
    toolchain::{
        catalogue::Claim,
        installed::{
            environment::Environment,
            python::Torch,
            search::{Search, first, present},
        },
    },
};

const VARIABLES: [&str; 3] = ["ROCM_PATH", "ROCM_HOME", "HIP_PATH"];
const HIP_VERSION: &str = "include/hip/hip_version.h";
/// The libraries of ROCm that torch loads, beside its runtime.
pub const LIBRARIES: [&str; 17] = [
    "hiprtc",
    "hipblas",
    "hipblaslt",
    "hipfft",
    "hiprand",
    "hipsolver",
    "hipsparse",
    "hipsparselt",
    "rocblas",
    "rocfft",
    "rocrand",
    "rocsolver",
    "rocsparse",
    "MIOpen",
    "rccl",
    "roctx64",
    "hsa-runtime64",
];

pub fn pin(parts: &mut Parts) {
    parts.add_system_libraries();
    parts.compiler = Compiler::driver(Flavour::Clang, "rocm/lib/llvm/bin/clang++");
    parts.toolkit = Toolkit {
        includes: words(["rocm/include"]),
        libraries: words(["rocm/lib/libamdhip64.so"]),
        possible_libraries: LIBRARIES.map(|name| format!("rocm/lib/lib{name}.so")).into(),
        ..Toolkit::default()
    };
}

pub fn assume_on_windows(toolchain: &mut Toolchain) {
    toolchain.compiler = Compiler::driver(Flavour::Clang, "rocm/bin/clang++.exe");
    toolchain.toolkit.includes = words(["rocm/include"]);
    toolchain.toolkit.libraries = words(["rocm/lib/amdhip64.lib"]);
}

pub fn settle(claim: Claim, folder: &Path) -> Result<()> {
    match claim {
        Claim::Rocm(claimed) => {
            let hip = hip_version(&files::read_text(&folder.join(HIP_VERSION))?);
            agree("ROCm", claimed, &release(folder).or(hip).unwrap_or_default())?;
            link_unless_present(folder, "lib/llvm", &["../llvm"])?;
            link_unless_present(folder, "amdgcn", &["lib/llvm/amdgcn", "lib/amdgcn"])?;
            need(folder, "lib/llvm/bin/clang++")?;
            need(folder, "lib/libamdhip64.so")
        }
        Claim::Torch(_, Compute { backend: Backend::Rocm, toolkit: Some(claimed) }) => {
            let found = torch_fact(folder, "rocm")?.or(torch_fact(folder, "hip")?);
            agree("a torch for ROCm", claimed, &found.unwrap_or_default())?;
            need(folder, "lib/libtorch_hip.so")
        }
        _ => Ok(()),
    }
}

pub fn find(environment: &mut Environment, system: System, torch: &Torch) -> Result<FoundToolkit> {
    let beside_torch = |name: &str| torch.folder.with_file_name(name);
    let is_named = VARIABLES.iter().any(|name| environment.path(name).is_some());
    if !is_named && beside_torch("_rocm_sdk_core").is_dir() && !beside_torch("_rocm_sdk_devel").is_dir() {
        return Err(Error::new("the wheels of ROCm beside torch lack the headers of its libraries")
            .hint("install `rocm[devel]` of the same version from AMD's index, and run `rocm-sdk init`"));
    }
    let search = Search {
        title: "ROCm or HIP SDK",
        preferred: vec![beside_torch("_rocm_sdk_devel")],
        variables: &VARIABLES,
        telltales: &["hipcc", "hipconfig"],
        usual: "/opt/rocm".into(),
        compilers: &["llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/clang++"],
    };
    let (root, compiler) = search.run(environment)?;
    let text = fs::read_to_string(first(&root, [HIP_VERSION.to_owned()], HIP_VERSION)?).unwrap_or_default();
    let version = version_for(torch, hip_version(&text).unwrap_or_default(), release(&root));
    let runtime = system.link_library("amdhip64");
    let libraries = vec![first(&root, [format!("lib/{runtime}")], &runtime)?];
    // Clang finds the device libraries by this.
    environment.set("ROCM_PATH", &root);
    let includes = vec![root.join("include")];
    let optional_libraries = present(&root.join("lib"), &LIBRARIES, system);
    let (cxx_flavour, rest) = (Some(Flavour::Clang), FoundToolkit::default());
    Ok(FoundToolkit {
        mount: "rocm",
        cxx_flavour,
        root,
        compiler,
        version,
        includes,
        libraries,
        optional_libraries,
        ..rest
    })
}

/// The version of an installed ROCm, in the numbering in which the loader knows this torch.
///
/// `hip` is the version of the installation's HIP, and `release` its own, if it states one.
fn version_for(torch: &Torch, hip: String, release: Option<String>) -> String {
    match &torch.rocm {
        None => hip,
        Some(own) if torch.hip.as_deref().and_then(Version::leading) == Version::leading(&hip) => {
            release.filter(|release| Version::leading(release) == Version::leading(own)).unwrap_or(own.clone())
        }
        Some(_) => release.unwrap_or(hip),
    }
}

/// The release that the ROCm in `folder` says it is, which may differ from its HIP's version.
fn release(folder: &Path) -> Option<String> {
    Some(fs::read_to_string(folder.join(".info/version")).ok()?.trim().to_owned())
}

/// In full, from the text of `hip_version.h`.
fn hip_version(header: &str) -> Option<String> {
    let part = |name| header.split_once(&format!("#define HIP_VERSION_{name}"))?.1.split_whitespace().next();
    Some(["MAJOR", "MINOR", "PATCH"].into_iter().filter_map(part).collect::<Vec<_>>().join("."))
        .filter(|it| !it.is_empty())
}

/// AMD's installer and its tarballs have the same things in different places. `targets` are seen from the link.
fn link_unless_present(folder: &Path, name: &str, targets: &[&str]) -> Result<()> {
    let link = folder.join(name);
    let target = targets.iter().map(Path::new).find(|target| link.with_file_name(target).is_dir());
    target.filter(|_| link.symlink_metadata().is_err()).map_or(Ok(()), |target| files::symlink(target, &link))
}
