//! The JSON that `plan` and `list-variants` print.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    plan::Plan,
    support::ui,
    target::{Backend, System, VariantName, Version},
    variants::{Kernel, State, Variant},
};

#[derive(Serialize)]
struct Listing<'a> {
    kernel: &'a str,
    snapshot: &'a str,
    /// The file that chose the snapshot.
    pinned_by: Option<&'a str>,
    builder_revision: Option<&'a str>,
    variants: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: VariantName,
    backend: Backend,
    toolkit: Option<Version>,
    torch: Option<Version>,
    system: Option<System>,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(flatten)]
    plan: Option<Details<'a>>,
}

#[derive(Serialize)]
struct Details<'a> {
    id: &'a str,
    archs: Option<&'a [String]>,
    notices: &'a [String],
    toolchain: BTreeMap<&'a str, &'a str>,
    files: Vec<&'a str>,
    units: Units<'a>,
    link: Vec<String>,
}

/// Serialised as they are made: a large kernel's command lines would not fit in memory together.
struct Units<'a>(&'a Plan);

impl Serialize for Units<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Unit<'a> {
            source: &'a str,
            command: Vec<String>,
        }
        serializer.collect_seq(commands(self.0).map(|(source, command)| Unit { source, command }))
    }
}

/// Each source, with its command line.
pub fn commands(plan: &Plan) -> impl Iterator<Item = (&str, Vec<String>)> {
    plan.native
        .iter()
        .flat_map(move |native| native.units.iter().map(move |unit| (unit.source.as_str(), plan.command(native, unit))))
}

fn entry<'a>(variant: &'a Variant, plan: Option<&'a Plan>) -> Entry<'a> {
    Entry {
        name: variant.name,
        backend: variant.name.backend(),
        toolkit: variant.name.compute().toolkit,
        torch: variant.entry.map(|entry| entry.torch),
        system: variant.name.system(),
        status: match variant.state {
            State::Compiled(_) | State::Installed(_) | State::Noarch => "buildable",
            State::Skipped(_) => "skipped",
            State::LeftOut(_) => "left-out",
        },
        reason: variant.reason(),
        plan: plan.map(|plan| Details {
            id: &plan.id,
            archs: plan.package.archs.as_deref(),
            notices: &plan.notices,
            toolchain: plan
                .toolchain
                .iter()
                .map(|(mount, component)| (mount.as_str(), component.name.as_str()))
                .collect(),
            files: plan.package.copied.keys().chain(plan.package.generated.keys()).map(String::as_str).collect(),
            units: Units(plan),
            link: plan.link_command(),
        }),
    }
}

pub fn print<'a>(kernel: &Kernel, variants: impl Iterator<Item = (&'a Variant, Option<&'a Plan>)>) {
    let variants = variants.map(|(variant, plan)| entry(variant, plan)).collect();
    let Kernel { manifest, pin, .. } = kernel;
    let (pinned_by, builder_revision) = (pin.source, pin.revision.as_deref());
    ui::json(&Listing { kernel: &manifest.name, snapshot: &pin.snapshot.name, pinned_by, builder_revision, variants });
}
