//! What a project is made of, however we have learned it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    built::extras,
    platform::{Backend, Version},
    project::{
        layout::{PROJECT, ROOT, TEMPORARY},
        listening::Heard,
    },
    support::{Result, files, relative},
};

/// The folders of a kernel that have a meaning of their own, and what a project's namesakes are called.
const RENAMED: [(&str, &str); 2] = [("build", "generated"), ("result", "generated-result")];
const GPU_LIBRARIES: [&str; 4] = ["-lc10_cuda", "-lc10_hip", "-lc10_xpu", "-lcudart"];

/// Contents, by their paths.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Original {
    /// The user's folder, which is only read. It has no links in its path.
    pub root: PathBuf,
    /// Where the build starts. It is `root`, or below it.
    pub folder: PathBuf,
    /// The files and folders that git ignores, and the links that lead out. People keep credentials in such files.
    pub left_out: Vec<PathBuf>,
    /// There is at least one.
    pub builds: Vec<Build>,
}

/// The project as it is built for one backend.
pub struct Build {
    pub backend: Backend,
    pub torch: Version,
    /// The architectures that it was offered, if they are the builder's default.
    pub default_archs: BTreeSet<String>,
    pub heard: Heard,
}

impl Original {
    /// The build that the name, requirements and Python files are taken from.
    pub fn main(&self) -> &Build {
        self.builds.iter().find(|build| build.backend != Backend::Cpu).unwrap_or(&self.builds[0])
    }

    /// Whether the port may take `path`, and the file that it links to.
    pub fn may_take(&self, path: &Path) -> bool {
        let is_taken =
            |path: &Path| path.starts_with(&self.root) && !self.left_out.iter().any(|it| path.starts_with(it));
        is_taken(path) && path.canonicalize().is_ok_and(|real| is_taken(&real))
    }

    pub fn licences(&self) -> Result<Files> {
        let paths = [extras::licences(&self.root)?, extras::licences(&self.folder)?].concat();
        paths.iter().filter(|it| self.may_take(it)).map(|path| Ok((files::name(path), files::read(path)?))).collect()
    }
}

impl Build {
    /// Whether it needs the toolkit of a GPU.
    pub fn is_for_gpu(&self) -> bool {
        self.heard.libraries.iter().any(|library| {
            library.units.iter().any(|unit| unit.source.language.is_some_and(|it| it.is_for_gpu()))
                || library.link_flags.iter().any(|flag| GPU_LIBRARIES.iter().any(|name| flag.starts_with(name)))
        })
    }
}

/// `pkg._C` of `pkg/_C.abi3.so`.
pub fn module_name(path: &str) -> String {
    let name = relative::name_of(path);
    path[..path.len() - name.len()].replace('/', ".") + top_of(name)
}

/// The first part of a dotted name or of a path.
pub fn top_of(name: &str) -> &str {
    name.split(['.', '/']).next().unwrap_or(name)
}

/// Where the kernel has a file or folder of the build's sandbox. The name must not depend on the run or the Python.
pub fn in_kernel(path: &str) -> Option<String> {
    let below = |folder: &str| path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let own = if let Some(rest) = below(PROJECT) {
        let mut parts: Vec<&str> = rest.split('/').skip(1).collect();
        if let Some((_, name)) = RENAMED.iter().find(|(name, _)| parts.first() == Some(name)) {
            parts[0] = name;
            for part in parts.iter_mut().filter(|part| part.contains("-cpython-") || part.starts_with("cp3")) {
                *part = "temp";
            }
        }
        parts.join("/")
    } else if let Some(rest) = below(TEMPORARY) {
        // The first folder has a random name.
        ["generated", "temp"].into_iter().chain(rest.split('/').skip(2)).collect::<Vec<_>>().join("/")
    } else {
        let rest = below(ROOT)?;
        format!("third-party/{}", rest.split_once("/site-packages/").map_or(rest.trim_start_matches('/'), |(_, it)| it))
    };
    Some(if own.is_empty() { ".".to_owned() } else { own })
}
