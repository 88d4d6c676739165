//! How the `kernels` loader chooses among variants, as of its release 0.19. A test holds this to the real one.
//!
//! The loader reads more forms of name than we build, so names are taken apart here in its own way.

use std::cmp::Reverse;

use crate::target::{Backend, Capability, Compute, Features, System, VariantName, Version, amd};

/// What a name without a `cpython` part stands for.
const IMPLIED_PYTHON: Version = Version::new(3, 9);
const FIRST_FREE_THREADED_ABI: Version = Version::new(3, 15);

/// What the loader looks at. Its backend is torch's, whatever the hardware is.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub torch: Version,
    pub compute: Compute,
    pub system: System,
    pub cxx11_abi: bool,
    pub python: Version,
    pub free_threaded: bool,
    pub tvm_ffi: Option<Version>,
    pub has_mlx: bool,
    /// A CUDA capability, or a ROCm architecture.
    pub gpu: Option<String>,
}

impl Runtime {
    /// A torch for a GPU may be installed where there is none.
    pub fn has_device(&self) -> bool {
        self.gpu.is_some() || !matches!(self.compute.backend, Backend::Cuda | Backend::Rocm)
    }
}

/// In the loader's order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Framework {
    StableAbi(Reverse<Version>),
    Torch { cxx11_abi: Option<bool>, version: Version },
    TvmFfi(Version),
    CompiledSdk,
    Noarch,
    Sdk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Binary {
    system: System,
    python: Version,
    free_threaded: bool,
}

/// What a variant's name says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    framework: Framework,
    /// `None` for any backend.
    compute: Option<Compute>,
    binary: Option<Binary>,
    needs_mlx: bool,
}

impl Offer {
    /// `None` for a name that the loader passes over.
    pub fn parse(name: &str) -> Option<Self> {
        match name.split_once("-cpython-") {
            Some((head, tail)) => Self::dotted(head, tail),
            None => Self::pure(name).or_else(|| Self::joined(name)),
        }
    }

    fn pure(name: &str) -> Option<Self> {
        let (word, backend) = name.split_once('-').map_or((name, None), |(word, rest)| (word, Some(rest)));
        let (framework, backend) = match (word, backend) {
            ("sdk", backend) => (Framework::Sdk, backend),
            ("torch" | "mlx", Some("universal")) => (Framework::Noarch, None),
            ("torch" | "mlx", Some(_)) => (Framework::Noarch, backend),
            _ => return None,
        };
        let compute = backend.map(str::parse).transpose().ok()?.map(|backend| Compute { backend, toolkit: None });
        Some(Self { framework, compute, binary: None, needs_mlx: word == "mlx" })
    }

    /// `torch213-cxx11-cu130-x86_64-linux`.
    fn joined(name: &str) -> Option<Self> {
        let (untagged, cxx11_abi) = without_abi_tag(name);
        let parsed: VariantName = untagged.parse().ok()?;
        let framework = match (parsed, cxx11_abi) {
            (VariantName::Torch { torch, .. }, _) => Framework::Torch { cxx11_abi, version: torch },
            (VariantName::StableAbi { abi, .. }, None) => Framework::StableAbi(Reverse(abi)),
            (VariantName::TvmFfi { tvm_ffi, .. }, None) => Framework::TvmFfi(tvm_ffi),
            _ => return None,
        };
        let binary = Binary { system: parsed.system()?, python: IMPLIED_PYTHON, free_threaded: false };
        Some(Self { framework, compute: Some(parsed.compute()), binary: Some(binary), needs_mlx: false })
    }

    /// `torch-2.13-cuda-13.0` and `3.9-abi3-x86_64-linux`.
    fn dotted(head: &str, tail: &str) -> Option<Self> {
        let [python, abi, system] = tail.splitn(3, '-').collect::<Vec<_>>()[..] else { return None };
        let binary =
            Binary { system: system.parse().ok()?, python: python.parse().ok()?, free_threaded: abi == "abi3t" };
        if abi != "abi3" && !(binary.free_threaded && binary.python >= FIRST_FREE_THREADED_ABI) {
            return None;
        }
        let (head, cxx11_abi) = without_abi_tag(head);
        let versioned = |prefix: &str| {
            let (version, compute) = head.strip_prefix(prefix)?.split_once('-')?;
            Some((version.parse::<Version>().ok()?, compute))
        };
        let (framework, compute) = if let Some((version, compute)) = versioned("torch-") {
            (Framework::Torch { cxx11_abi, version }, Some(compute))
        } else if cxx11_abi.is_some() {
            return None;
        } else if let Some((version, compute)) = versioned("torch-stable-abi-") {
            (Framework::StableAbi(Reverse(version)), Some(compute))
        } else if let Some((version, compute)) = versioned("tvm-ffi-") {
            (Framework::TvmFfi(version), Some(compute))
        } else {
            (Framework::CompiledSdk, if head == "sdk" { None } else { Some(head.strip_prefix("sdk-")?) })
        };
        let compute = compute.map(str::parse).transpose().ok()?;
        Some(Self { framework, compute, binary: Some(binary), needs_mlx: false })
    }

