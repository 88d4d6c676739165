//! One built variant, and the checks that it must pass before it is published.

use std::{fs, path::Path};

use super::file::LocalFile;
use crate::{
    built::{
        audit::{self, Policy},
        variant::BuiltVariant,
    },
    platform::VariantName,
    support::{Error, IoContext, Result, ui},
};

pub struct HubVariant {
    pub built: BuiltVariant,
    pub files: Vec<LocalFile>,
}

impl HubVariant {
    pub fn read(given: &Path) -> Result<Self> {
        // Links are resolved, so that a `result` that moves meanwhile changes nothing.
        let folder = fs::canonicalize(given).doing("read", given)?;
        let built = BuiltVariant::read(given)?;
        let mut files = Vec::new();
        for relative in &built.files {
            let source = folder.join(relative);
            if source.is_symlink() {
                return Err(Error::new(format!("{} is a symbolic link", given.join(relative).display()))
                    .hint("the Hub keeps no links: put a copy in its place"));
            }
            files.push(LocalFile::read(&source, format!("build/{}/{relative}", built.label))?);
        }
        Ok(Self { built, files })
    }

    pub fn has_same_files_as(&self, other: &Self) -> bool {
        let identity = |file: &LocalFile| (file.path.clone(), file.sha256);
        self.files.iter().map(identity).eq(other.files.iter().map(identity))
    }

    /// Refuses what must not be published, and warns of what could not be checked.
    pub fn check(&self) -> Result<()> {
        let BuiltVariant { label: name, metadata, .. } = &self.built;
        self.built.check_publishable()?;
        self.audit()?;
        let provenance = metadata.provenance.as_ref();
        let revisions = [
            ("a kernel", metadata.revision()),
            ("a builder", provenance.and_then(|known| known.kernel_builder.revision.as_ref())),
        ];
        for (what, _) in revisions.iter().filter(|(_, revision)| revision.is_some_and(|revision| revision.dirty)) {
            let warning =
                Error::new(format!("{name} has dirty provenance: it comes from {what} with uncommitted changes"));
            ui::warning(&warning.hint("the loader tells every user so: commit, then build again"));
        }
        Ok(())
    }

    /// Holds the variant to what `check-abi` asks of any builder's; our own builds have passed more than that.
    fn audit(&self) -> Result<()> {
        let reason = match self.built.label.parse::<VariantName>() {
            Ok(name) if name.system().is_none_or(|system| system.is_linux() || system.is_windows()) => {
                return audit::existing(&self.built.folder, &Policy::default()).map(drop);
            }
            Ok(_) => "an upload audits only Linux and Windows variants",
            Err(_) => "its name has a form that this release does not know",
        };
        let warning = format!("the libraries of {} were not checked for ABI and symbols: {reason}", self.built.label);
        ui::warning(&Error::new(warning).hint("`kernel-builder check-abi` applies the rules that it can"));
        Ok(())
    }
}
