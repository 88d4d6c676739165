//! Runs a project's build with compilers that only listen, and says what its libraries are made of.
//!
//! A build may need what it compiles: to try the compiler, or to generate a source. So it is run again, with real
//! compiles of the sources that have not gone into the wheel.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use super::{
    Cell, backend_run,
    build::Builder,
    wrapper::listener::{self, CALLS, CONTENTS, Call, Input, Product, REAL},
};
use crate::{
    backend::Language,
    kernel::manifest::flags::{self, Dialect},
    publish::wheel::Headers,
    support::{Error, Result, digest::Sha256, files},
    toolchain::wheels,
};

pub use listener::Source;

/// One run finds the sources that are needed, and the next may find more.
const MOST_RUNS: usize = 5;

/// What a build has made.
#[derive(Default)]
pub struct Heard {
    /// The unpacked wheel.
    pub installed: PathBuf,
    /// The wheel's `METADATA`.
    pub metadata: Headers,
    pub libraries: Vec<Library>,
    /// Whether it has linked a library, in its wheel or not.
    pub has_linked: bool,
    /// Of the files that the units read.
    pub contents: HashMap<Sha256, Vec<u8>>,
    /// The variables that the project's code has read.
    pub variables: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Library {
    /// Its paths in the wheel. There is at least one.
    pub paths: Vec<String>,
    /// In the order in which their statics are initialised.
    pub units: Vec<Unit>,
    pub link_flags: Vec<String>,
    pub prebuilt: Vec<String>,
    /// Whether another library of the wheel is linked with it.
    pub is_needed: bool,
}

#[derive(Clone, Default)]
pub struct Unit {
    pub source: Source,
    pub flags: Vec<String>,
    /// Whether it is linked only if something uses it.
    pub is_optional: bool,
}

impl Builder<'_> {
    /// `folder` is an empty one in the service's scratch folder. The wheel is unpacked into `installed`.
    pub fn listen(&self, cell: &Cell, folder: &Path, installed: &Path) -> Result<Heard> {
        let mut real = BTreeSet::new();
        for number in 0..MOST_RUNS {
            let folder = folder.join(number.to_string());
            let notes = folder.join("listening");
            files::create_dir(&notes)?;
            real.iter().try_for_each(|source: &Sha256| files::write(&notes.join(REAL).join(source.to_string()), ""))?;
            let (_, run) = self.run_with_requirements(cell, &folder, Some(&notes))?;
            let calls = Calls::read(&notes)?;
            let known = real.len();

            if !run.finished.status.success() {
                let programs = calls.0.values().filter(|call| call.product == Product::Program && !call.is_real);
                real.extend(programs.flat_map(|call| calls.library(call).units).map(|unit| hash_of(&unit.source)));
                if real.len() == known {
                    return Err(self.failure(cell, &run));
                }
                continue;
            }
            files::remove(installed)?;
            let wheel = backend_run::wheel(&run.out)?;
            unpack(&wheel, installed)?;
            let libraries = calls.libraries_in(installed)?;
            let sources = || libraries.iter().flat_map(|library| &library.units).map(|unit| &unit.source);
            let shipped: BTreeSet<Sha256> = sources().map(hash_of).collect();
            real.extend(calls.pretended_sources().filter(|source| !shipped.contains(source)));
            if real.len() > known {
                continue;
            }

            let mut contents = HashMap::new();
            for sha256 in sources().flat_map(|source| source.files.values().copied()).collect::<BTreeSet<_>>() {
                let bytes = listener::read_hashed(&notes.join(CONTENTS), sha256);
                contents.insert(sha256, bytes.ok_or_else(|| Error::new("the build has changed the wrappers' notes"))?);
            }
            let has_linked = calls.0.values().any(|call| call.product == Product::Library);
            let variables = run.answer.variables;
            let metadata = Headers::parse(&wheels::metadata(&wheel)?);
            return Ok(Heard { installed: installed.to_owned(), metadata, libraries, has_linked, contents, variables });
        }
        Err(Error::new(format!("each run of the build for {cell} compiles new sources that its wheel does not have"))
            .hint("`kernel-builder wheel` builds the project as it is"))
    }
}

