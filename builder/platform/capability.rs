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

    /// What follows `sm_` and `compute_`: `90a`.
    pub fn code(self) -> String {
        format!("{}{}{}", self.version.major, self.version.minor, self.features.suffix())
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
        let trimmed = text.trim();
        let (rest, ptx) = trimmed.strip_suffix("+PTX").map_or((trimmed, false), |rest| (rest, true));
        let (number, features) = [Features::Architecture, Features::Family]
            .into_iter()
            .find_map(|features| Some((rest.strip_suffix(features.suffix())?, features)))
            .unwrap_or((rest, Features::Baseline));
        match number.parse::<Version>() {
            Ok(version) if version.minor < 10 => Ok(Self { version, features, ptx }),
            _ => Err(format!("`{text}` is not a CUDA capability: write it like 8.0, 9.0a, 10.0f or 12.0+PTX")),
        }
    }
}

crate::serde_as_text!(Capability);
