//! The pinned compilers as a build finds them: wrappers under the usual names, and the toolkit as if it were installed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::{
    launcher::Launcher,
    layout::{self, Mount, Place},
    wrapper::{Folders, Kind, RealProgram, SETUP_FILE, Setup, Toolset},
};
use crate::{
    action::{Input, SHELL, SYSTEM_LIBRARIES},
    backend::{self, Flavour, Pinned, Toolchain, installation::Installation, strings},
    cache::once,
    run::local::sandbox,
    support::{Error, Result, digest::Sha256, files, relative},
    toolchain::{
        Check, Toolchains,
        catalogue::{Component, Exports},
    },
};

/// Raise it when the folder that [`Compilers::get`] makes would come out otherwise.
const FORMAT: u32 = 4;
/// The wrappers of GCC, each with its kind and the real program's name.
const GCC_NAMES: [(&str, Kind, &str); 4] =
    [("cc", Kind::Gcc, "gcc"), ("gcc", Kind::Gcc, "gcc"), ("c++", Kind::Gxx, "g++"), ("g++", Kind::Gxx, "g++")];
const BINUTILS: &str = "addr2line ar as c++filt cpp gcc-ar gcc-nm gcc-ranlib ld ld.bfd nm objcopy objdump ranlib readelf size strings strip";
/// The component whose libraries are newer than any that GCC's programs need. It also has CMake and Ninja.
const RUNTIME_MOUNT: &str = "cmake";
const LTO_MOUNT: &str = "lto";
const RUNTIME_LIBRARIES: [&str; 3] = ["libgcc_s.so.1", "libgomp.so.1", "libstdc++.so.6"];
/// These keep the toolchain's real place out of `__FILE__` and debug information.
const RELATIVE_NAMES: [&str; 2] = ["-no-canonical-prefixes", "-fno-canonical-system-headers"];

pub struct Compilers {
    /// Its folders are the pinned headers. The caller adds Python's, torch's and the build's own.
    pub toolset: Toolset,
    /// For the build.
    pub variables: BTreeMap<String, String>,
    /// The folders that go in front of its `PATH`.
    pub path: Vec<String>,
    /// What a sandbox needs for all this.
    pub mounts: Vec<Mount>,
}

/// The parts of the toolchain, and where the build will see each.
struct Parts<'a> {
    toolchain: &'a Toolchain,
    pinned: &'a Pinned,
    installation: Option<&'static Installation>,
    /// By the names that actions know them as.
    real: BTreeMap<String, PathBuf>,
    /// The mounts that are merged into the toolkit.
    additions: Vec<String>,
    /// The folder that is made of them, on this machine.
    folder: PathBuf,
    place: Place,
}

/// All that a build needs of the catalogue beside Python and torch.
pub fn components(toolchains: &Toolchains, toolchain: &Toolchain) -> Result<BTreeMap<String, Component>> {
    let pinned = pinned(toolchain)?;
    let catalogue = toolchains.catalogue;
    let compute = toolchain.target.compute;
    let mut components = pinned.components.clone();
    components.remove("python");
    for (name, _) in backend::required(compute.backend)?.header_libraries {
        components.extend(catalogue.library(name, compute).map(|library| ((*name).to_owned(), library.clone())));
    }
    components
        .extend(Exports::of(compute, pinned.host).map(|exports| (Exports::MOUNT.to_owned(), exports.component())));
    components.insert(LTO_MOUNT.to_owned(), pinned.optimiser());
    components.insert(RUNTIME_MOUNT.to_owned(), catalogue.tool("cmake")?.clone());
    components.extend(catalogue.tool("bash").ok().map(|bash| (SHELL.to_owned(), bash.clone())));
    Ok(components)
}

fn pinned(toolchain: &Toolchain) -> Result<&Pinned> {
    let target = toolchain.target;
    toolchain.pinned().filter(|pinned| pinned.host == target.system).ok_or_else(|| {
        Error::new(format!(
            "a project's build runs what it compiles, so {} is built only on {}",
            target.name(),
            target.system
        ))
    })
}

