//! The CUDA backend. nvcc compiles `.cu` files, and drives the C++ compiler.

pub mod archs;

pub mod fatbin;
pub mod functions;
pub mod gpus;
mod installation;
pub mod nvcc;
mod recipes;
mod toolkit;
mod tools;
pub mod wheels;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    AuthorTools, Definition, ImageReader, Language, Recipe, ShellSettings, Steps, Template,
    cpu::CPU,
    images::Damage,
    inspection::{GpuCode, Inspection},
    strings,
};
use crate::{
    platform::{Backend, Compute, System},
    support::{Error, Result},
    toolchain::Toolchains,
};

/// Marks PTX that a device link leaves for the driver to link. Such PTX counts only where the metadata lists it, since NVIDIA's
/// library for launches from the GPU brings some of its own.
const UNLINKED: &str = "unlinked ";

/// Each library with the prefixes of its own headers, and of torch's headers that include those.
const LIBRARY_HEADERS: [(&str, &[&str]); 6] = [
    ("cudnn", &["cudnn", "ATen/cudnn/"]),
    ("cufft", &["cufft", "cudalibxt.h", "ATen/native/cuda/CuFFT"]),
    ("nccl", &["nccl", "torch/csrc/distributed/c10d/NCCLUtils", "torch/csrc/distributed/c10d/ProcessGroupNCCL"]),
    ("nvjitlink", &["nvJitLink.h"]),
    ("nvml", &["nvml.h", "c10/cuda/driver_api.h"]),
    ("nvtx", &["nvtx3/", "nvToolsExt"]),
];

pub const CUDA: Definition = Definition {
    backend: Backend::Cuda,
    toolkit: &toolkit::CudaToolkit,
    recipes: &recipes::Nvcc,
    images: &Cuda,
    tools: &Cuda,
    gpu_language: Language::Cuda,
    gpu_extensions: &["cu"],
    steps: Some(&Steps {
        language: Language::Cuda,
        compile: nvcc::compile,
        link_recipe: recipes::device_link,
        link: nvcc::link,
    }),
    installation: Some(&installation::INSTALLATION),
    torch_libraries: &["torch_cuda", "c10_cuda"],
    // NVTX is all in its headers now, though projects still name its library.
    provided_libraries: &["nvToolsExt"],
    provided_on_linux: &["cudnn", "nccl"],
    header_libraries: &LIBRARY_HEADERS,
    toolkit_headers: &["cuda", "cublas", "cub/"],
    archs_variable: Some("TORCH_CUDA_ARCH_LIST"),
    linux_ops_template: Some("templates/cuda_ops.py.in"),
    template: Template { folder: "cuda", file: "add_one.cu", text: "templates/kernel/cuda.cu.in" },
    ..CPU
};

struct Cuda;

impl ImageReader for Cuda {
    fn read_images(&self, file: &File, name: &str, range: Range<u64>) -> Result<BTreeSet<String>, Damage> {
        Ok(match name {
            ".nv_fatbin" => fatbin::sizes(file, range)?.keys().map(ToString::to_string).collect(),
            "__nv_relfatbin" => {
                fatbin::sizes(file, range)?.keys().filter(|it| it.ptx).map(|it| format!("{UNLINKED}{it}")).collect()
            }
            _ => BTreeSet::new(),
        })
    }

    fn compare_images(&self, images: &BTreeSet<String>, archs: &[String]) -> Option<Error> {
        let unlinked = archs.iter().filter(|arch| images.contains(&format!("{UNLINKED}{arch}")));
        fatbin::compare(&recipes::parsed(images.iter().chain(unlinked)).into_iter().collect(), archs)
    }
}

impl AuthorTools for Cuda {
    fn inspect(&self, request: &Inspection) -> Option<Result<GpuCode>> {
        Some(functions::read(request))
    }

    fn sanitizer(&self, toolchains: &Toolchains, compute: Compute) -> Option<Result<PathBuf>> {
        Some(tools::sanitizer(toolchains, compute))
    }

    fn shell(&self, mounts: &BTreeMap<String, PathBuf>, system: System, cxx: &Path) -> Option<ShellSettings> {
        let cuda = mounts.get("cuda")?;
        let variables = vec![
            ("CUDA_HOME", cuda.join(format!("targets/{system}"))),
            ("CUDACXX", cuda.join("bin/nvcc")),
            ("CUDAHOSTCXX", cxx.to_owned()),
            ("NVCC_CCBIN", cxx.to_owned()),
        ];
        Some(ShellSettings { programs: cuda.join("bin"), variables })
    }

    fn clangd_options(&self, recipe: &Recipe, options: Vec<String>, place: &dyn Fn(&str) -> String) -> Vec<String> {
        if recipe.language != Language::Cuda {
            return options;
        }
        let folders = recipe.system_includes.iter().filter(|folder| folder.starts_with("cuda/"));
        let toolkit = folders.filter_map(|folder| folder.strip_suffix("/include")).next().unwrap_or("cuda");
        let mut kept = strings(["-xcuda", "--cuda-host-only", "-nocudalib", "--no-cuda-version-check"]);
        kept.extend(["-Wno-unknown-cuda-version".to_owned(), format!("--cuda-path={}", place(toolkit))]);
        // Every clang knows the oldest architecture.
        if let Some(oldest) = recipe.archs.iter().map(|arch| arch.version).min() {
            kept.push(format!("--cuda-gpu-arch=sm_{}{}", oldest.major, oldest.minor));
        }
        // Of nvcc's options, only the preprocessor's change how a source reads.
        let mut options = options.into_iter();
        while let Some(option) = options.next() {
            if ["-D", "-U", "-I", "-isystem", "-include"].contains(&option.as_str()) {
                kept.push(option);
                kept.extend(options.next());
            } else if ["-D", "-U", "-I", "-std=", "--std="].iter().any(|prefix| option.starts_with(prefix)) {
                kept.push(option);
            }
        }
        kept
    }
}
