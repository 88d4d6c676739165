//! Says a unit's real command line as a section does: flags, include folders and GPU architectures.
//!
//! The builder puts its own flags first. So a section also has what undoes those that the project's build lacks.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;

use super::{
    draft::{Draft, WHEEL_HINT},
    modules::Linked,
    original::in_kernel,
};
use crate::{
    backend::{Language, cuda, instructions, standard_of_torch},
    cxx::search::has_word,
    kernel::manifest::flags::{self, Dialect, Flag, Flags, name_of},
    platform::Capability,
    project::{layout::ROOT, listening::Unit},
};

const LIMITED_API: &str = "Py_LIMITED_API";
/// The builder decides these for each variant.
const OWN_MACROS: &str = "Py_LIMITED_API _GLIBCXX_USE_CXX11_ABI TORCH_EXTENSION_NAME NDEBUG";
/// Torch's build gives these for its own headers, some in only some releases.
const TORCHS_MACROS: &str = "TORCH_API_INCLUDE_EXTENSION_H PYBIND11_COMPILER_TYPE PYBIND11_STDLIB PYBIND11_BUILD_ABI";
/// The builder may define these, and a project's build does not.
const ADDED_MACROS: &str = "CPU_KERNEL CUDA_KERNEL ROCM_KERNEL XPU_KERNEL USE_CUDA USE_XPU ENABLE_FP8 USE_DISTRIBUTED \
    USE_RPC USE_TENSORPIPE USE_C10D_GLOO USE_C10D_NCCL USE_NVSHMEM ONNX_NAMESPACE";
const TORCH_WORDS: &str = "torch ATen c10";
const THREAD_WORDS: &str = "parallel_for parallel_reduce";
/// How the macros and the functions of a processor's optional instructions start.
const INSTRUCTION_SETS: [&str; 7] = ["__AVX", "__SSE", "__FMA", "__F16C", "__ARM_FEATURE", "_mm256_", "_mm512_"];
/// The options that the builder gives anyway, or that change no code.
const NEEDLESS: &str = "-fPIC -fpic -fdiagnostics-color --expt-relaxed-constexpr --expt-extended-lambda --threads -pipe \
    -w -forward-unknown-to-host-compiler -pthread -fno-merge-constants -flto -fno-fat-lto-objects -fsycl -fsycl-targets \
    -pedantic -l -s -shared --resource-usage";
/// Each variant links the ones that it has.
const OWN_LIBRARIES: &str = "c10 c10_cuda c10_hip c10_xpu torch torch_cpu torch_cuda torch_hip torch_xpu torch_python \
    cudart cudart_static cudadevrt amdhip64 sycl python3 stdc++ gomp pthread rt m dl c";

