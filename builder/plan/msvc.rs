//! The compile and link lines of MSVC, and of compilers that take its options.

use crate::backend::{Language, LinkItem, PlanContext, Recipe, Syntax};

/// The warnings that torch's headers set off.
const SILENCED: [u16; 10] = [4018, 4067, 4068, 4190, 4244, 4251, 4267, 4275, 4624, 4819];

pub fn compile_flags(context: &PlanContext) -> Vec<String> {
    let standard = format!("/std:c++{}", context.standard());
    let mut flags = if context.options.debug { vec!["/Od", "/Z7"] } else { vec!["/O2"] };
    // `/MD` in a debug build too: torch's own libraries have that runtime.
    flags.extend([
        &standard,
        "/MD",
        "/EHsc",
        "/bigobj",
        "/permissive-",
        "/utf-8",
        "/Zc:__cplusplus",
        "/Zc:preprocessor",
    ]);
    flags.into_iter().map(str::to_owned).chain(SILENCED.map(|number| format!("/wd{number}"))).collect()
}

pub fn link(context: &PlanContext, needed: Vec<LinkItem>) -> Recipe {
    let compiler = &context.toolchain.compiler;
    let (syntax, mut flags) = if compiler.linker == compiler.program {
        (Syntax::Msvc, vec!["/LD", "/MD"])
    } else {
        (Syntax::MsvcLinker, vec!["/DLL", "/INCREMENTAL:NO", "/MANIFEST:NO"])
    };
    flags.extend(context.options.debug.then_some(if syntax == Syntax::Msvc { "/Z7" } else { "/DEBUG" }));
    let flags = flags.into_iter().map(str::to_owned).collect();
    Recipe { syntax, flags, libraries: needed, ..Recipe::new(Language::Link, compiler.linker.clone()) }
}
