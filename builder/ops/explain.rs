//! Which built variant the loader would take.

use std::path::PathBuf;

use crate::{
    built::metadata,
    platform::loader::{self, Offer, Runtime},
    support::{Error, Result, files, ui},
};

/// Says what becomes of each, and returns the name of the one that loads.
pub fn choice(mut offers: Vec<(PathBuf, Offer)>, runtime: &Runtime) -> Result<String> {
    offers.sort_by_key(|(_, offer)| offer.rank());

    let Runtime { torch, compute, system, gpu, .. } = runtime;
    let on_gpu = gpu.as_ref().map(|gpu| format!(", GPU {gpu}")).unwrap_or_default();
    ui::status("Machine", format_args!("torch {torch} for {compute} on {system}{on_gpu}"));

    let mut taken = None;
    for (folder, offer) in &offers {
        let name = files::name(folder);
        match (offer.refusal(runtime), &taken) {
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
    let archs = metadata::archs(folder)?;
    if let Some(gpu) = gpu.as_ref().filter(|gpu| !loader::fits(&archs, gpu)) {
        return Err(Error::new(format!("the loader takes {name}, and then refuses it for GPU {gpu}"))
            .note(format!("it is built for {}", archs.join(" ")))
            .hint("add the GPU to `cuda-capabilities` or `rocm-archs`; the loader tries no second variant"));
    }
    Ok(name)
}
