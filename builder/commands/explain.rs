//! `explain`: which built variant the loader would take.

use std::path::PathBuf;

use clap::Args;

use crate::{
    develop::{built, interpreter::Interpreter},
    support::{Error, Result, files, ui},
    target::{
        Capability, Compute, System, Version,
        loader::{self, Runtime},
    },
};

/// Assumed where torch is described and not asked. Only names with a `cpython` part can need more.
const USUAL_PYTHON: Version = Version::new(3, 12);

#[derive(Args)]
pub struct Arguments {
    /// The kernel's folder, or the folder of its variants
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The user's torch, such as 2.13 [default: that of --python]
    #[arg(long, value_name = "VERSION", value_parser = release, requires = "toolkit")]
    torch: Option<Version>,
    /// What that torch is built for: cpu, metal, or such as cuda-13.0, rocm-7.2 or xpu-2026.0
    #[arg(long, value_parser = toolkit)]
    toolkit: Option<Compute>,
    /// The GPU's CUDA capability or ROCm architecture, such as 9.0 or gfx942
    #[arg(long, value_name = "ARCH", value_parser = gpu)]
    gpu: Option<String>,
    /// The user's system
    #[arg(long, default_value_t = System::host())]
    system: System,
    /// Ask this Python for what is not given [default: the one on PATH]
    #[arg(long, value_name = "PYTHON", conflicts_with = "torch")]
    python: Option<PathBuf>,
}

/// Also as torch prints it: `2.13.0+cu130`.
fn release(text: &str) -> Result<Version, String> {
    Version::leading(text).map_or_else(|| text.parse(), Ok)
}

fn toolkit(text: &str) -> Result<Compute, String> {
    let compute = text.parse::<Compute>().ok().filter(|compute| compute.is_complete());
    compute.ok_or_else(|| "write it like cpu, cuda-13.0, rocm-7.2 or xpu-2026.0".to_owned())
}

fn gpu(text: &str) -> Result<String, String> {
    if text.starts_with("gfx") { Ok(text.to_owned()) } else { text.parse().map(|it: Capability| it.to_string()) }
}

impl Arguments {
    fn runtime(&self) -> Result<Runtime> {
        let (system, gpu) = (self.system, self.gpu.clone());
        if let (Some(torch), Some(compute)) = (self.torch, self.toolkit) {
            let (python, cxx11_abi, free_threaded, tvm_ffi, has_mlx) = (USUAL_PYTHON, true, false, None, false);
            return Ok(Runtime { torch, compute, system, cxx11_abi, python, free_threaded, tvm_ffi, has_mlx, gpu });
        }
        let python = self.python.as_deref().map_or_else(Interpreter::usual, Interpreter::find);
        let found = (python.and_then(|python| python.runtime()))
            .map_err(|error| error.hint("or describe the machine, such as --torch 2.13 --toolkit cuda-13.0"))?;
        Ok(Runtime { compute: self.toolkit.unwrap_or(found.compute), system, gpu: gpu.or(found.gpu), ..found })
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut offers = built::offers(&arguments.dir)?;
    offers.sort_by_key(|(_, offer)| offer.rank());
    let runtime = arguments.runtime()?;
    let Runtime { torch, compute, system, gpu, .. } = &runtime;
    let on_gpu = gpu.as_ref().map(|gpu| format!(", GPU {gpu}")).unwrap_or_default();
    ui::status("Machine", format_args!("torch {torch} for {compute} on {system}{on_gpu}"));

    let mut taken = None;
    for (folder, offer) in &offers {
        let name = files::name(folder);
        match (offer.refusal(&runtime), &taken) {
            (Some(reason), _) => ui::status("Refused", format_args!("{name}: {reason}")),
            (None, Some((_, first))) => ui::status("Passed over", format_args!("{name}: the loader prefers {first}")),
            (None, None) => taken = Some((folder, name)),
        }
    }
    let Some((folder, name)) = taken else {
        let error = Error::new(format!("the loader takes no variant under torch {torch} for {compute}"))
            .hint("`kernel-builder list-variants` shows what the pin builds, and `lock --update` moves it");
        let has_cpu = offers.iter().any(|(_, offer)| runtime.on_cpu().takes(offer));
        return Err(if has_cpu { error.hint("it takes the CPU variant only if given backend=\"cpu\"") } else { error });
    };
    let archs = built::archs(folder)?;
    if let Some(gpu) = gpu.as_ref().filter(|gpu| !loader::fits(&archs, gpu)) {
        return Err(Error::new(format!("the loader takes {name}, and then refuses it for GPU {gpu}"))
            .note(format!("it is built for {}", archs.join(" ")))
            .hint("add the GPU to `cuda-capabilities` or `rocm-archs`; the loader tries no second variant"));
    }
    ui::data(name);
    Ok(())
}
