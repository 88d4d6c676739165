//! The header libraries that `depends` names: those that the catalogue pins, and one that we write ourselves.

use std::sync::LazyLock;

use super::{Catalogue, Component};
use crate::{platform::Compute, support::assets};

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
    /// The header library for an entry of `depends`. Some have a release for each toolkit.
    pub fn library(&self, name: &str, compute: Compute) -> Option<&Component> {
        if name == STABLE_ABI_SHIM.name {
            return Some(&STABLE_ABI_SHIM);
        }
        self.components.get(name).or_else(|| self.components.get(&format!("{name}-{compute}")))
    }
}
