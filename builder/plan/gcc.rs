//! The compile and link lines that every backend starts from.

use super::{
    Language, Library, Recipe,
    backend::Context,
    units::{Group, mounted},
};
use crate::{
    catalogue::{Component, Row},
    target::{VariantName, Version},
};

fn compiler(row: &Row) -> String {
    format!("cc/bin/{}-g++", row.triple)
}

/// `headers` are the header libraries, with their folders.
pub fn compile(variant: VariantName, group: &Group, headers: &[(String, Component)], context: &Context) -> Recipe {
    let mut recipe = Recipe::new(Language::Cxx, compiler(context.row));
    recipe.trim = !context.options.full_headers;
    let defines = ["Py_LIMITED_API=3", "NDEBUG", "USE_DISTRIBUTED", "USE_C10D_GLOO", "USE_RPC", "USE_TENSORPIPE"];
    recipe.defines = defines.map(str::to_owned).into();
    if let VariantName::StableAbi { abi, .. } = variant {
        let target = u64::from(abi.major) << 56 | u64::from(abi.minor) << 48;
        recipe.defines.push(format!("TORCH_TARGET_VERSION={target:#x}"));
    }
    recipe.includes = group.includes.iter().map(|folder| mounted("src", folder)).collect();
    let system = ["overlay", "python/include/python3.12", "torch/include", "torch/include/torch/csrc/api/include"];
    recipe.system_includes = system.map(str::to_owned).into();
    for (mount, component) in headers {
        recipe.system_includes.extend(component.include.iter().map(|folder| mounted(mount, folder)));
    }
    let standard = if context.row.torch < Version::new(2, 12) { "-std=gnu++17" } else { "-std=gnu++20" };
    let flags = [
        "-O3",
        standard,
        "-fPIC",
        // Otherwise two loaded kernels would share their inline functions' statics.
        "-fno-gnu-unique",
        // These two keep the toolchain's real place out of `__FILE__` and debug information.
        "-no-canonical-prefixes",
        "-fno-canonical-system-headers",
    ];
    recipe.flags = flags.map(str::to_owned).into();
    recipe
}

pub fn link(row: &Row, backend_libraries: Vec<Library>) -> Recipe {
    let file = |path: &str| Library::File(path.to_owned());
    let flag = |flag: &str| Library::Flag(flag.to_owned());
    let mut recipe = Recipe::new(Language::Link, compiler(row));
    let flags = ["-shared", "-nostdlib++", "-Wl,--exclude-libs,ALL", "-Wl,-z,noexecstack", "-Wl,-z,relro"];
    recipe.flags = flags.map(str::to_owned).into();
    // GCC 7's libraries first, as manylinux_2_28 has them; what they lack comes from the static ones.
    recipe.libraries = vec![
        flag("-Wl,--as-needed"),
        file("cc/baseline/lib/libstdc++.so.6"),
        flag("-l:libstdc++.a"),
        file("cc/baseline/lib/libgcc_s.so.1"),
        flag("-lgcc"),
    ];
    recipe.libraries.extend(["-lm", "-lpthread", "-ldl", "-lrt", "-lc", "-Wl,--no-as-needed"].map(flag));
    // Always needed: OpenMP and CUDA's math libraries are found through what these load.
    recipe.libraries.extend(["torch/lib/libtorch_cpu.so", "torch/lib/libc10.so"].map(file));
    recipe.libraries.extend(backend_libraries);
    recipe.libraries.push(flag("-Wl,--as-needed"));
    recipe
}
