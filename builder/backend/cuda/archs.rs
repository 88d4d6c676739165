//! Chooses the CUDA architectures of a section.
//!
//! A section names what it can be built for, often more than one compiler knows. Each GPU that runs the
//! toolkit's programs is served by the best entry that runs on it, and an entry that serves none is dropped.

use crate::platform::{Capability, Features, Version};

/// A GPU that runs the programs of CUDA 12.8, whose nvcc does not know it.
const LATER_BLACKWELL: Version = Version::new(12, 1);
/// It stands for the generations to come, which only PTX serves.
const FUTURE_GPU: Version = Version::new(99, 0);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ArchChoice {
    pub kept: Vec<Capability>,
    /// Each with the reason.
    pub dropped: Vec<(Capability, &'static str)>,
}

/// The GPUs that a release is for, if its compiler takes `supported`.
pub fn every_gpu(supported: &[Capability]) -> Vec<Version> {
    supported.iter().map(|arch| arch.version).chain([LATER_BLACKWELL, FUTURE_GPU]).collect()
}

/// Whether doing without `dropped` leaves a GPU with no code, although it runs the toolkit's programs, and so torch.
pub fn leaves_gap(dropped: Capability, kept: &[Capability], supported: &[Capability]) -> bool {
    let is_served = |gpu| kept.iter().any(|arch| arch.runs_on(gpu));
    let loses_ptx = dropped.runs_on(FUTURE_GPU) && !is_served(FUTURE_GPU);
    dropped.best_among(supported).is_some() && (loses_ptx || !is_served(dropped.version))
}

/// `supported` is what the compiler takes; `gpus` is what to serve.
pub fn choose(requested: &[Capability], supported: &[Capability], gpus: &[Version]) -> ArchChoice {
    let requested = merge(requested.iter().copied());
    let usable: Vec<Capability> =
        requested.iter().copied().filter(|arch| supported.contains(&arch.with_ptx(false))).collect();
    let servers: Vec<_> = usable.iter().copied().filter(|arch| arch.ptx || !has_family_twin(*arch, &usable)).collect();
    let is_specific = |arch: &Capability| arch.features != Features::Baseline;
    let mut kept = Vec::new();
    for &gpu in gpus {
        let specific: Vec<_> = usable.iter().filter(|arch| is_specific(arch) && arch.version == gpu).collect();
        if specific.is_empty() {
            for features in [Features::Baseline, Features::Family] {
                kept.extend(servers.iter().rfind(|arch| arch.features == features && arch.runs_on(gpu)));
            }
        }
        kept.extend(specific);
    }
    let kept = merge(kept);
    let dropped = requested.into_iter().filter(|arch| !kept.contains(arch));
    let reason =
        |arch| if usable.contains(&arch) { "another entry serves its GPUs" } else { "this nvcc does not have it" };
    ArchChoice { dropped: dropped.map(|arch| (arch, reason(arch))).collect(), kept }
}

/// nvcc refuses machine code for `10.0` beside that for `10.0f`, which runs on the same GPUs.
pub fn has_family_twin(arch: Capability, archs: &[Capability]) -> bool {
    arch.features == Features::Baseline
        && archs.iter().any(|other| (other.version, other.features) == (arch.version, Features::Family))
}

/// Sorted, with `9.0` folded into `9.0+PTX`.
pub fn merge(archs: impl IntoIterator<Item = Capability>) -> Vec<Capability> {
    let mut all: Vec<Capability> = archs.into_iter().collect();
    all.sort();
    all.dedup_by(|later, earlier| {
        let same = later.with_ptx(false) == earlier.with_ptx(false);
        earlier.ptx |= same && later.ptx;
        same
    });
    all
}

/// What a toolkit builds for. Its nvcc has `listed` only the architectures without a suffix.
pub fn of_toolkit(listed: &str, toolkit: Version) -> Vec<Capability> {
    let mut all = Vec::new();
    for number in listed.split_whitespace().filter_map(|code| code.strip_prefix("sm_")?.parse::<u32>().ok()) {
        let version = Version::new(number / 10, number % 10);
        let mut add = |features| all.push(Capability { version, features, ptx: false });
        add(Features::Baseline);
        if version.major >= 9 && toolkit.major >= 12 {
            add(Features::Architecture);
        }
        if version.major >= 10 && toolkit >= Version::new(12, 9) {
            add(Features::Family);
        }
    }
    all.sort();
    all
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};

    use super::*;
    use crate::toolchain::catalogue::Catalogue;

    fn supported(cuda: &str) -> &'static [Capability] {
        &Catalogue::embedded().rows.iter().find(|row| row.compute.to_string() == format!("cuda-{cuda}")).unwrap().archs
    }

    fn kept(requested: &str, cuda: &str) -> String {
        let requested: Vec<Capability> = requested.split(' ').map(|arch| arch.parse().unwrap()).collect();
        let kept = choose(&requested, supported(cuda), &every_gpu(supported(cuda))).kept;
        kept.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_toolkit_builds_what_it_can() {
        for (requested, expected) in [
            ("8.0 9.0 10.0 12.0", ["8.0 9.0", "8.0 9.0 10.0 12.0", "8.0 9.0 10.0 12.0"]),
            ("9.0 9.0a", ["9.0a", "9.0a", "9.0a"]),
            ("10.0 10.0a", ["", "10.0 10.0a", "10.0 10.0a"]),
            ("12.0 12.0a", ["", "12.0 12.0a", "12.0 12.0a"]),
            ("9.0+PTX 9.0a", ["9.0+PTX 9.0a", "9.0+PTX 9.0a", "9.0+PTX 9.0a"]),
            ("10.1 12.0a", ["", "10.1 12.0a", "12.0a"]),
            ("8.9+PTX 12.0f", ["8.9+PTX", "8.9+PTX", "8.9+PTX 12.0f"]),
            ("8.0 12.0+PTX 12.0f", ["8.0", "8.0 12.0+PTX", "8.0 12.0+PTX 12.0f"]),
            ("9.0+PTX 9.0 10.0", ["9.0+PTX", "9.0+PTX 10.0", "9.0+PTX 10.0"]),
            ("10.0 10.3 11.8 12.1", ["", "10.0", "10.0 10.3 12.1"]),
            ("7.0 7.5", ["7.0 7.5", "7.0 7.5", "7.5"]),
            ("10.0 10.0f", ["", "10.0", "10.0f"]),
            ("10.3a", ["", "", "10.3a"]),
        ] {
            assert_eq!(["12.6", "12.8", "13.0"].map(|cuda| kept(requested, cuda)), expected, "{requested}");
        }
    }

    #[test]
    fn the_suffixes_that_we_add_are_those_of_the_pinned_toolkits() {
        for row in Catalogue::embedded().rows.iter().filter(|row| !row.archs.is_empty()) {
            let plain = row.archs.iter().filter(|arch| arch.features == Features::Baseline);
            let listed: String = plain.map(|arch| format!("sm_{}\n", arch.code())).collect();
            assert_eq!(of_toolkit(&listed, row.compute.toolkit.unwrap()), row.archs, "{}", row.compute);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_entry_is_kept_or_explained(requested in subsequence(supported("12.9"), 0..12).prop_shuffle()) {
            let choice = choose(&requested, supported("13.0"), &every_gpu(supported("13.0")));
            prop_assert!(choice.kept.iter().all(|arch| supported("13.0").contains(arch)));
            let accounted = merge(choice.kept.iter().copied().chain(choice.dropped.iter().map(|(arch, _)| *arch)));
            prop_assert_eq!(accounted, merge(requested.iter().copied()));
            prop_assert_eq!(choice.kept.len() + choice.dropped.len(), requested.len());
        }
    }
}
