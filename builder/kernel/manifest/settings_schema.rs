//! The shape of `kernel-builder.toml`, from which its JSON Schema is derived. The comments are what editors show.

#![expect(dead_code, reason = "the reader needs each value's place, so it does not go through these types")]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde_json::Value;

use crate::platform::{Backend, System};

pub fn schema() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<SettingsFile>().to_value()
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, title = "kernel-builder.toml")]
struct SettingsFile {
    /// The snapshot of the toolchain catalogue; `kernel-builder lock` writes it
    snapshot: Option<String>,
    matrix: Option<MatrixTable>,
    arch: Option<ArchTable>,
    /// By CUDA version, the version whose ptxas it gets
    ptxas: Option<BTreeMap<String, Release>>,
    /// Header libraries, by name
    headers: Option<BTreeMap<String, HeadersTable>>,
    /// ROCm and oneAPI, by names such as rocm-7.2 and xpu-2026.0
    sdk: Option<BTreeMap<String, SdkTable>>,
    /// Intel's ahead-of-time compiler for GPUs
    ocloc: Option<ArchiveTable>,
    /// The hash of the crates of a Rust section, which `nix build` needs; `kernel-builder lock` writes it
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    crates: Option<String>,
    /// Marks the flake.nix whose `torchVersions` this file holds; `kernel-builder lock` writes it
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    flake: Option<String>,
    /// Toolchains that the catalogue lacks; `kernel-builder lock --torch` writes it
    lock: Option<BTreeMap<String, Value>>,
    link: Option<LinkTable>,
    python: Option<PythonTable>,
    test: Option<TestTable>,
    ci: Option<CiTable>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct LinkTable {
    /// Sections that keep their symbols to themselves, as if each were a library of its own
    separate: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct PythonTable {
    /// What the package needs beyond `python-depends`; a wheel requires it, and `test` installs it
    requires: Option<Vec<String>>,
}

#[derive(JsonSchema)]
struct Release(#[schemars(pattern(r"^\d+\.\d+$"))] String);

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct MatrixTable {
    /// These releases, in place of the snapshot's
    torch: Option<Vec<Release>>,
    /// Globs over the names of variants that are not built
    exclude: Option<Vec<String>>,
    /// All that is built for, or that by backend
    systems: Option<Systems>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Systems {
    All(Vec<SystemName>),
    #[schemars(extend("propertyNames" = { "enum": Backend::WORDS }))]
    ByBackend(BTreeMap<String, Vec<SystemName>>),
}

#[derive(JsonSchema)]
#[schemars(extend("enum" = System::WORDS))]
struct SystemName(String);

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct ArchTable {
    x86_64: Option<ProcessorTable>,
    aarch64: Option<ProcessorTable>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct ProcessorTable {
    /// Options for every C++ file
    cxx_flags: Option<Vec<String>>,
    /// Sections that are not built
    omit: Option<Vec<String>>,
    /// Sections of build.toml, by name
    kernel: Option<BTreeMap<String, SectionTable>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "kebab-case")]
struct SectionTable {
    /// In place of the section's own
    cxx_flags: Vec<String>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, extend("oneOf" = [{ "required": ["url"] }, { "required": ["path"] }]))]
struct ArchiveTable {
    /// A tar or zip archive
    #[schemars(pattern("^https?://"))]
    url: Option<String>,
    /// Such an archive, or a folder
    path: Option<String>,
    /// Of the archive, or the NAR hash of the folder
    sha256: String,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct HeadersTable {
    #[schemars(flatten)]
    archive: ArchiveTable,
    /// Its folders that go on the include path; by default include
    include: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct SdkTable {
    #[schemars(flatten)]
    archive: ArchiveTable,
    /// Wheels of torch that were built for it, by release
    torch: Option<BTreeMap<String, ArchiveTable>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct TestTable {
    /// Python requirements of the tests
    packages: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct CiTable {
    /// Whether the kernel gets jobs on Windows
    windows: Option<bool>,
    /// How many machines compile each GPU toolkit's variants, in place of the estimate
    #[schemars(range(min = 1, max = 256))]
    shards: Option<u16>,
}
