//! Makes a project of source files that have no `setup.py`, as `torch.utils.cpp_extension.load_inline` would take them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    binding,
    options::PortOptions,
    original::{Build, Files, Original},
};
use crate::{
    backend::Language,
    cxx::{self, Token, includes},
    plan::{NAME_MACRO, pybind11::MODULE_MACRO},
    platform::{Backend, Version},
    project::{
        layout::PROJECT,
        listening::{Heard, Library, Source, Unit},
    },
    support::{Error, Result, digest::Sha256, error::nearest, files, git, relative, text, ui},
};

const TRACK_HINT: &str = "if it holds no secret, run `git add --force` on it in the project, and port again";
const EXTENSION_HEADER: &str = "#include <torch/extension.h>\n";
/// What `torch.utils.cpp_extension` gives the GPU's compiler.
const CUDA_FLAGS: &str = "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__ \
    -D__CUDA_NO_HALF2_OPERATORS__";
const HIP_FLAGS: &str = "-DCUDA_HAS_FP16=1 -D__HIP_NO_HALF_OPERATORS__=1 -D__HIP_NO_HALF_CONVERSIONS__=1";
/// A function with one of these words before its name is not for Python to call.
const NOT_BOUND: [&str; 8] = ["static", "inline", "template", "__global__", "__device__", "operator", "=", "typedef"];

/// `paths` are files or folders. `installed` becomes an empty folder, since there is no Python.
pub fn read(paths: &[PathBuf], module: &str, options: &PortOptions, installed: &Path) -> Result<Original> {
    let (root, found) = find(paths)?;
    let mut ignored = git::ignored(&root)?;
    // The rules of a repository that ignores all the sources were not written for them.
    if !root.join(".git").exists() && found.iter().all(|name| ignored.contains(name)) {
        ignored = git::ignored_by_own_rules(&root)?;
    }
    let (left_out, sources): (Vec<_>, Vec<_>) = found.into_iter().partition(|name| ignored.contains(name));
    if sources.is_empty() {
        return Err(Error::new(format!("git ignores {}", left_out.join(", "))).hint(TRACK_HINT));
    }
    if !left_out.is_empty() {
        ui::notice(format_args!("what git ignores is not copied: {}", left_out.join(", ")));
    }
    let left_out = ignored.iter().map(|name| root.join(name)).collect();
    let mut original = Original { folder: root.clone(), root, left_out, builds: Vec::new() };
    let texts = bound_texts(&original.root, &sources, module, &options.functions)?;

    let has = |ending: &str| sources.iter().any(|name| name.ends_with(ending));
    let natural = [(".cu", Backend::Cuda), (".hip", Backend::Rocm)].into_iter().find(|(ending, _)| has(ending));
    let usual = [natural.map_or(Backend::Cpu, |(_, backend)| backend)];
    files::create_dir(installed)?;
    for &backend in if options.backends.is_empty() { &usual } else { &options.backends[..] } {
        let mut heard = Heard { installed: installed.to_owned(), ..Heard::default() };
        let mut library = Library { paths: vec![format!("{module}.so")], ..Library::default() };
        for (name, text) in sources.iter().zip(&texts) {
            let (language, flags) = match backend {
                _ if name.ends_with(".c") => (Language::C, ""),
                // Torch hipifies every source of such an extension, and the builder only those for the GPU.
                Backend::Rocm if natural.is_some() => (Language::Hip, HIP_FLAGS),
                Backend::Cuda if is_cuda_or_hip(name) => (Language::Cuda, CUDA_FLAGS),
                _ if is_cuda_or_hip(name) => continue,
                _ => (Language::Cxx, ""),
            };
            let mut files = BTreeMap::new();
            for (name, text) in with_headers(&original, name, text)? {
                files.insert(format!("{PROJECT}/{name}"), Sha256::of(&text));
                heard.contents.insert(Sha256::of(&text), text);
            }
            let source =
                Source { path: format!("{PROJECT}/{name}"), language: Some(language), files, ..Source::default() };
            let flags = format!("-O3 -D{NAME_MACRO}={module} {flags}");
            let flags = flags.split_whitespace().map(str::to_owned).collect();
            library.units.push(Unit { source, flags, is_optional: false });
        }
        heard.libraries.push(library);
        original.builds.push(Build { backend, torch: Version::new(2, 0), default_archs: [].into(), heard });
    }
    Ok(original)
}

