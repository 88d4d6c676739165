//! The names of the variants that we build. [`super::loader`] reads them; this file only writes them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Backend, System, Version, loader};

/// A backend, with its toolkit's version if it has one. Written `cpu` or `cuda-12.8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Compute {
    pub backend: Backend,
    pub toolkit: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum VariantName {
    Torch { torch: Version, compute: Compute, system: System },
    StableAbi { abi: Version, compute: Compute, system: System },
    TvmFfi { tvm_ffi: Version, compute: Compute, system: System },
    Noarch(Backend),
    MlxNoarch,
}

impl VariantName {
    pub fn compute(self) -> Compute {
        match self {
            Self::Torch { compute, .. } | Self::StableAbi { compute, .. } | Self::TvmFfi { compute, .. } => compute,
            Self::Noarch(backend) => Compute { backend, toolkit: None },
            Self::MlxNoarch => Compute { backend: Backend::Metal, toolkit: None },
        }
    }

    pub fn backend(self) -> Backend {
        self.compute().backend
    }

    pub fn is_tvm_ffi(self) -> bool {
        matches!(self, Self::TvmFfi { .. })
    }

    /// `None` for a variant that runs on every system.
    pub fn system(self) -> Option<System> {
        match self {
            Self::Torch { system, .. } | Self::StableAbi { system, .. } | Self::TvmFfi { system, .. } => Some(system),
            Self::Noarch(_) | Self::MlxNoarch => None,
        }
    }

    /// Whether a user who writes `text` means this variant. Its joined spelling counts even where the name is dotted.
    pub fn answers_to(self, text: &str) -> bool {
        self.to_string() == text || self.joined() == text
    }

    /// The same for a glob, so that `torch213-*` covers every variant for torch 2.13.
    pub fn matches(self, glob: &glob::Pattern) -> bool {
        glob.matches(&self.to_string()) || glob.matches(&self.joined())
    }

    /// The variant that a person or another builder means by `text`.
    ///
    /// That is what the loader reads, except that `rocm713` means 7.13 and not 71.3.
    pub fn meant_by(text: &str) -> Option<Self> {
        let mut name: Self = text.parse().ok()?;
        if let Self::Torch { compute, .. } | Self::StableAbi { compute, .. } | Self::TvmFfi { compute, .. } = &mut name
            && let Compute { backend: Backend::Rocm, toolkit: Some(read) } = compute
            && (71..80).contains(&read.major)
            && !text.contains('.')
        {
            *read = Version::new(7, read.major % 10 * 10 + read.minor);
        }
        Some(name)
    }

    /// The framework's word and version, the C++ ABI's tag and the system, of a compiled variant.
    fn compiled_parts(self) -> Option<(&'static str, Version, &'static str, System)> {
        match self {
            Self::Torch { torch, system, .. } => {
                Some(("torch", torch, if system.is_linux() { "-cxx11" } else { "" }, system))
            }
            Self::StableAbi { abi, system, .. } => Some(("torch-stable-abi", abi, "", system)),
            Self::TvmFfi { tvm_ffi, system, .. } => Some(("tvm-ffi", tvm_ffi, "", system)),
            Self::Noarch(_) | Self::MlxNoarch => None,
        }
    }

    /// The spelling without dots: `torch213-cxx11-cu130-x86_64-linux`.
    fn joined(self) -> String {
        match self.compiled_parts() {
            Some((framework, version, abi, system)) => {
                format!("{framework}{}{abi}-{}-{system}", digits(version), self.compute().tag())
            }
            None if self == Self::MlxNoarch => "mlx-metal".to_owned(),
            None => format!("torch-{}", self.backend()),
        }
    }
}

impl Compute {
    pub const CPU: Self = Self { backend: Backend::Cpu, toolkit: None };

    /// The short form that joined names, wheels and index pages have: `cpu`, `cu128`.
    pub fn tag(self) -> String {
        format!("{}{}", self.backend.tag(), self.toolkit.map(digits).unwrap_or_default())
    }

    /// The toolkit's version, for the code of a backend that always has one.
    pub fn version(self) -> Version {
        self.toolkit.expect("a toolchain for a GPU has its toolkit's version")
    }

    /// Whether it has a version exactly if its backend has a toolkit, as a torch's always does.
    pub fn is_complete(self) -> bool {
        let has_toolkit = matches!(self.backend, Backend::Cuda | Backend::Rocm | Backend::Xpu | Backend::Cann);
        has_toolkit == self.toolkit.is_some()
    }
}

impl Backend {
    pub(super) fn tag(self) -> &'static str {
        if self == Self::Cuda { "cu" } else { self.as_str() }
    }
}

fn digits(version: Version) -> String {
    format!("{}{}", version.major, version.minor)
}

impl fmt::Display for Compute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.toolkit {
            Some(toolkit) => write!(f, "{}-{toolkit}", self.backend),
            None => write!(f, "{}", self.backend),
        }
    }
}

impl FromStr for Compute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('-') {
            Some((backend, toolkit)) => Self { backend: backend.parse()?, toolkit: Some(toolkit.parse()?) },
            None => Self { backend: text.parse()?, toolkit: None },
        })
    }
}

/// A name is joined, which every loader reads, unless the loader would read other versions from it.
/// It is dotted then, which loaders read since 0.19.
impl fmt::Display for VariantName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = self.joined();
        match self.compiled_parts() {
            Some((framework, version, abi, system)) if joined.parse() != Ok(*self) => {
                let (compute, python) = (self.compute(), loader::IMPLIED_PYTHON);
                f.pad(&format!("{framework}-{version}{abi}-{compute}-cpython-{python}-abi3-{system}"))
            }
            _ => f.pad(&joined),
        }
    }
}

impl FromStr for VariantName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = loader::Offer::parse(text).and_then(loader::Offer::name);
        name.ok_or_else(|| format!("`{text}` is not a variant name, such as torch213-cxx11-cu130-x86_64-linux"))
    }
}

crate::serde_as_text!(Compute);
crate::serde_as_text!(VariantName);
