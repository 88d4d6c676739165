//! Puts a pinned toolchain together, from a row of the catalogue and the author's own pins.

use std::{collections::BTreeMap, path::Path};

use super::{
    Compiler, Entry, Flavour, Kernel, Origin, Pinned, TVM_FFI_RELEASE, Toolchain, Toolkit,
    toolchain::{ONEAPI_LIBRARIES, ROCM_LIBRARIES, TORCH_XPU, words},
};
use crate::{
    catalogue::{self, Archive, Catalogue, Claim, Component, Row},
    manifest::{ArchivePin, PinOrigin, SdkPin},
    target::{Backend, Compute, System, Version},
};

/// SDKs exist for this system alone.
pub const SDK_SYSTEM: System = System::X86_64Linux;
const CPU: Compute = Compute { backend: Backend::Cpu, toolkit: None };
/// Linked by Intel's compiler itself. Named in the plan, the audit knows what they define.
pub const INTEL_RUNTIME: [&str; 4] = ["libsvml.so", "libirng.so", "libimf.so", "libintlc.so.5"];

type Components = BTreeMap<String, Component>;

/// The error says why there is none, and what would give one.
pub fn toolchain(kernel: &Kernel, entry: Entry) -> Result<Toolchain, String> {
    let Entry { torch, compute, system } = entry;
    let catalogue = Catalogue::get();
    let sdk = kernel.settings.sdks.get(&compute).filter(|_| system == SDK_SYSTEM);
    let row = match sdk {
        None => catalogue.row(torch, compute, system),
        // Only the compiler and Python are taken from this row.
        Some(sdk) if sdk.torch.contains_key(&torch) => {
            catalogue.rows.iter().find(|row| (row.compute, row.system) == (CPU, system))
        }
        Some(_) => catalogue.row(torch, CPU, system).filter(|_| compute.backend == Backend::Xpu),
    };
    let row = row.ok_or_else(|| why_none(entry))?;
    let mut components: Components =
        row.mounts.iter().map(|(mount, name)| (mount.clone(), catalogue.components[name].clone())).collect();
    if let Some(sdk) = sdk {
        components.extend(sdk_components(&kernel.manifest.root, entry, sdk));
    }
    let mut includes = words(["python/include/python3.12", "torch/include", "torch/include/torch/csrc/api/include"]);
    let mut framework = "torch";
    if kernel.is_tvm_ffi() {
        components.retain(|mount, _| mount != "torch" && mount != "python");
        components.extend(listed("tvm-ffi", &format!("tvm-ffi-{TVM_FFI_RELEASE}"), system));
        (includes, framework) = (words(["tvm-ffi/include"]), "tvm-ffi");
    } else if compute.backend == Backend::Xpu && !components["torch"].is_authors() {
        components.extend(listed(TORCH_XPU, TORCH_XPU, system));
        includes.push(format!("{TORCH_XPU}/include"));
    }

    let gcc = Compiler::driver(Flavour::Gcc, format!("cc/bin/{}-g++", row.triple));
    let (compiler, toolkit) = match (compute.backend, compute.toolkit) {
        (Backend::Cuda, Some(version)) => (gcc, cuda(kernel, row, version, &mut components)?),
        (Backend::Rocm, _) => (Compiler::driver(Flavour::Clang, "rocm/lib/llvm/bin/clang++"), rocm()),
        (Backend::Xpu, Some(version)) => {
            (Compiler::driver(Flavour::Clang, "oneapi/bin/icpx"), oneapi(kernel, version, &mut components))
        }
        _ => (gcc, Toolkit::default()),
    };
    if components.values().any(|it| matches!(it.claim, Some(Claim::Rocm(_) | Claim::OneApi(_) | Claim::Ocloc))) {
        components.extend(listed("libraries", "sdk-libraries", system));
    }
    let origin = Origin::Pinned(Pinned { host: row.host.unwrap_or(system), triple: &row.triple, components });
    let torch_libraries = format!("{framework}/lib");
    Ok(Toolchain { entry, compiler, includes, torch_libraries, python_library: None, toolkit, origin })
}

fn why_none(Entry { torch, compute, system }: Entry) -> String {
    let pin = format!("as [sdk.\"{compute}\"] in kernel-builder.toml");
    match compute.backend {
        Backend::Rocm if system == SDK_SYSTEM => format!(
            "the catalogue has no ROCm: give `--engine host` where ROCm and its torch are installed, \
             or pin an SDK archive and torch's wheel {pin}"
        ),
        Backend::Xpu if system == SDK_SYSTEM => {
            let is_xpu = |row: &&Row| (row.torch, row.compute.backend, row.system) == (torch, Backend::Xpu, system);
            let other =
                Catalogue::get().rows.iter().find(is_xpu).map(|row| Entry { torch, compute: row.compute, system });
            format!(
                "the catalogue lacks this oneAPI: give `--engine host` where it is installed, or pin its archive {pin}{}",
                other.map(|other| format!("; or give `--variant {}`", other.name())).unwrap_or_default()
            )
        }
        backend => format!("the catalogue has no {backend} toolchain for this variant"),
    }
}

