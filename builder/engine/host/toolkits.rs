//! Finds an installed CUDA, ROCm or oneAPI.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{environment::Environment, python::Torch};
use crate::{
    support::{Error, Result, files},
    target::{Capability, Features, System, Version},
    toolchain::claim,
    variants::{INTEL_RUNTIME, ONEAPI_LIBRARIES, ROCM_LIBRARIES},
};

/// The libraries of CUDA that a kernel may call, beside its runtime.
const CUDA_LIBRARIES: [&str; 9] =
    ["cuda", "nvrtc", "nvJitLink", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse"];

#[derive(Debug, Default)]
pub struct Found {
    /// Its name in command lines.
    pub name: &'static str,
    pub root: PathBuf,
    pub compiler: PathBuf,
    /// In full, such as `13.0.88`.
    pub version: String,
    pub includes: Vec<PathBuf>,
    pub libraries: Vec<PathBuf>,
    /// Linked only if the kernel calls them.
    pub optional_libraries: Vec<PathBuf>,
    pub archs: Vec<Capability>,
}

struct Search<'a> {
    title: &'a str,
    /// A variable that is set must be right: no other place is tried then.
    variables: &'a [&'a str],
    /// Programs on `PATH` that are in the toolkit's `bin`.
    telltales: &'a [&'a str],
    usual: PathBuf,
    /// Where its compiler may be.
    compilers: &'a [&'a str],
}

impl Search<'_> {
    /// The toolkit's folder and its compiler.
    fn run(&self, environment: &Environment) -> Result<(PathBuf, PathBuf)> {
        let with_compiler = |root: PathBuf| {
            let compiler = self.compilers.iter().find_map(|name| environment.which(root.join(name)))?;
            Some((files::absolute(&root).ok()?, compiler))
        };
        if let Some((name, root)) = self.variables.iter().find_map(|name| Some((name, environment.path(name)?))) {
            return with_compiler(root.clone()).ok_or_else(|| {
                Error::new(format!("{name} is {}, which has no {}", root.display(), self.compilers[0]))
                    .hint(format!("set it to the folder of {}, or unset it", self.title))
            });
        }
        let followed =
            |program: PathBuf| if program.is_symlink() { program.canonicalize().ok() } else { Some(program) };
        let on_path = self.telltales.iter().filter_map(|name| followed(environment.which(name)?));
        let roots = on_path.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
        roots.chain([self.usual.clone()]).find_map(with_compiler).ok_or_else(|| {
            Error::new(format!("found no {}", self.title))
                .hint(format!("put {} on PATH, or set {}", self.telltales[0], self.variables[0]))
        })
    }
}

/// The first of the `places` below `root` that exists.
fn first(root: &Path, places: impl IntoIterator<Item = String>, what: &str) -> Result<PathBuf> {
    let found = places.into_iter().map(|place| root.join(place)).find(|path| path.exists());
    found.ok_or_else(|| Error::new(format!("{} has no {what}", root.display())).hint("install the whole toolkit"))
}

/// Those of the libraries `names` that `folder` has.
fn present(folder: &Path, names: &[&str], system: System) -> Vec<PathBuf> {
    names.iter().map(|name| folder.join(system.link_library(name))).filter(|path| path.is_file()).collect()
}

/// The word after `marker` in what `--version` prints.
fn version_after(marker: &str, program: &Path, environment: &Environment) -> Result<String> {
    let text = environment.ask(program, &["--version"])?;
    let word = text.split_once(marker).and_then(|(_, rest)| rest.split_whitespace().next());
    word.map(str::to_owned)
        .ok_or_else(|| Error::new(format!("cannot tell the version of {}", program.display())).note(&text))
}

pub fn cuda(environment: &mut Environment, system: System, torch: &Torch) -> Result<Found> {
    let search = Search {
        title: "CUDA toolkit",
        variables: &["CUDA_HOME", "CUDA_PATH"],
        telltales: &["nvcc"],
        usual: "/usr/local/cuda".into(),
        compilers: &["bin/nvcc"],
    };
    let (root, compiler) = search.run(environment)?;
    let version = version_after(", V", &compiler, environment)?;
    let toolkit = Version::leading(&version).unwrap_or(Version::new(0, 0));
    let target = if system == System::Aarch64Linux { "targets/sbsa-linux" } else { "targets/x86_64-linux" };

    let headers = [format!("{target}/include/cuda_runtime.h"), "include/cuda_runtime.h".to_owned()];
    let mut include = first(&root, headers, "cuda_runtime.h")?;
    include.pop();
    let mut includes = vec![include.clone()];
    includes.extend(Some(include.join("cccl")).filter(|folder| folder.is_dir()));
    if !include.join("cusparse.h").is_file() {
        // Torch's headers need those of the math libraries, which its wheel brings along.
        let packages = files::entries(&torch.folder.with_file_name("nvidia"))?;
        includes.extend(packages.iter().map(|package| package.join("include")).filter(|folder| folder.is_dir()));
    }

    let (folders, names) = match system {
        System::X86_64Windows => (vec!["lib/x64".to_owned(), "lib".to_owned()], vec!["cudart.lib".to_owned()]),
        System::Aarch64Windows => (vec!["lib/arm64".to_owned()], vec!["cudart.lib".to_owned()]),
        _ => (
            vec![format!("{target}/lib"), "lib64".to_owned(), "lib".to_owned(), format!("lib/{system}-gnu")],
            vec!["libcudart.so".to_owned(), format!("libcudart.so.{}", toolkit.major)],
        ),
    };
    let places = folders.iter().flat_map(|folder| names.iter().map(move |name| format!("{folder}/{name}")));
    let runtime = first(&root, places, &names[0])?;
    // CMake tries nvcc by linking a program, and nvcc from a wheel does not know where its libraries are.
    environment.append("LIBRARY_PATH", runtime.parent().unwrap_or(&root));
    let archs = capabilities(&environment.ask(&compiler, &["--list-gpu-code"])?, toolkit);
    // The driver's library is not the toolkit's, which has a stub of it.
    let folder = runtime.parent().unwrap_or(&root);
    let mut optional_libraries = present(folder, &CUDA_LIBRARIES, system);
    optional_libraries.extend(present(&folder.join("stubs"), &["cuda"], system));
    Ok(Found { name: "cuda", root, compiler, version, includes, libraries: vec![runtime], optional_libraries, archs })
}

