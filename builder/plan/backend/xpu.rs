//! The XPU backend. Intel's compiler compiles every file, and those of sections as SYCL.

use super::{Compiles, Context, Remarks, add_cxx_flags, cxx_language, device_flags};
use crate::{
    plan::{Language, Recipe, Syntax, units::Group},
    support::Result,
    target::Version,
};

/// The GPUs that get code ahead of time. Others compile the SPIR-V when they load it.
const DEVICES: &str = "pvc,xe-lpg,ats-m150";
const DEVICE_OPTIONS: &str = "-cl-intel-enable-auto-large-GRF-mode -cl-poison-unsupported-fp64-kernels -cl-intel-greater-than-4GB-buffer-required";
/// Intel's compiler has fast math unless it is told otherwise.
const EXACT_MATH: [&str; 4] = ["-fhonor-nans", "-fhonor-infinities", "-fno-associative-math", "-fno-approx-func"];

pub struct Xpu;

/// What both compiling and linking take.
fn sycl_flags(context: &Context) -> Vec<String> {
    let mut flags = vec!["-fsycl", "--offload-compress", "-fsycl-targets=spir64_gen,spir64"];
    if context.toolchain.entry.compute.toolkit >= Some(Version::new(2025, 3)) {
        flags.extend(["-foffload-fp32-prec-div", "-foffload-fp32-prec-sqrt"]);
    }
    flags.into_iter().map(str::to_owned).collect()
}

impl Compiles for Xpu {
    fn language(&self, extension: &str) -> Option<Language> {
        cxx_language(extension)
    }

    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &Context, remarks: &mut Remarks) -> Result<()> {
        recipe.defines.extend(["XPU_KERNEL", "USE_XPU"].map(str::to_owned));
        add_cxx_flags(recipe, group, remarks);
        if group.tables.iter().any(|table| table.section.is_some()) {
            recipe.flags.extend(sycl_flags(context));
            let prefix = if recipe.syntax == Syntax::Msvc { "/clang:" } else { "" };
            recipe.flags.extend(EXACT_MATH.map(|flag| format!("{prefix}{flag}")));
            recipe.flags.push("-fno-sycl-instrument-device-code".to_owned());
            recipe.flags.extend(device_flags(group).cloned());
        }
        Ok(())
    }

    fn torch_libraries(&self) -> &[&str] {
        &["torch_xpu", "c10_xpu"]
    }

    fn link_flags(&self, context: &Context) -> Vec<String> {
        let ahead_of_time =
            ["-Xsycl-target-backend=spir64_gen".to_owned(), format!("-device {DEVICES} -options '{DEVICE_OPTIONS}'")];
        sycl_flags(context).into_iter().chain(ahead_of_time).collect()
    }
}