impl Compilers {
    pub fn get(toolchains: &Toolchains, toolchain: &Toolchain, place: Place) -> Result<Self> {
        let mut components = components(toolchains, toolchain)?;
        if place == Place::Here {
            // The build has its own torch.
            components.retain(|mount, _| !mount.starts_with("torch"));
        }
        toolchains.prefetch(components.values(), Check::Intact);
        let installation = backend::required(toolchain.target.compute.backend)?.installation;
        let is_addition = |mount: &&String| {
            let is_apart = ["cc", "libraries", "ocloc", LTO_MOUNT, RUNTIME_MOUNT, SHELL].contains(&mount.as_str());
            !is_apart && !mount.starts_with("torch") && installation.is_some_and(|toolkit| toolkit.mount != *mount)
        };
        let launcher = Launcher::find(place)?;
        let ids: Vec<_> =
            components.iter().filter(|(mount, _)| !mount.starts_with("torch")).map(|(_, it)| it.id()).collect();
        let name = format!("compilers-{}", Sha256::of_value(&(FORMAT, ids, &launcher.command)).short(12));
        let parts = Parts {
            toolchain,
            pinned: pinned(toolchain)?,
            installation,
            real: toolchains.mounts(&components, Check::Intact)?,
            additions: components.keys().filter(is_addition).cloned().collect(),
            folder: files::resolve(&once::environments(toolchains.cache))?.join(&name),
            place,
        };
        once::folder(toolchains.cache, &name, |_| parts.write(&launcher))?;

        let shell = components.remove(SHELL).map(|bash| Input::toolchain(&bash));
        components.retain(|mount, _| ![LTO_MOUNT, RUNTIME_MOUNT, Exports::MOUNT].contains(&mount.as_str()));
        let mut inputs: Vec<_> =
            components.iter().map(|(mount, part)| (mount.clone(), Input::toolchain(part))).collect();
        if toolchain.compiler.flavour == Flavour::Clang {
            // hipcc starts Clang through a shell.
            inputs.extend(shell.clone().map(|shell| (SHELL.to_owned(), shell)));
        }
        let toolset = Toolset {
            inputs,
            shell,
            python_for_gpu: None,
            environment: toolchain.environment.clone(),
            folders: parts.pinned_folders(),
            source_folder: if place == Place::Sandbox { "." } else { "" },
        };
        let mut compilers = Self {
            toolset,
            variables: BTreeMap::new(),
            path: vec![parts.seen("wrappers/bin")],
            mounts: [parts.mounts(), launcher.mounts].concat(),
        };
        if let Some(installation) = installation {
            compilers.path.push(parts.seen("toolkit/bin"));
            compilers
                .variables
                .extend(installation.home_variables.iter().map(|&it| (it.into(), parts.seen("toolkit"))));
        }
        Ok(compilers)
    }
}

