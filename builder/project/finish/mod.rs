//! Makes the wheel that a project's backend wrote safe to ship.
//!
//! Each member is read once, to hash it and to look for the build's paths. Binaries are unpacked, so that their search
//! paths can be mended and the audit can read them. A member that has not changed keeps its compressed bytes.

pub mod dynamic;
mod gpu_code;
mod metadata;
mod raw;
mod search_paths;
mod traces;

use std::path::{Path, PathBuf};

use self::raw::RawWheel;
use super::Cell;
use crate::{
    built::audit,
    publish::wheel::{BuiltFor, Headers},
    support::{Result, files},
};

pub use crate::publish::wheel::deliver;

pub struct Finishing<'a> {
    pub cell: &'a Cell,
    /// As `torch.__version__` has it.
    pub torch_version: &'a str,
    pub has_local_version: bool,
    /// The top of the project's tree. It is searched for GPU sources only if the wheel has no GPU code.
    pub source: &'a Path,
    /// Prefixes that must not stay in the wheel.
    pub build_folders: &'a [String],
    /// Hints for the error about missing GPU code.
    pub switches: &'a [String],
}

pub struct Finished {
    pub wheel: PathBuf,
    /// The GPU code that it has.
    pub archs: Vec<String>,
    pub warnings: Vec<String>,
}

/// Writes the finished wheel into `folder`. It prints nothing, since the result is stored.
pub fn finish(raw_wheel: &Path, finishing: &Finishing, folder: &Path) -> Result<Finished> {
    let target = finishing.cell.target();
    files::create_dir(folder)?;
    let scratch = files::temporary_folder(folder)?;
    let mut wheel = RawWheel::read(raw_wheel, target.system, finishing.build_folders, scratch.path())?;
    if target.system.is_linux() {
        search_paths::mend(&mut wheel, finishing)?;
    }
    let audited = audit::wheel(&wheel.binaries(), target);
    let mut warnings = audited.warnings.clone();
    warnings.extend(gpu_code::check(&wheel, &audited, finishing)?);

    let mut name = wheel.name.clone();
    let mut built_for = BuiltFor::AnyTorch;
    if !wheel.is_pure() {
        let mut core = Headers::parse(&wheel.info_text("METADATA")?);
        let torch = metadata::torch_version(finishing)?;
        metadata::require_torch(&mut core, &torch, target.torch)?;
        if finishing.has_local_version {
            name.version = metadata::add_local_version(&mut core, target)?;
        }
        name.platform.clone_from(&audited.platform);
        let mut tags = Headers::parse(&wheel.info_text("WHEEL")?);
        tags.set("Tag", name.tags());
        wheel.replace_info("METADATA", &core.to_string())?;
        wheel.replace_info("WHEEL", &tags.to_string())?;
        built_for = BuiltFor::Torch { variant: target.name(), version: torch };
    }
    warnings.extend(traces::warning(&wheel.with_build_paths()));

    let path = folder.join(name.to_string());
    wheel.write(&path, &name.version, &built_for)?;
    Ok(Finished { wheel: path, archs: gpu_code::names(&audited.gpu_code), warnings })
}