fn bound_texts(root: &Path, sources: &[String], module: &str, wanted: &[String]) -> Result<Vec<Vec<u8>>> {
    let mut texts = Vec::new();
    let mut modules = Vec::new();
    let mut has_ops = false;
    for name in sources {
        let text = files::read(&root.join(name))?;
        if text.contains(&0) {
            return Err(Error::new(format!("{name} is not text, or is in UTF-16")).hint("save it as UTF-8"));
        }
        let tokens = cxx::tokens(&text);
        modules.extend(tokens.iter().any(|token| token.is(MODULE_MACRO)).then(|| name.clone()));
        has_ops |= !binding::blocks(&tokens).is_empty();
        texts.push(with_usual_includes(name, &text, &tokens));
    }
    if modules.len() > 1 {
        let message = format!("{} are several extensions, each with a {MODULE_MACRO}", modules.join(", "));
        return Err(Error::new(message).hint("name the files of one"));
    }
    if !wanted.is_empty() || (modules.is_empty() && !has_ops) {
        bind(sources, &mut texts, module, wanted)?;
    }
    Ok(texts)
}

pub fn is_source(path: &Path) -> bool {
    Language::of_path(&files::name(path)).is_some_and(|language| !language.is_assembly())
}

fn is_cuda_or_hip(path: &str) -> bool {
    Language::of_path(path).is_some_and(Language::is_for_gpu)
}

/// The folder that holds all the sources, and their paths in it. C++ comes first.
fn find(paths: &[PathBuf]) -> Result<(PathBuf, Vec<String>)> {
    let mut found = Vec::new();
    for path in paths {
        let real = files::canonical(path)?;
        let all = if real.is_dir() { files::entries(&real)? } else { vec![real] };
        found.extend(all.into_iter().filter(|path| is_source(path)));
    }
    let Some(first) = found.first() else {
        return Err(Error::new(format!("{} has no setup.py, and no .cpp or .cu file", paths[0].display()))
            .hint("name the folder of setup.py, or the source files themselves"));
    };
    let folder = first.ancestors().skip(1).find(|folder| found.iter().all(|path| path.starts_with(folder)));
    let folder =
        folder.ok_or_else(|| Error::new("the sources are on different drives").hint("put them in one folder"))?;
    let name = |path: &PathBuf| path.strip_prefix(folder).unwrap_or(path).to_string_lossy().replace('\\', "/");
    let mut names: Vec<String> = found.iter().map(name).collect();
    names.sort_by_key(|name| (is_cuda_or_hip(name), name.clone()));
    names.dedup();
    Ok((folder.to_owned(), names))
}

/// A source and the files that it includes, as far as the folder has them.
fn with_headers(original: &Original, source: &str, text: &[u8]) -> Result<Files> {
    let mut found = BTreeMap::from([(source.to_owned(), text.to_vec())]);
    let mut pending = vec![source.to_owned()];
    while let Some(name) = pending.pop() {
        for (header, _) in includes::scan(&found[&name]).names {
            let path = original.root.join(relative::folder_of(&name)).join(&header);
            let target = relative::join(relative::folder_of(&name), &header);
            if !path.is_file() || target.as_ref().is_some_and(|target| found.contains_key(target)) {
                continue;
            }
            let Some(target) = target.filter(|target| original.may_take(&original.root.join(target))) else {
                let message = format!("{name} needs {header}, which git ignores or which is outside the folder");
                return Err(Error::new(message).hint(TRACK_HINT));
            };
            found.insert(target.clone(), files::read(&path)?);
            pending.push(target);
        }
    }
    Ok(found)
}