/// The catalogue's component `name`, if it has one for `system`.
fn listed(mount: &str, name: &str, system: System) -> Option<(String, Component)> {
    Some((mount.to_owned(), Catalogue::get().components.get(&format!("{name}-{system}"))?.clone()))
}

/// A component of one archive that the author pins. `root` is the kernel's folder.
pub fn authors_component(root: &Path, name: &str, pin: &ArchivePin) -> Component {
    let origin = match &pin.origin {
        PinOrigin::Url(url) => catalogue::Origin::Url(url.clone()),
        PinOrigin::Path(path) => {
            let path = root.join(path);
            catalogue::Origin::Path(std::path::absolute(&path).unwrap_or(path))
        }
    };
    let archive = Archive { origin, size: None, sha256: pin.sha256, inside: None, into: None };
    Component { name: name.to_owned(), archives: vec![archive], ..Component::default() }
}

fn sdk_components(root: &Path, Entry { torch, compute, .. }: Entry, sdk: &SdkPin) -> Components {
    let version = compute.toolkit.expect("an SDK's name has a version");
    let (mount, claim, device) = match compute.backend {
        Backend::Rocm => ("rocm", Claim::Rocm(version), "hip"),
        _ => ("oneapi", Claim::OneApi(version), "xpu"),
    };
    // Gigabytes of GPU code that only the math libraries load.
    let skip = words(["*share/doc/*", "*lib/*blas*/library/*", "*lib/hipsparselt/library/*"]);
    let toolkit = Component { skip, claim: Some(claim), ..authors_component(root, &compute.to_string(), &sdk.archive) };
    let wheel = sdk.torch.get(&torch).map(|pin| {
        let mut wheel = authors_component(root, &format!("torch-{torch}-{compute}"), pin);
        wheel.archives[0].inside = Some("torch".to_owned());
        let libraries = ["c10", "torch_cpu", &format!("c10_{device}"), &format!("torch_{device}")];
        let stubs = libraries.map(|name| format!("lib/lib{name}.so")).into();
        let keep = words(["include/*", "utils/hipify/*.py", "version.py"]);
        ("torch".to_owned(), Component { keep, stubs, claim: Some(Claim::Torch(torch, compute)), ..wheel })
    });
    [(mount.to_owned(), toolkit)].into_iter().chain(wheel).collect()
}

fn cuda(kernel: &Kernel, row: &Row, version: Version, components: &mut Components) -> Result<Toolkit, String> {
    if let Some(other) = kernel.settings.ptxas.get(&version).filter(|&&other| other != version) {
        let absent = || format!("the catalogue has no CUDA {other}, which [ptxas] in kernel-builder.toml asks for");
        components.extend([listed("ptxas", &format!("cuda-{other}"), row.system).ok_or_else(absent)?]);
    }
    let target = format!("cuda/targets/{}", row.system);
    let cccl = (version.major >= 13).then(|| format!("{target}/include/cccl"));
    Ok(Toolkit {
        nvcc: "cuda/bin/nvcc".to_owned(),
        includes: [format!("{target}/include")].into_iter().chain(cccl).collect(),
        libraries: vec![format!("{target}/lib/libcudart.so.{}", version.major)],
        archs: row.archs.clone(),
        ..Toolkit::default()
    })
}

fn rocm() -> Toolkit {
    Toolkit {
        includes: words(["rocm/include"]),
        libraries: words(["rocm/lib/libamdhip64.so"]),
        possible_libraries: ROCM_LIBRARIES.map(|name| format!("rocm/lib/lib{name}.so")).into(),
        ..Toolkit::default()
    }
}

fn oneapi(kernel: &Kernel, version: Version, components: &mut Components) -> Toolkit {
    let mut toolkit = Toolkit {
        includes: words(["oneapi/include"]),
        libraries: words(["oneapi/lib/libsycl.so"]),
        optional_libraries: INTEL_RUNTIME.map(|name| format!("oneapi/lib/{name}")).into(),
        possible_libraries: ONEAPI_LIBRARIES.map(|name| format!("oneapi/lib/lib{name}.so")).into(),
        has_ocloc: kernel.settings.ocloc.is_some(),
        ..Toolkit::default()
    };
    if let Some(onednn) = listed("onednn", &format!("onednn-{version}"), SDK_SYSTEM) {
        components.extend([onednn]);
        toolkit.includes.push("onednn/include".to_owned());
        toolkit.optional_libraries.push("onednn/lib/libdnnl.so".to_owned());
    }
    if let Some(pin) = &kernel.settings.ocloc {
        let ocloc = Component { claim: Some(Claim::Ocloc), ..authors_component(&kernel.manifest.root, "ocloc", pin) };
        components.insert("ocloc".to_owned(), ocloc);
    }
    toolkit
}