#[derive(Clone, Default, PartialEq)]
pub struct UnitFlags {
    pub flags: Vec<String>,
    pub include: Vec<String>,
    /// As `cuda-capabilities` or `rocm-archs` spells them.
    pub archs: BTreeSet<String>,
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Those of each of the library's units.
pub fn of_units(linked: &Linked, draft: &mut Draft) -> Vec<UnitFlags> {
    let clues = [TORCHS_MACROS, ADDED_MACROS, TORCH_WORDS, THREAD_WORDS, LIMITED_API].join(" ");
    let clues_in = |text| clues.split(' ').filter(|word| has_word(text, word)).collect();
    let by_file: BTreeMap<&str, Vec<&str>> = linked.files.iter().map(|(&path, text)| (path, clues_in(text))).collect();
    let of_unit = |unit: &Unit| {
        let mentioned = unit.source.files.keys().filter_map(|path| by_file.get(path.as_str())).flatten();
        translate(unit, &mentioned.copied().collect(), linked, draft)
    };
    linked.library.units.iter().map(of_unit).collect()
}

/// `mentioned` are the words that decide a flag, as far as the unit's files have them.
fn translate(unit: &Unit, mentioned: &BTreeSet<&str>, linked: &Linked, draft: &mut Draft) -> UnitFlags {
    let language = unit.source.language.unwrap_or_default();
    let mut entries = unit.flags.clone();
    // Torch hands the host's compiler the flags that it gives Intel's too.
    entries.retain(|entry| !entry.starts_with("-fsycl-host-compiler"));
    let mut own = UnitFlags::default();
    let mut defined = BTreeSet::new();
    let mut for_archs = Vec::new();
    let mut standard = (language == Language::Cxx).then_some("gnu++17");
    // nvcc's level is only for the code that launches kernels.
    let mut level = if language.is_for_gpu() { "-O3" } else { "-O0" };
    for Flag { name, value, entries } in flags::parse(&entries, language.dialect()) {
        let is_read = linked.files.keys().any(|file| file.strip_prefix(value).is_some_and(|it| it.starts_with('/')));
        let folder = in_kernel(value).filter(|_| is_read);
        match name {
            "-I" => own.include.extend(folder),
            "-isystem" | "-iquote" | "-idirafter" => {
                own.flags.extend(folder.into_iter().flat_map(|it| [name.into(), it]))
            }
            "-include" | "-imacros" => {
                // The builder has torch's and the toolkit's headers on the include path.
                let path = match value.split_once("/include/") {
                    Some((_, name)) if !linked.files.contains_key(value) => name.to_owned(),
                    _ => in_kernel(value).unwrap_or(value.to_owned()),
                };
                own.flags.extend([name.to_owned(), path]);
            }
            "-gencode" | "--generate-code" | "-arch" | "--gpu-architecture" | "-code" | "--gpu-code" => {
                for_archs.push(entries.join("="));
            }
            "--offload-arch" | "--amdgpu-target" => own.archs.extend(value.split([',', ';']).map(str::to_owned)),
            "-std" | "--std" => standard = Some(value),
            _ if name.starts_with("-O") && value.is_empty() => level = name,
            "-D" | "-U" => {
                let word = name_of(value);
                defined.retain(|it| *it != word);
                defined.extend((name == "-D").then_some(word));
                let is_unread = is_in(TORCHS_MACROS, word) && !mentioned.contains(word);
                if !is_unread && !is_in(OWN_MACROS, word) && can_ship(&entries.concat(), linked, draft) {
                    own.flags.push(format!("{name}{value}"));
                }
            }
            _ => {
                let options = flags::spelled_out(entries, language.dialect());
                if !options.iter().all(|it| is_needless(it)) && options.iter().all(|it| can_ship(it, linked, draft)) {
                    own.flags.extend_from_slice(entries);
                }
            }
        }
    }
    own.archs.extend(capabilities(&for_archs, draft).iter().map(ToString::to_string));

    // The builder gives the standard that each torch needs. A project cannot ask torch's headers for an older one.
    let mentions = |words| mentioned.iter().any(|word| is_in(words, word));
    if let Some(standard) = standard.filter(|it| *it != format!("c++{}", standard_of_torch(linked.build.torch))) {
        let is_old = standard.split_once("++").is_some_and(|(_, year)| year <= "20" || year == "2a");
        if !is_old || !mentions(TORCH_WORDS) {
            own.flags.push(format!("-std={standard}"));
        }
    }
    own.flags.extend((level != "-O3").then(|| level.to_owned()));
    let added = ADDED_MACROS.split(' ').filter(|name| mentioned.contains(name)).chain(["NDEBUG"]);
    own.flags.extend(added.filter(|name| !defined.contains(name)).map(|name| format!("-U{name}")));
    let has_openmp =
        flags::spelled_out(&own.flags, language.dialect()).iter().any(|it| name_of(it).ends_with("openmp"));
    if mentions(TORCH_WORDS) && mentions(THREAD_WORDS) && !has_openmp {
        own.flags.push(if language == Language::Cuda { "-Xcompiler=-fno-openmp" } else { "-fno-openmp" }.to_owned());
    }
    if mentions(LIMITED_API) && !defined.contains(LIMITED_API) {
        draft.refuse(LIMITED_API, format!("the sources look at {LIMITED_API}, which a kernel always has"), WHEEL_HINT);
    }
    own
}

/// The flags of the link that a kernel needs. Planning refuses a library that it cannot have.
pub fn of_link(linked: &Linked) -> Vec<String> {
    let Flags { mut libraries, linker, .. } = Flags::sort(&linked.library.link_flags, Dialect::Gnu);
    libraries.retain(|name| !is_in(OWN_LIBRARIES, name) && !name.starts_with("python3."));
    let mut kept: Vec<String> = libraries.iter().map(|name| format!("-l{name}")).collect();
    // These options of the linker change which code runs.
    let mut items = linker.iter().flat_map(|list| list.split([',', '='])).filter(|item| *item != "-Wl");
    while let Some(item) = items.next() {
        match item.trim_start_matches('-') {
            "wrap" => kept.extend(items.next().map(|name| format!("-Wl,--wrap={name}"))),
            "defsym" => {
                kept.extend(items.next().zip(items.next()).map(|(new, old)| format!("-Wl,--defsym={new}={old}")))
            }
            "muldefs" | "allow-multiple-definition" => kept.push("-Wl,-z,muldefs".to_owned()),
            _ => {}
        }
    }
    kept.dedup();
    kept
}

fn can_ship(option: &str, linked: &Linked, draft: &mut Draft) -> bool {
    let message = if instructions::is_native(option) {
        draft.notice("`-march=native` is left out, since a kernel runs on other machines: floats may round otherwise");
        let asks = |text: &&[u8]| INSTRUCTION_SETS.iter().any(|start| memmem::find(text, start.as_bytes()).is_some());
        if !linked.files.values().any(asks) {
            return false;
        }
        format!("`{option}` is for one machine's processor, and the sources ask what that has")
    } else if option.contains(ROOT) {
        format!("`{option}` names a path of the project's build")
    } else if let Some(refusal) = flags::refusal(option, false) {
        refusal.message().to_owned()
    } else {
        return true;
    };
    draft.refuse(name_of(option), message, &format!("it is left out of build.toml; {WHEEL_HINT}"));
    false
}

/// What nvcc builds for `options`, which are its `-gencode`, `-arch` and `-code`.
fn capabilities(options: &[String], draft: &mut Draft) -> Vec<Capability> {
    let first_in = |text: &str| Capability::from_code(text.split(',').next()?.rsplit_once('_')?.1);
    let last = |names| options.iter().rfind(|option| is_in(names, name_of(option)));
    let (arch, code) = (last("-arch --gpu-architecture"), last("-code --gpu-code"));
    // By itself, `-arch` gives PTX too.
    let mut found = Vec::from_iter(arch.filter(|_| code.is_none()).and_then(|it| Some(first_in(it)?.with_ptx(true))));
    for option in options {
        let source = if Some(option) == code { arch.unwrap_or(option) } else { option };
        for image in cuda::images_of(option) {
            let Some((source, built)) = first_in(source).zip(first_in(image)) else { continue };
            if source.version != built.version {
                draft.refuse(image, format!("`{option}` builds one GPU's code for another"), WHEEL_HINT);
            }
            // The features are those of the virtual architecture, as in `arch=compute_100f,code=sm_100`.
            found.push(Capability { features: source.features, ptx: image.starts_with("compute_"), ..built });
        }
    }
    cuda::archs::merge(found)
}

fn is_needless(option: &str) -> bool {
    let is_warning = option.starts_with("-W") && !["-Wp,", "-Wa,"].iter().any(|start| option.starts_with(start));
    let is_debug_level = option.strip_prefix("-g").is_some_and(|rest| rest.len() < 2 || rest.starts_with("dwarf"));
    is_warning || is_debug_level || is_in(NEEDLESS, name_of(option).trim_matches('\'')) || option.starts_with("-L")
}
