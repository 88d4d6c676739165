//! The header libraries that `depends` names: those that the catalogue pins, and one that we write ourselves.

use std::sync::LazyLock;

use super::{Catalogue, Component};
use crate::{
    platform::{Backend, Compute, Version},
    support::assets,
};

/// Its files are part of this program, so it is no download. Their text is in its id, as an archive's hash would be.
static STABLE_ABI_SHIM: LazyLock<Component> = LazyLock::new(|| {
    let mut shim = Component {
        name: "torch-stable-abi-shim".to_owned(),
        include: vec!["include".to_owned()],
        ..Component::default()
    };
    for (path, text) in assets::under("headers/torch-stable-abi-shim/") {
        // A checkout on Windows may have other line endings, which must not change what a kernel is called.
        shim.written.insert(path.to_owned(), text.replace("\r\n", "\n"));
    }
    shim
});

impl Catalogue {
    /// The header library for an entry of `depends`. Some have a release for each toolkit, or for each
    /// major version of it. A toolkit that has none gets the newest earlier one of its major version.
    pub fn library(&self, name: &str, compute: Compute) -> Option<&Component> {
        if name == STABLE_ABI_SHIM.name {
            return Some(&STABLE_ABI_SHIM);
        }
        let mut names = vec![name.to_owned(), format!("{name}-{compute}")];
        if let (Backend::Cuda, Some(Version { major, minor })) = (compute.backend, compute.toolkit) {
            names.extend((0..minor).rev().map(|earlier| format!("{name}-cuda-{major}.{earlier}")));
            names.push(format!("{name}-cuda-{major}"));
        }
        names.iter().find_map(|name| self.components.get(name))
    }
}
