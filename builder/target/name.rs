//! Variant names, in the forms that every release of the loader reads.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Backend, System, Version, number};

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
}

impl Compute {
    /// As a variant's name has it: `cpu`, `cu128`.
    pub fn tag(self) -> String {
        format!("{}{}", tag_prefix(self.backend), self.toolkit.map(joined).unwrap_or_default())
    }

    fn from_tag(tag: &str) -> Option<Self> {
        Backend::ALL.iter().find_map(|&backend| {
            let digits = tag.strip_prefix(tag_prefix(backend))?;
            let toolkit = match backend {
                // ROCm's major is one digit and its minor may be two; the others' minor is one.
                Backend::Rocm => Some(split(digits, 1)?),
                Backend::Cuda | Backend::Xpu | Backend::Cann => Some(split(digits, digits.len().checked_sub(1)?)?),
                _ if digits.is_empty() => None,
                _ => return None,
            };
            Some(Self { backend, toolkit })
        })
    }
}

fn tag_prefix(backend: Backend) -> &'static str {
    if backend == Backend::Cuda { "cu" } else { backend.as_str() }
}

fn joined(version: Version) -> String {
    format!("{}{}", version.major, version.minor)
}

fn split(digits: &str, major_length: usize) -> Option<Version> {
    let (major, minor) = digits.split_at_checked(major_length)?;
    Some(Version::new(number(major)?, number(minor)?))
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

impl fmt::Display for VariantName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tag = self.compute().tag();
        f.pad(&match *self {
            Self::Torch { torch, system, .. } if system.is_linux() => {
                format!("torch{}-cxx11-{tag}-{system}", joined(torch))
            }
            Self::Torch { torch, system, .. } => format!("torch{}-{tag}-{system}", joined(torch)),
            Self::StableAbi { abi, system, .. } => format!("torch-stable-abi{}-{tag}-{system}", joined(abi)),
            Self::TvmFfi { tvm_ffi, system, .. } => format!("tvm-ffi{}-{tag}-{system}", joined(tvm_ffi)),
            Self::Noarch(backend) => format!("torch-{backend}"),
            Self::MlxNoarch => "mlx-metal".to_owned(),
        })
    }
}

impl FromStr for VariantName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).ok_or_else(|| format!("`{text}` is not a variant name, such as torch213-cxx11-cu130-x86_64-linux"))
    }
}

fn parse(text: &str) -> Option<VariantName> {
    if text == "mlx-metal" {
        return Some(VariantName::MlxNoarch);
    }
    if let Some(Ok(backend)) = text.strip_prefix("torch-").map(str::parse) {
        return Some(VariantName::Noarch(backend));
    }
    let (rest, system) = System::ALL
        .iter()
        .find_map(|&system| Some((text.strip_suffix(system.as_str())?.strip_suffix('-')?, system)))?;
    let (framework, tag) = rest.rsplit_once('-')?;
    let compute = Compute::from_tag(tag)?;
    if let Some(digits) = framework.strip_prefix("torch-stable-abi") {
        return Some(VariantName::StableAbi { abi: split(digits, 1)?, compute, system });
    }
    if let Some(digits) = framework.strip_prefix("tvm-ffi") {
        return Some(VariantName::TvmFfi { tvm_ffi: split(digits, 1)?, compute, system });
    }
    let digits = framework.strip_prefix("torch")?;
    Some(VariantName::Torch { torch: split(digits.strip_suffix("-cxx11").unwrap_or(digits), 1)?, compute, system })
}

crate::serde_as_text!(Compute);
crate::serde_as_text!(VariantName);