impl Parts<'_> {
    /// Where the build sees `path`, which starts with a mount or with one of the folders that are made here.
    fn seen(&self, path: &str) -> String {
        let (top, rest) = path.split_once('/').unwrap_or((path, ""));
        match (self.place, self.real.get(top)) {
            // Compilers and projects record the toolkit's folder, so it is where users have theirs.
            (Place::Sandbox, _) if let (Some(toolkit), "toolkit") = (self.installation, top) => {
                path.replacen(top, toolkit.usual_folder, 1)
            }
            (Place::Sandbox, _) => format!("{}/{path}", layout::ROOT),
            (Place::Here, Some(folder)) => {
                let folder = folder.canonicalize().unwrap_or_else(|_| folder.clone());
                folder.join(rest).display().to_string().trim_end_matches('/').to_owned()
            }
            (Place::Here, None) => self.folder.join(path).display().to_string(),
        }
    }

    /// The folder of the toolkit that has `include/` and `lib/`, as an action knows it.
    fn toolkit_target(&self) -> &str {
        self.toolchain.toolkit.includes.first().map_or("", |include| relative::folder_of(include))
    }

    /// The same, below the toolkit.
    fn target_in_toolkit(&self) -> &str {
        self.toolkit_target().split_once('/').map_or(".", |(_, rest)| rest)
    }

    fn pinned_folders(&self) -> Folders {
        let mut folders = Folders { pinned: vec![(self.seen("cc"), strings(["cc"]))], ..Folders::default() };
        if self.installation.is_some() {
            let include = relative::join("toolkit", &format!("{}/include", self.target_in_toolkit()));
            let include = self.seen(&include.unwrap_or_default());
            let added = self.additions.iter().filter(|mount| self.real[*mount].join("include").is_dir());
            let places = [self.toolkit_target()].into_iter().chain(added.map(String::as_str));
            folders.pinned.push((include.clone(), places.map(|place| format!("{place}/include")).collect()));
            folders.implicit = Some(include);
        }
        folders
    }

    fn mounts(&self) -> Vec<Mount> {
        let shown = |real: PathBuf, seen: String| Mount::ReadOnly { real, seen };
        let mut mounts = vec![
            shown(self.folder.join("system"), "/lib64".to_owned()),
            shown(self.folder.join("system"), format!("/{SYSTEM_LIBRARIES}")),
            shown(self.folder.join("wrappers"), self.seen("wrappers")),
        ];
        for mount in ["cc", "libraries", "ocloc", LTO_MOUNT] {
            mounts.extend(self.real.get(mount).map(|real| shown(real.clone(), self.seen(mount))));
        }
        if self.installation.is_some() {
            mounts.push(shown(self.folder.join("toolkit"), self.seen("toolkit")));
        }
        mounts
    }

    fn write(&self, launcher: &Launcher) -> Result<()> {
        let wrappers = self.folder.join("wrappers");
        let mut programs: BTreeMap<String, RealProgram> =
            GCC_NAMES.iter().map(|&(name, kind, real)| (name.to_owned(), self.gcc(kind, real))).collect();
        for name in programs.keys() {
            launcher.write_script(&wrappers.join("bin").join(name), &self.seen("wrappers"), name)?;
        }
        for name in BINUTILS.split(' ') {
            let real = self.seen(&format!("cc/bin/{}-{name}", self.pinned.triple));
            files::symlink(real.as_ref(), &wrappers.join("bin").join(name))?;
        }
        if let Some(installation) = self.installation {
            let toolkit = self.folder.join("toolkit");
            self.write_toolkit(installation, &toolkit)?;
            for &name in installation.compilers.iter().filter(|name| toolkit.join("bin").join(name).exists()) {
                let path = toolkit.join("bin").join(name);
                files::rename(&path, &path.with_added_extension("real"))?;
                launcher.write_script(&path, &self.seen("wrappers"), name)?;
                programs.insert(name.to_owned(), self.vendors(installation, name));
            }
        }
        let mut link_flags = self.write_link_libraries(&wrappers.join("lib"))?;
        let of_toolkit = self.installation.map(|it| format!("-L{}/{}", self.seen("toolkit"), it.link_folder));
        link_flags.extend(of_toolkit);
        let socket = (self.place == Place::Sandbox).then(|| layout::SOCKET.to_owned());
        let setup = serde_json::to_vec(&Setup { programs, socket, link_flags }).expect("the keys are strings");
        files::write(&wrappers.join(SETUP_FILE), setup)?;

        // What programs run on in the sandbox, those that the build makes included.
        let system = self.folder.join("system");
        sandbox::system_libraries(&self.real["cc"]).iter().try_for_each(|glibc| link_tree(glibc, &system))?;
        RUNTIME_LIBRARIES.iter().try_for_each(|name| self.link_runtime(name, &system.join(name)))
    }

    fn link_runtime(&self, name: &str, to: &Path) -> Result<()> {
        files::link_or_copy(&files::canonical(&self.real[RUNTIME_MOUNT].join("lib").join(name))?, to)
    }

    /// Has a link take the old libraries of manylinux_2_28, and from the static ones what those lack. Returns its flags.
    fn write_link_libraries(&self, folder: &Path) -> Result<Vec<String>> {
        let old = |name: &str| format!("\"{}\"", self.seen(&format!("cc/baseline/lib/{name}")));
        // There is no old libgcc_s for aarch64, so that one supplies only what the static library lacks.
        let unwinder = format!("-lgcc {}", old("libgcc_s.so.1"));
        let scripts = [
            ("libstdc++.so", format!("GROUP ( {} -l:libstdc++.a )", old("libstdc++.so.6"))),
            (
                "libgcc_s.so",
                format!(
                    "GROUP ( {} )",
                    if cfg!(target_arch = "aarch64") { unwinder } else { old("libgcc_s.so.1") + " -lgcc" }
                ),
            ),
            ("libatomic.so", "INPUT ( -l:libatomic.a )".to_owned()),
        ];
        scripts.iter().try_for_each(|(name, script)| files::write(&folder.join(name), script))?;
        // Torch loads the one OpenMP of the process. GCC has only a static one, which would be a second.
        self.link_runtime("libgomp.so.1", &folder.join("libgomp.so"))?;
        Ok(vec![
            format!("-L{}", self.seen("wrappers/lib")),
            format!("-B{}/", self.seen(&format!("{LTO_MOUNT}/libexec/gcc"))),
            "-Wl,--exclude-libs,libstdc++.a:libatomic.a".to_owned(),
        ])
    }

    fn write_toolkit(&self, installation: &Installation, toolkit: &Path) -> Result<()> {
        link_tree(&self.real[installation.mount], toolkit)?;
        let target = toolkit.join(self.target_in_toolkit());
        for mount in &self.additions {
            let to = if mount == Exports::MOUNT { target.join("lib") } else { target.clone() };
            link_tree(&self.real[mount], &to)?;
        }
        (installation.complete)(toolkit, self.target_in_toolkit())
    }

    /// The options that keep the sandbox's paths out of an object.
    fn file_name_flags(&self) -> Vec<String> {
        let folders = if self.place == Place::Sandbox { &[layout::ROOT, layout::PROJECT][..] } else { &[] };
        folders.iter().map(|folder| format!("-ffile-prefix-map={folder}/=")).collect()
    }

    fn gcc(&self, kind: Kind, name: &str) -> RealProgram {
        let program = format!("cc/bin/{}-{name}", self.pinned.triple);
        RealProgram {
            kind,
            path: self.seen(&program),
            called_as: self.seen(&program),
            flags: self.file_name_flags(),
            variables: BTreeMap::new(),
            in_action: [vec![program], strings(RELATIVE_NAMES)].concat(),
        }
    }

    fn vendors(&self, installation: &Installation, name: &str) -> RealProgram {
        let called_as = self.seen(&format!("toolkit/bin/{name}"));
        let program = vec![format!("{}/bin/{name}", installation.mount)];
        let mut variables = self.toolchain.environment.clone();
        variables.remove("PATH");
        for list in variables.values_mut() {
            *list = list.split(':').map(|folder| self.seen(folder)).collect::<Vec<_>>().join(":");
        }
        let path = format!("{called_as}.real");
        if self.toolchain.compiler.flavour == Flavour::Clang {
            let flags = [self.pinned.clang_flags(&self.seen("cc")), self.file_name_flags()].concat();
            let in_action = [program, self.pinned.clang_flags("cc"), strings([RELATIVE_NAMES[0]])].concat();
            return RealProgram { kind: Kind::Clang, path, called_as, flags, variables, in_action };
        }
        let host = vec![
            format!("-ccbin={}", self.toolchain.compiler.program),
            format!("-Xcompiler={}", RELATIVE_NAMES.join(",")),
        ];
        RealProgram {
            kind: Kind::Nvcc,
            path,
            called_as,
            flags: Vec::new(),
            variables,
            in_action: [program, host].concat(),
        }
    }
}

/// Adds the files of `from` to `to`, at no cost in space.
fn link_tree(from: &Path, to: &Path) -> Result<()> {
    for name in files::walk(from)? {
        let (original, copy) = (from.join(&name), to.join(&name));
        match fs::read_link(&original) {
            Ok(target) => files::remove(&copy).and_then(|()| files::symlink(&target, &copy))?,
            Err(_) => files::link_or_copy(&original, &copy)?,
        }
    }
    Ok(())
}
