//! What a build did, as `--json` prints it.

use std::path::PathBuf;

use serde::Serialize;

use crate::{
    engine::{End, Engine, Tally},
    support::{Error, Result, ui},
    target::VariantName,
    variants::Variant,
};

#[derive(Debug, Serialize)]
pub struct Report {
    /// `None` if there was nothing for an engine to do.
    pub engine: Option<Engine>,
    pub variants: Vec<VariantReport>,
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct VariantReport {
    pub name: VariantName,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub compiled: usize,
    pub cached: usize,
    /// Units that needed torch's full headers after trimmed ones failed.
    pub fell_back: usize,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Built,
    Fresh,
    Skipped,
    Failed,
}

impl Report {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { engine: None, variants: Vec::new(), folder }
    }

    pub(super) fn add(&mut self, name: VariantName, status: Status, reason: Option<String>) -> &mut VariantReport {
        self.variants.push_mut(VariantReport {
            name,
            status,
            reason,
            compiled: 0,
            cached: 0,
            fell_back: 0,
            seconds: 0.0,
        })
    }

    pub(super) fn add_tally(&mut self, name: VariantName, tally: &Tally) {
        let (status, reason) = match &tally.end {
            End::Delivered => (Status::Built, None),
            End::UnitsOnly => (Status::Skipped, Some("--unit compiles, and does not link")),
            End::Abandoned => (Status::Skipped, Some("another variant failed; --keep-going builds the rest")),
            End::Failed(message) => (Status::Failed, Some(message.as_str())),
        };
        if tally.end == End::UnitsOnly {
            ui::status(
                "Compiled",
                format_args!(
                    "{} of {name} ({} cached)",
                    ui::count(tally.compiled + tally.cached, "unit"),
                    tally.cached
                ),
            );
        }
        let entry = self.add(name, status, reason.map(str::to_owned));
        (entry.compiled, entry.cached, entry.fell_back) = (tally.compiled, tally.cached, tally.fell_back);
        entry.seconds = tally.time.as_millis() as f64 / 1000.0;
    }

    pub(super) fn in_order_of(mut self, variants: &[Variant]) -> Self {
        self.variants.sort_by_key(|entry| variants.iter().position(|variant| variant.name == entry.name));
        self
    }

    pub fn has_failures(&self) -> bool {
        self.variants.iter().any(|variant| variant.status == Status::Failed)
    }

    /// The folders of the variants that are in place.
    pub fn folders(&self) -> Vec<PathBuf> {
        let in_place = self.variants.iter().filter(|variant| matches!(variant.status, Status::Built | Status::Fresh));
        in_place.map(|variant| self.folder.join(variant.name.to_string())).collect()
    }

    /// An error if every variant was skipped or left out.
    pub fn check_not_empty(&self) -> Result<()> {
        if !self.folders().is_empty() {
            return Ok(());
        }
        Err(Error::new("no variant was built").hint("`kernel-builder list-variants` says why each is left out"))
    }

    /// An error that names the variants that failed, if any did.
    pub fn check(&self) -> Result<()> {
        let failed: Vec<String> =
            self.variants.iter().filter(|it| it.status == Status::Failed).map(|it| it.name.to_string()).collect();
        if failed.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("{} failed: {}", ui::count(failed.len(), "variant"), failed.join(", "))))
    }
}