/// GCC's link-time optimiser makes one object of its units, which initialises them from the last to the first. The
/// linker puts that object where the first of them stood.
fn order_as_optimised(units: &mut Vec<Unit>) {
    let is_optimised = |unit: &Unit| match unit.source.language {
        Some(language @ (Language::C | Language::Cxx | Language::Cuda)) => {
            lto_switch(&unit.flags, language.dialect()) == Some(true)
        }
        _ => false,
    };
    let Some(first) = units.iter().position(is_optimised) else { return };
    let (optimised, plain): (Vec<Unit>, Vec<Unit>) = units.drain(first..).partition(is_optimised);
    units.extend(optimised.into_iter().rev().chain(plain));
}

fn lto_switch(entries: &[String], dialect: Dialect) -> Option<bool> {
    flags::lto_switch(&flags::spelled_out(entries, dialect))
}

fn hash_of(source: &Source) -> Sha256 {
    source.files[&source.path]
}

fn unpack(wheel: &Path, folder: &Path) -> Result<()> {
    let unpacked = zip::ZipArchive::new(files::open(wheel)?).and_then(|mut archive| archive.extract(folder));
    unpacked.map_err(|cause| Error::new(format!("cannot unpack {}: {cause}", files::name(wheel))))
}

/// By their ids. An id is a hash that covers those of the inputs, so no call leads back to itself.
struct Calls(BTreeMap<Sha256, Call>);

impl Calls {
    fn read(notes: &Path) -> Result<Self> {
        let ids = files::entries(&notes.join(CALLS))?.into_iter().filter_map(|path| files::name(&path).parse().ok());
        let is_whole = |input: &Input| !matches!(input, Input::Source(it) if !it.files.contains_key(&it.path));
        let calls = ids.filter_map(|id| Some((id, Call::read(notes, id)?)));
        Ok(Self(calls.filter(|(_, call)| call.inputs.iter().all(is_whole)).collect()))
    }

    fn pretended_sources(&self) -> impl Iterator<Item = Sha256> {
        let inputs = self.0.values().filter(|call| !call.is_real).flat_map(|call| &call.inputs);
        inputs.filter_map(|input| if let Input::Source(source) = input { Some(hash_of(source)) } else { None })
    }

    /// Those that others need come first, as they are loaded.
    fn libraries_in(&self, installed: &Path) -> Result<Vec<Library>> {
        let mut paths: BTreeMap<Sha256, Vec<String>> = BTreeMap::new();
        for path in files::walk(installed)? {
            files::refuse_outside(installed, &installed.join(&path))?;
            let bytes = files::read(&installed.join(&path))?;
            let is_link = |id: &Sha256| self.0.get(id).is_some_and(|call| call.product == Product::Library);
            if let Some(id) = listener::marks(&bytes).into_iter().rfind(is_link) {
                paths.entry(id).or_default().push(path);
            }
        }
        let inputs: Vec<&Input> = paths.keys().flat_map(|id| &self.0[id].inputs).collect();
        let mut libraries = Vec::new();
        for (id, paths) in paths {
            let is_needed = inputs.iter().any(|input| matches!(input, Input::Made { call, .. } if *call == id));
            libraries.push(Library { paths, is_needed, ..self.library(&self.0[&id]) });
        }
        libraries.sort_by(|first, second| second.is_needed.cmp(&first.is_needed).then(first.paths.cmp(&second.paths)));
        Ok(libraries)
    }

    fn library(&self, link: &Call) -> Library {
        let mut library = Library { link_flags: link.flags.clone(), ..Library::default() };
        self.add_inputs(link, false, &mut library, &mut BTreeSet::new());
        if lto_switch(&link.flags, Dialect::Gnu) != Some(false) {
            order_as_optimised(&mut library.units);
        }
        library
    }

    /// The link of GPU code takes the same objects as the last link, so each call counts once.
    fn add_inputs(&self, call: &Call, is_optional: bool, library: &mut Library, seen: &mut BTreeSet<Sha256>) {
        for input in &call.inputs {
            match input {
                Input::Source(source) => {
                    library.units.push(Unit { source: source.clone(), flags: call.flags.clone(), is_optional });
                }
                Input::Made { call: id, is_optional: is_member } => {
                    if let Some(made) = self.0.get(id).filter(|made| made.product == Product::Object)
                        && seen.insert(*id)
                    {
                        self.add_inputs(made, is_optional || *is_member, library, seen);
                    }
                }
                Input::Prebuilt(path) => library.prebuilt.push(path.clone()),
            }
        }
    }
}
