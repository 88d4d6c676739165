//! Turns a failed compile into its first error, and what to try.

use std::path::Path;

use crate::{
    backend,
    plan::{NAME_GUARD, NAME_MACRO, Plan, Unit, pybind11},
    platform::VariantName,
    support::{Error, error::Location, files, relative::join},
};

/// Lines shown before and after the error's own.
const CONTEXT: (usize, usize) = (3, 4);
const LONGEST_LINE: usize = 400;
const TOO_FAR: [&str; 2] = ["relocation truncated to fit", "overflow"];
const LINKERS_REASONS: [&str; 3] = [": multiple definition", ": undefined reference", ": relocation "];

/// `output` is the compiler's, or the linker's if there is no `unit`. `root` is the kernel's folder.
pub fn explain(root: &Path, plan: &Plan, unit: Option<&Unit>, output: &str) -> Error {
    let what = unit.map_or("cannot link".to_owned(), |unit| format!("cannot compile {}", unit.source));
    let excerpt = first_error(output);
    let error = Error::new(format!("{what} for {}", plan.variant)).note(as_authors_paths(&excerpt));
    let line = authors_line(output).map(|(path, line)| Location { path: root.join(path), line: Some(line) });
    let whole_unit = unit.map(|unit| Location { path: root.join(&unit.source), line: None });
    let error = error.located(line.or(whole_unit));
    hint(root, plan, unit, &excerpt).into_iter().fold(error, Error::hint)
}

fn is_error(line: &str) -> bool {
    let markers = [": error", ": fatal error", ": catastrophic error", "fatal   :", "error   :"];
    // The linker says why in a line that does not have the word, and GCC then only says that it failed.
    let is_linkers = (["/ld: ", "-ld: ", "/ld.bfd: "].iter().any(|name| line.contains(name))
        && !line.contains(": warning")
        && !line.ends_with(':'))
        || LINKERS_REASONS.iter().any(|reason| line.contains(reason));
    let is_rusts = line.starts_with("error: ") || line.starts_with("error[");
    is_linkers || is_rusts || markers.iter().any(|marker| line.contains(marker))
}

/// Whether a line shows the source that a diagnostic is about.
fn is_excerpt(line: &str) -> bool {
    line.starts_with(' ') || line.trim_start_matches(|letter: char| letter.is_ascii_digit()).starts_with(" |")
}

pub fn first_error(output: &str) -> String {
    let lines: Vec<&str> = output.lines().collect();
    let (before, after) = CONTEXT;
    let range = match lines.iter().position(|line| is_error(line)) {
        Some(first) => {
            // GCC says first how it got there, and both compilers follow with indented source lines.
            let leads_in = |line: &&&str| line.contains(" from ") || line.contains(": In ") || line.ends_with(':');
            let start = first - lines[..first].iter().rev().take(before).take_while(leads_in).count();
            start..first + 1 + lines[first + 1..].iter().take(after).take_while(|line| is_excerpt(line)).count()
        }
        None => lines.len().saturating_sub(before + after)..lines.len(),
    };
    let shorten = |line: &&str| match line.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{} ...", &line[..end]),
        None => (*line).to_owned(),
    };
    lines[range].iter().map(shorten).collect::<Vec<_>>().join("\n")
}

/// The line of the first error or, if that is in a header of the toolchain, the author's line that led there.
fn authors_line(output: &str) -> Option<(String, usize)> {
    let lines: Vec<&str> = output.lines().collect();
    let (before, after) = lines.split_at(lines.iter().position(|line| is_error(line))?);
    // GCC tells the way before the error, and nvcc after it. Neither's account crosses another diagnostic.
    let is_account = |line: &&&str| !is_error(line) && !line.contains(": warning");
    let account = before.iter().rev().take_while(is_account).chain(after[1..].iter().take_while(is_account));
    after[..1].iter().chain(account).find_map(|line| place_in_sources(line))
}

/// Reads `src/a.cpp:3:` (GCC), `src/a.cu(3)` (nvcc, MSVC) and `at line 3 of src/a.cu` (nvcc).
fn place_in_sources(line: &str) -> Option<(String, usize)> {
    let line = line.replace('\\', "/");
    if let Some((number, path)) = line.rsplit_once(" at line ").and_then(|(_, rest)| rest.split_once(" of src/")) {
        return Some((path.trim_end().to_owned(), number.parse().ok()?));
    }
    let rest = line.strip_prefix("src/").or_else(|| Some(line.split_once(" from src/")?.1))?;
    rest.match_indices([':', '(']).find_map(|(start, opening)| {
        let after = &rest[start + 1..];
        let numbers = if opening == "(" { after.split_once("):")?.0 } else { after };
        Some((rest[..start].to_owned(), numbers.split([':', ',']).next()?.parse().ok()?))
    })
}