    /// Why the loader does not take it, if it does not.
    pub fn refusal(&self, runtime: &Runtime) -> Option<String> {
        let torch = runtime.torch;
        let framework = || match self.framework {
            Framework::StableAbi(Reverse(abi)) if abi > torch => Some(format!("it needs torch {abi} or later")),
            Framework::Torch { version, .. } if version != torch => Some(format!("it is for torch {version}")),
            Framework::Torch { cxx11_abi: Some(own), .. } if own != runtime.cxx11_abi || !runtime.system.is_linux() => {
                Some("it is for the other C++ ABI".to_owned())
            }
            Framework::TvmFfi(own) if Some(own) != runtime.tvm_ffi => Some(format!("it needs tvm-ffi {own}")),
            _ => (self.needs_mlx && !runtime.has_mlx).then(|| "it needs MLX".to_owned()),
        };
        let compute =
            || self.compute.filter(|own| !serves(*own, runtime.compute)).map(|own| format!("it is for {own}"));
        self.binary.and_then(|binary| binary.refusal(runtime)).or_else(framework).or_else(compute)
    }

    /// Of those that it takes, the loader prefers the least.
    pub fn rank(&self) -> impl Ord + use<> {
        let minor = self.compute.and_then(|compute| compute.toolkit).map(|toolkit| toolkit.minor);
        let python = self.binary.map(|binary| (binary.free_threaded, Reverse(binary.python)));
        (self.framework, self.compute.is_none(), Reverse(minor), python)
    }
}

impl Binary {
    fn refusal(self, runtime: &Runtime) -> Option<String> {
        if self.system != runtime.system {
            Some(format!("it is for {}", self.system))
        } else if runtime.free_threaded && !self.free_threaded {
            Some("a free-threaded Python cannot load it".to_owned())
        } else {
            (runtime.python < self.python).then(|| format!("it needs Python {} or later", self.python))
        }
    }
}

fn without_abi_tag(name: &str) -> (String, Option<bool>) {
    let tag = [("-cxx11-", true), ("-cxx98-", false)].into_iter().find(|(tag, _)| name.contains(tag));
    tag.map_or((name.to_owned(), None), |(tag, is_cxx11)| (name.replacen(tag, "-", 1), Some(is_cxx11)))
}

/// Whether code for `built` runs under a torch for `torch`.
pub fn serves(built: Compute, torch: Compute) -> bool {
    built.backend == torch.backend
        && match (built.backend, built.toolkit, torch.toolkit) {
            (_, None, _) => true,
            (Backend::Cuda | Backend::Rocm, Some(built), Some(torch)) => built.major == torch.major && built <= torch,
            (_, built, torch) => built == torch,
        }
}

/// Whether the loader lets a variant with these `backend.archs` onto the GPU. It asks only after it has chosen.
pub fn fits(archs: &[String], gpu: &str) -> bool {
    let Ok(Capability { version: gpu, .. }) = gpu.parse() else {
        return archs.is_empty() || archs.iter().any(|arch| arch == amd::without_features(gpu));
    };
    let runs = |arch: &Capability| match arch.features {
        Features::Architecture => arch.version == gpu,
        Features::Baseline if arch.ptx => arch.version <= gpu,
        _ => arch.version.major == gpu.major && arch.version <= gpu,
    };
    let known: Vec<Capability> = archs.iter().filter_map(|arch| arch.parse().ok()).collect();
    known.is_empty() || known.iter().any(runs)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn names() -> impl Strategy<Value = VariantName> {
        let parts = (0..4, select(Backend::ALL), select(System::ALL), (0..10u32, 0..100u32), (1..3000u32, 0..100u32));
        parts.prop_map(|(kind, backend, system, framework, (major, minor))| {
            let toolkit = match backend {
                Backend::Rocm => Some(Version::new(major % 10, minor)),
                Backend::Cuda | Backend::Xpu | Backend::Cann => Some(Version::new(major, minor % 10)),
                _ => None,
            };
            let (version, compute) = (Version::new(framework.0, framework.1), Compute { backend, toolkit });
            match kind {
                0 => VariantName::Torch { torch: version, compute, system },
                1 => VariantName::StableAbi { abi: version, compute, system },
                2 => VariantName::TvmFfi { tvm_ffi: version, compute, system },
                _ => VariantName::Noarch(backend),
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_name_that_we_write_reads_back_and_is_one_for_the_loader(name in names()) {
            prop_assert_eq!(name.to_string().parse(), Ok(name));
            let offer = Offer::parse(&name.to_string()).unwrap();
            prop_assert_eq!(offer.compute, Some(name.compute()));
            prop_assert_eq!(offer.binary.map(|binary| binary.system), name.system());
        }
    }
}
