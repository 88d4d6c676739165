//! The Python side of a plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{generated::OPS_FILE, sources::Sources};
use crate::{
    backend,
    kernel::{
        Kernel,
        manifest::{BuildLayout, Framework, RuntimeDepends},
    },
    platform::{Backend, VariantName},
    support::{assets, digest::Sha256},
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
    /// The hash of the rest of the plan.
    pub plan: Option<Sha256>,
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

    let ops = match &manifest.framework {
        Framework::TorchNoarch { .. } => {
            assets::text("templates/noarch_ops.py.in").replace("@BACKEND@", backend.as_str())
        }
        Framework::TvmFfi { .. } => assets::text("templates/tvm_ffi_ops.py.in").to_owned(),
        _ => torch_ops(variant),
    };
    let mut generated = BTreeMap::from([(OPS_FILE.to_owned(), ops)]);
    if kernel.pin.snapshot.compat_package && manifest.layout == BuildLayout::Files {
        let compat = assets::text("templates/compat.py.in").to_owned();
        generated.insert(format!("{}/__init__.py", manifest.module()), compat);
    }
    Package {
        name: manifest.name.clone(),
        version: manifest.version,
        license: manifest.stated_license().to_owned(),
        upstream: manifest.upstream.clone(),
        source: manifest.source.clone(),
        layout: manifest.layout,
        depends: manifest.runtime_depends(backend),
        archs: manifest.framework.noarch_archs(backend),
        trial: false,
        plan: None,
        copied,
        generated,
    }
}

fn torch_ops(variant: VariantName) -> String {
    let template = match backend::of(variant.backend()).and_then(|definition| definition.linux_ops_template) {
        Some(template) if variant.system().is_some_and(|system| system.is_linux()) => template,
        _ => "templates/ops.py.in",
    };
    assets::text(template).to_owned()
}

/// The end of the ops name: a hash of what the author has written for `backend`, and of the snapshot.
///
/// A program that `torch.export` has saved names its ops, so all variants of one release must agree. Nothing counts that
/// differs between them or between the machines that build them: the releases of torch and the toolkit, the system, the
/// engine, line endings or `--archs`. The loader refuses a second build under one name, so all else counts.
///
/// `compiled` stands for the files and flags that are compiled.
pub fn ops_name_suffix(
    kernel: &Kernel,
    sources: &Sources,
    backend: Backend,
    package: &Package,
    compiled: &[Sha256],
) -> String {
    let Kernel { manifest, settings, pin, .. } = kernel;
    let Package { name, version, license, upstream, source, layout, depends, .. } = package;
    let described =
        (name, version, license, upstream, source, layout, depends, manifest.framework.noarch_archs(backend));
    let shipped: Vec<_> = sources.package.iter().map(|path| (path, sources.text_sha256(path))).collect();

    let binding = manifest.binding().map(|binding| (&binding.src, &binding.include));
    let stable_abi = match &manifest.framework {
        Framework::Torch { stable_abi, .. } => stable_abi.get(&backend),
        _ => None,
    };
    let own: Vec<_> = manifest.sections.iter().filter(|section| section.backend == backend).collect();
    let mut sections = Vec::new();
    for section in &own {
        let names = |names: &[(String, _)]| names.iter().any(|(name, _)| *name == section.name);
        let omitted_on: Vec<_> =
            settings.processors.iter().filter(|(_, own)| names(&own.omit)).map(|(processor, _)| processor).collect();
        let files = (&section.sources.src, &section.sources.include, &section.depends, &section.cargo_manifest);
        let archs = (&section.cuda_capabilities, section.cuda_minver, &section.rocm_archs);
        sections.push((files, archs, omitted_on, names(&settings.separate.concat())));
    }
    // Only sections that share their symbols add to the hash, so that other kernels keep the names that they had.
    let mut groups = BTreeSet::new();
    for group in &settings.separate {
        let members: Vec<usize> =
            (0..own.len()).filter(|&index| group.iter().any(|(name, _)| *name == own[index].name)).collect();
        if members.len() > 1 {
            groups.insert(members);
        }
    }
    let compiled: Vec<Sha256> = compiled.iter().copied().chain(groups.iter().map(Sha256::of_value)).collect();
    let headers: Vec<_> = settings.headers.iter().map(|(name, pin)| (name, pin.archive.sha256, &pin.include)).collect();
    let pinned = (&pin.snapshot.name, headers, &settings.ptxas);
    Sha256::of_value(&(described, shipped, binding, stable_abi, sections, pinned, compiled)).short(10)
}