/// `load_inline` puts torch's headers in front of each source.
fn with_usual_includes(name: &str, bytes: &[u8], tokens: &[Token]) -> Vec<u8> {
    let included = includes::scan(bytes).names;
    let has_torch = included.iter().any(|(name, _)| ["torch/", "ATen/"].iter().any(|start| name.starts_with(start)));
    let uses_torch = tokens.iter().any(|token| token.is("torch") || token.is("at") || token.is(MODULE_MACRO));
    let for_cuda = if name.ends_with(".cu") { "#include <cuda.h>\n#include <cuda_runtime.h>\n" } else { "" };
    let whole = [EXTENSION_HEADER.as_bytes(), for_cuda.as_bytes(), text::without_mark(bytes)].concat();
    if has_torch || !uses_torch { bytes.to_vec() } else { whole }
}

/// Adds a binding for each function to the first source that declares it.
/// With none `wanted`, binds the functions that take or return a tensor.
fn bind(sources: &[String], texts: &mut [Vec<u8>], module: &str, wanted: &[String]) -> Result<()> {
    let mut bound: Vec<String> = Vec::new();
    let mut seen: Vec<String> = Vec::new();
    // As for `load_inline`, what the C++ declares is the interface, and the other functions of the GPU's sources are not.
    let is_interface = |name: &String| !is_cuda_or_hip(name);
    for (source, text) in sources.iter().zip(texts).filter(|(source, _)| !source.ends_with(".c")) {
        let takes_any =
            wanted.is_empty() && (is_interface(source) || seen.is_empty() || !sources.iter().any(is_interface));
        let mut lines = String::new();
        for (name, has_tensor) in functions(&cxx::tokens(text)) {
            if !bound.contains(&name) && (wanted.contains(&name) || (takes_any && has_tensor)) {
                lines += &format!("  m.def(\"{name}\", &{name});\n");
                bound.push(name.clone());
            }
            seen.push(name);
        }
        if !lines.is_empty() {
            text.extend(format!("\n{EXTENSION_HEADER}\n{MODULE_MACRO}({module}, m) {{\n{lines}}}\n").bytes());
        }
    }
    if let Some(missing) = wanted.iter().find(|name| !bound.contains(name)) {
        let hint = nearest(missing, seen.iter().map(String::as_str))
            .map_or_else(|| format!("they have: {}", seen.join(", ")), |name| format!("did you mean `{name}`?"));
        return Err(Error::new(format!("the sources have no function `{missing}` outside a namespace")).hint(hint));
    }
    if bound.is_empty() {
        return Err(Error::new("the sources bind nothing, and have no function that takes or returns a tensor")
            .hint("name the functions that Python is to call with --functions"));
    }
    ui::status("Binding", bound.join(", "));
    Ok(())
}

/// The plain functions that are declared outside any braces, each with whether it takes or returns a tensor.
fn functions(tokens: &[Token]) -> Vec<(String, bool)> {
    let code = cxx::code(tokens);
    let mut found = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    for (index, &token) in code.iter().enumerate() {
        let head = &code[start..index];
        if depth == 0
            && matches!(token, "{" | ";")
            && let Some(opening @ 2..) = head.iter().position(|&token| token == "(")
            && !head[..opening].iter().any(|token| NOT_BOUND.contains(token))
            && head[opening - 2] != "::"
        {
            found.push((head[opening - 1].to_owned(), head.contains(&"Tensor")));
        }
        depth = (depth + usize::from(token == "{")).saturating_sub(usize::from(token == "}"));
        if depth == 0 && matches!(token, "}" | ";") {
            start = index + 1;
        }
    }
    found
}
