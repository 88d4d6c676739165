//! CUDA compute capabilities, such as `8.0`, `9.0a` and `12.0+PTX`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Capability {
    pub version: Version,
    pub features: Features,
    /// PTX is embedded too, which later GPUs compile at load.
    pub ptx: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Features {
    Baseline,
    /// `a`: instructions of this one architecture.
    Architecture,
    /// `f`: instructions of this family.
    Family,
}

impl Features {
    fn suffix(self) -> &'static str {
        match self {
            Self::Baseline => "",
            Self::Architecture => "a",
            Self::Family => "f",
        }
    }
}

impl Capability {
    pub fn with_ptx(self, ptx: bool) -> Self {
        Self { ptx, ..self }
    }

    /// Whether a GPU of the capability `gpu` runs this code.
    pub fn runs_on(self, gpu: Version) -> bool {
        let is_of_family = self.version.major == gpu.major;
        match self.features {
            Features::Architecture => self.version == gpu,
            Features::Family => self.version <= gpu && is_of_family,
            Features::Baseline => self.version <= gpu && (is_of_family || self.ptx),
        }
    }

    /// The newest of `archs` whose code a GPU of this capability runs.
    pub fn best_among(self, archs: &[Self]) -> Option<Self> {
        let runs = |arch: &&Self| arch.features == Features::Baseline && arch.with_ptx(false).runs_on(self.version);
        archs.iter().filter(runs).max().copied()
    }

    /// What follows `sm_` and `compute_`: `90a`.
    pub fn code(self) -> String {
        self.version.digits() + self.features.suffix()
    }

    /// Reads what [`Self::code`] writes.
    pub fn from_code(code: &str) -> Option<Self> {
        let minor = code.rfind(|letter: char| letter.is_ascii_digit())?;
        format!("{}.{}", &code[..minor], &code[minor..]).parse().ok()
    }

    /// nvcc's name for its PTX: `compute_90a`.
    pub fn virtual_name(self) -> String {
        format!("compute_{}", self.code())
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.version, self.features.suffix(), if self.ptx { "+PTX" } else { "" })
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ptx = text.trim().ends_with("+PTX");
        let rest = text.trim().strip_suffix("+PTX").unwrap_or(text.trim());
        let features = match rest.chars().last() {
            Some('a') => Features::Architecture,
            Some('f') => Features::Family,
            _ => Features::Baseline,
        };
        match rest[..rest.len() - features.suffix().len()].parse::<Version>() {
            Ok(version) if version.minor < 10 => Ok(Self { version, features, ptx }),
            _ => Err(format!("`{text}` is not a CUDA capability: write it like 8.0, 9.0a, 10.0f or 12.0+PTX")),
        }
    }
}

crate::serde_as_text!(Capability);
