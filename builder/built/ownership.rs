//! Tells what a build may replace or remove in its output folder from what belongs to the user.

use std::path::Path;

use super::{
    discover,
    metadata::{self, Metadata},
};
use crate::support::{Error, Result, files, written};

/// The release that wrote no record of a variant's sources. Upstream's first with provenance is much later.
const RELEASE_WITHOUT_RECORD: &str = "0.1.0";

/// Whether this program wrote the metadata.
pub fn is_ours(metadata: &Metadata) -> bool {
    let builder = metadata.provenance.as_ref().map(|provenance| &provenance.kernel_builder);
    metadata.built_from.is_some()
        || builder.is_some_and(|builder| builder.version == RELEASE_WITHOUT_RECORD && builder.revision.is_none())
}

/// Fails unless a new variant of the kernel named `kernel` may take the place of `path`.
pub fn check_variant(path: &Path, kernel: &str) -> Result<()> {
    if path.symlink_metadata().is_err() || (path.is_dir() && is_replaceable(path, kernel)?) {
        return Ok(());
    }
    Err(in_the_way(path, "a variant"))
}

fn is_replaceable(folder: &Path, kernel: &str) -> Result<bool> {
    if let Ok(metadata) = Metadata::read(folder) {
        // Another builder's variant of this kernel is what a build is there to renew, unless someone has edited it.
        let is_untouched = |digest: &metadata::Digest| digest.differences(folder).is_ok_and(|found| found.is_empty());
        return Ok(is_ours(&metadata) || (metadata.is_of(kernel) && metadata.digest.as_ref().is_some_and(is_untouched)));
    }
    let has_lost_metadata = written::is_ours(&folder.join("_ops.py"));
    Ok(has_lost_metadata || files::walk(folder)?.iter().all(|name| metadata::is_bytecode(name)))
}

/// The metadata of the variants in `folder`, as far as it can be read.
pub fn variants_in(folder: &Path) -> Result<Vec<Metadata>> {
    Ok(discover::variants_in(folder)?.iter().filter_map(|variant| Metadata::read(variant).ok()).collect())
}

/// The error for a `path` that is not ours, where `wanted` should go.
pub fn in_the_way(path: &Path, wanted: &str) -> Error {
    Error::new(format!("{} is in the way of {wanted}, and is not as kernel-builder would have left it", path.display()))
        .hint("move or remove it, or give another folder with --out")
}