/// Without the `src/` of the build folder, paths are those of `build.toml`.
fn as_authors_paths(text: &str) -> String {
    let strip = |line: &str| {
        line.strip_prefix("src/").unwrap_or(line).replace(" from src/", " from ").replace("--> src/", "--> ")
    };
    text.lines().map(strip).collect::<Vec<_>>().join("\n")
}

fn hint(root: &Path, plan: &Plan, unit: Option<&Unit>, excerpt: &str) -> Option<String> {
    for line in excerpt.lines() {
        let Some((header, cause)) = line.split_once("fatal error: ").and_then(|(_, rest)| rest.rsplit_once(": "))
        else {
            continue;
        };
        match cause {
            "No such file or directory" | "Permission denied" => return Some(missing_header(root, plan, header)),
            "Too many levels of symbolic links" => return Some(withheld_header(header)),
            _ => {}
        }
    }
    let mentions = |words: &[&str]| words.iter().any(|word| excerpt.contains(word));

    let hint = if mentions(&[NAME_GUARD]) {
        &format!(
            "only a source that spells out {NAME_MACRO}, or includes a listed file that does, gets it: name it in a comment"
        )
    } else if unit.is_none() && mentions(&TOO_FAR) {
        "the library's code and data span more than 2 GB: build for fewer `cuda-capabilities`, \
         allocate large arrays at run time, or give their section `-mcmodel=medium`"
    } else if unit.is_none() && mentions(&["kernel_builder_create_module"]) {
        "a library needs `REGISTER_EXTENSION(TORCH_EXTENSION_NAME)` or `PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)` in \
         exactly one source, and not under an #if that is false"
    } else if unit.is_none() && mentions(&["multiple definition"]) {
        "define it in one source only, or make it `inline` or `static`"
    } else if mentions(&["pybind11", "'py'"]) {
        pybind11::WAY_OUT
    } else if mentions(&["PyTypeObject", "_typeobject"]) {
        "kernels are built for Python's limited API, which hides the fields of its objects: register ops with torch instead"
    } else if matches!(plan.variant, VariantName::StableAbi { .. })
        && mentions(&["TORCH_TARGET_VERSION", "TORCH_STABLE_ONLY"])
    {
        "a stable-ABI kernel may include only torch/csrc/stable/ and torch/headeronly/"
    } else {
        return backend::of(plan.variant.backend())?.hint(&plan.recipes[unit?.recipe], excerpt);
    };
    Some(hint.to_owned())
}

/// Only a flake's derivation ends so. Elsewhere the unit is tried again with every listed file.
fn withheld_header(header: &str) -> String {
    format!(
        "no #include of the kernel's leads to {header}, so `nix build` does not give it to this unit: include it in the source"
    )
}

fn missing_header(root: &Path, plan: &Plan, header: &str) -> String {
    if header.starts_with('/') {
        return "the compiler sees only listed files: copy that one into the kernel, and add it to `src` in build.toml"
            .to_owned();
    }
    let mut others = backend::ALL.into_iter().filter(|support| support.backend() != plan.variant.backend());
    let of_other_backend = others.find_map(|support| support.hint_for_header(header));
    let tail = join("", header.trim_start_matches(['.', '/'])).unwrap_or_default();
    let on_disk = files::walk(root).unwrap_or_default();
    let ends_in =
        |path: &str, tail: &str| !path.starts_with("build/") && format!("/{path}").ends_with(&format!("/{tail}"));
    let mut namesakes = on_disk.iter().filter(|path| ends_in(path, &tail));
    let in_other_case = on_disk.iter().find(|path| ends_in(&path.to_lowercase(), &tail.to_lowercase()));
    let is_listed = |path: &String| plan.native.as_ref().is_some_and(|native| native.files.contains_key(path));
    match (namesakes.clone().find(|path| !is_listed(path)), namesakes.next()) {
        (Some(path), _) => format!("the compiler sees only listed files: add \"{path}\" to `src` in build.toml"),
        (None, Some(path)) => {
            format!("{path} is listed, but not on the include path: add its folder to `include` in build.toml")
        }
        (None, None) if let Some(path) = in_other_case => format!("letter case matters: the file is {path}"),
        (None, None) if let Some(hint) = of_other_backend => hint.to_owned(),
        (None, None) if let Some(libraries) = offered_by(header) => {
            format!("add {libraries} to the section's `depends`")
        }
        (None, None) => {
            "list the header in `src`, or pin its library under [headers] in kernel-builder.toml".to_owned()
        }
    }
}

/// The values of `depends` that have such a header.
fn offered_by(header: &str) -> Option<&'static str> {
    match header.split('/').next()? {
        "cutlass" | "cute" => Some("a CUTLASS such as \"cutlass_4_5\", or for XPU \"sycl_tla\","),
        "torch_stable_abi_shim" => Some("\"torch-stable-abi-shim\""),
        _ => None,
    }
}