/// nvcc lists only the plain architectures.
fn capabilities(listed: &str, toolkit: Version) -> Vec<Capability> {
    let numbers = listed.split_whitespace().filter_map(|word| word.strip_prefix("sm_")?.parse::<u32>().ok());
    let mut all = Vec::new();
    for version in numbers.map(|number| Version::new(number / 10, number % 10)) {
        let features = [
            (Features::Baseline, true),
            (Features::Architecture, version.major >= 9 && toolkit.major >= 12),
            (Features::Family, version.major >= 10 && toolkit >= Version::new(12, 9)),
        ];
        let offered = features.into_iter().filter(|(_, is_offered)| *is_offered);
        all.extend(offered.map(|(features, _)| Capability { version, features, ptx: false }));
    }
    all.sort();
    all
}

pub fn rocm(environment: &mut Environment, system: System, torch: &Torch) -> Result<Found> {
    let search = Search {
        title: "ROCm or HIP SDK",
        variables: &["ROCM_PATH", "ROCM_HOME", "HIP_PATH"],
        telltales: &["hipcc", "hipconfig"],
        usual: "/opt/rocm".into(),
        compilers: &["llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/clang++"],
    };
    let (root, compiler) = search.run(environment)?;
    let header = claim::HIP_VERSION;
    let text = fs::read_to_string(first(&root, [header.to_owned()], header)?).unwrap_or_default();
    let version = torch.rocm_version(claim::hip_version(&text).unwrap_or_default(), claim::rocm_release(&root));
    let runtime = system.link_library("amdhip64");
    let libraries = vec![first(&root, [format!("lib/{runtime}")], &runtime)?];
    // Clang finds the device libraries by this.
    environment.set("ROCM_PATH", &root);
    let includes = vec![root.join("include")];
    let optional_libraries = present(&root.join("lib"), &ROCM_LIBRARIES, system);
    Ok(Found { name: "rocm", root, compiler, version, includes, libraries, optional_libraries, ..Found::default() })
}

pub fn oneapi(environment: &Environment, system: System) -> Result<Found> {
    let (program, compiler) = if system.is_windows() { ("icx", "bin/icx") } else { ("icpx", "bin/icpx") };
    let suite = environment.path("ONEAPI_ROOT").unwrap_or("/opt/intel/oneapi".into());
    let search = Search {
        title: "oneAPI compiler",
        variables: &["CMPLR_ROOT"],
        telltales: &[program],
        usual: suite.join("compiler/latest"),
        compilers: &[compiler],
    };
    let (root, compiler) = search.run(environment)?;
    let version = version_after("Compiler ", &compiler, environment)?;
    let runtime = system.link_library("sycl");
    let libraries = vec![first(&root, [format!("lib/{runtime}")], &runtime)?];
    let mut optional_libraries: Vec<PathBuf> = INTEL_RUNTIME.map(|name| root.join("lib").join(name)).into();
    optional_libraries.retain(|path| path.is_file());
    optional_libraries.extend(present(&root.join("lib"), &ONEAPI_LIBRARIES, system));
    let mut includes = vec![root.join("include")];
    let onednn = environment.path("DNNLROOT").unwrap_or(suite.join("dnnl/latest"));
    if let Some(library) = Some(onednn.join("lib").join(system.link_library("dnnl"))).filter(|path| path.is_file()) {
        includes.push(onednn.join("include"));
        optional_libraries.push(library);
    }
    Ok(Found { name: "oneapi", root, compiler, version, includes, libraries, optional_libraries, archs: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Catalogue;

    #[test]
    fn the_suffixes_that_we_add_are_those_of_the_pinned_toolkits() {
        for row in Catalogue::get().rows.iter().filter(|row| !row.archs.is_empty()) {
            let plain = row.archs.iter().filter(|arch| arch.features == Features::Baseline);
            let listed: String = plain.map(|arch| format!("sm_{}\n", arch.code())).collect();
            assert_eq!(capabilities(&listed, row.compute.toolkit.unwrap()), row.archs, "{}", row.compute);
        }
    }
}
