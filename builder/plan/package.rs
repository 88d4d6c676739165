//! The Python side of a plan.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sources::Sources;
use crate::{
    manifest::{BuildLayout, Framework, RuntimeDepends},
    support::{assets, digest::Sha256},
    target::{Backend, System, VariantName},
    variants::Kernel,
};

/// What ships beside the library, and what the metadata says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: u64,
    pub license: String,
    pub upstream: Option<String>,
    pub source: Option<String>,
    pub layout: BuildLayout,
    pub depends: RuntimeDepends,
    pub archs: Option<Vec<String>>,
    pub trial: bool,
    /// Path in the variant, to path in the kernel and hash.
    pub copied: BTreeMap<String, (String, Sha256)>,
    /// Path in the variant, to text.
    pub generated: BTreeMap<String, String>,
}

/// The package, with `@ID@` where the ops name goes.
pub fn describe(kernel: &Kernel, variant: VariantName, sources: &Sources) -> Package {
    let manifest = &kernel.manifest;
    let backend = variant.backend();
    let prefix = format!("{}/", manifest.package_folder());
    let copied = (sources.package.iter())
        .filter_map(|path| Some((path.strip_prefix(&prefix)?.to_owned(), (path.clone(), sources.sha256(path)?))))
        .collect();

    let (ops, archs) = match &manifest.framework {
        Framework::TorchNoarch { cuda_capabilities, rocm_archs } => {
            let archs = match backend {
                Backend::Cuda => cuda_capabilities.clone(),
                Backend::Rocm => rocm_archs.clone(),
                _ => None,
            };
            (assets::text("templates/noarch_ops.py.in").replace("@BACKEND@", backend.as_str()), archs)
        }
        Framework::TvmFfi { .. } => (assets::text("templates/tvm_ffi_ops.py.in").to_owned(), None),
        _ => (torch_ops(variant), None),
    };
    let compat = (kernel.pin.snapshot.compat_package && manifest.layout == BuildLayout::Files)
        .then(|| (format!("{}/__init__.py", manifest.module()), assets::text("templates/compat.py.in").to_owned()));
    Package {
        name: manifest.name.clone(),
        version: manifest.version,
        // The loader requires a string, and SPDX has this word for a licence that is not stated.
        license: manifest.license.clone().unwrap_or_else(|| "NOASSERTION".to_owned()),
        upstream: manifest.upstream.clone(),
        source: manifest.source.clone(),
        layout: manifest.layout,
        depends: manifest.runtime_depends(backend),
        archs,
        trial: false,
        copied,
        generated: [("_ops.py".to_owned(), ops)].into_iter().chain(compat).collect(),
    }
}

fn torch_ops(variant: VariantName) -> String {
    let has_late_libraries = variant.backend() == Backend::Cuda && variant.system().is_some_and(System::is_linux);
    assets::text(if has_late_libraries { "templates/cuda_ops.py.in" } else { "templates/ops.py.in" }).to_owned()
}
