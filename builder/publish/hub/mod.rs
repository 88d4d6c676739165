//! Publishes built variants to the Hugging Face Hub.
//!
//! Everything on disk is read and checked (`bundle`) before the Hub hears of it. Next the release is held against what
//! the Hub has: the kernels that it needs (`dependencies`), the variants that would stay beside it (`stale`) and those
//! that would be lacking (`missing`). It is then split into one `shipment` for each branch, and each variant lands whole
//! or not at all (`landing`).

mod access;
pub mod account;
mod bundle;
mod changes;
mod client;
mod commit;
mod dependencies;
mod destination;
mod file;
pub mod inventory;
mod landing;
mod lfs;
mod missing;
mod options;
mod page;
mod published;
mod report;
mod repository;
mod shipment;
mod stale;
mod token;
mod variant;
mod xet;

use std::path::{Path, PathBuf};

use self::{
    bundle::{Bundle, Delivery},
    destination::{Destination, MAIN},
    landing::Landed,
    published::ReleaseCheck,
    repository::{Refs, RepoType, Repository, Target},
    shipment::Shipment,
};
use crate::{
    built::nightly,
    kernel::Kernel,
    support::{Error, Result, http::percent_encode, ui},
    toolchain::catalogue::Catalogue,
};

pub use destination::RepoChoice;
pub use options::UploadOptions;
pub use published::{Candidate, PublishedVariant};
pub use report::{BranchChanges, PartialFailure, PullRequest, Report, Status};
pub use repository::version_of;
pub use token::{TOKEN_VARIABLES, token_files};

/// Checks token, repository and branch for the kernel in `dir`, before it is built. Writes nothing.
pub fn preflight(dir: &Path, version: u64, options: &UploadOptions) -> Result<()> {
    let destination =
        Destination::choose(destination::manifest(dir, &options.repo)?.as_ref(), Some(version), &options.repo)?;
    let repository = Repository::connect(&destination.repo_id, options.repo.repo_type)?;
    ui::status("Checking", format_args!("access to {}, branch {}", repository.page(""), destination.branch));
    let refs = access::inspect(&repository, &destination, options)?;
    if options.dry_run {
        return Ok(());
    }
    access::check_token(&repository, refs.as_ref(), &destination.branch, options.create_pr)
}

/// Writes the report of an upload that `error` kept from starting.
pub fn report_failure(error: &Error, options: &UploadOptions) -> Result<()> {
    let failure = Some(PartialFailure { error: error.message().to_owned(), committed: Vec::new() });
    Report { failure, ..Report::default() }.save(options)
}

/// Uploads the `variants` folders, or else those that a build left in `dir`. The card is taken from beside
/// them. The report goes to `options.output_json` whether or not the upload succeeds.
pub fn upload(
    catalogue: &'static Catalogue,
    dir: &Path,
    variants: Option<&[PathBuf]>,
    options: &UploadOptions,
    check: ReleaseCheck,
) -> Result<Report> {
    let mut upload = Upload { options, report: Report::default(), committed: Vec::new() };
    upload.save_progress()?;
    let outcome = upload.run(catalogue, dir, variants, check);
    let Upload { mut report, committed, .. } = upload;
    let Err(error) = outcome else { return report.save(options).map(|()| report) };
    let done = committed.iter().map(|branch| format!("{branch} was uploaded before this"));
    let proposed = report.pull_requests.iter().map(|opened| format!("{} was opened before this", opened.url));
    let error = done.chain(proposed).fold(error, Error::note);
    report.failure = Some(PartialFailure { error: error.message().to_owned(), committed });
    // The upload's own error matters more.
    report.save(options).ok();
    Err(error)
}

struct Upload<'a> {
    options: &'a UploadOptions,
    report: Report,
    committed: Vec<String>,
}

impl Upload<'_> {
    fn run(
        &mut self,
        catalogue: &'static Catalogue,
        dir: &Path,
        variants: Option<&[PathBuf]>,
        check: ReleaseCheck,
    ) -> Result<()> {
        let options = self.options;
        let manifest = destination::manifest(dir, &options.repo)?;
        let bundle = Bundle::read(dir, variants)?;
        let destination = Destination::choose(manifest.as_ref(), Some(bundle.version()), &options.repo)?;
        self.report.repo_id = Some(destination.repo_id.clone());
        self.report.branch = Some(destination.branch.clone());
        let reference = destination::reference(catalogue, dir, &options.repo)?;
        bundle.check(&reference)?;
        let kernel = reference.checkout().map(|checkout| &checkout.kernel);
        check_no_nightly(&bundle, kernel, &destination)?;

        let repository = Repository::connect(&destination.repo_id, options.repo.repo_type)?;
        let found = access::inspect(&repository, &destination, options)?;
        let exists = found.is_some();
        let refs = found.unwrap_or_default();
        let delivery = Delivery { repository: &repository, bundle: &bundle, kernel, options };
        let shipments = Shipment::all(delivery, &destination, &refs);
        if shipments.iter().any(|shipment| shipment.has_card) {
            page::check(&repository, &bundle)?;
        }
        dependencies::check(delivery, &|| Ok(options.private || (exists && repository.is_private()?)))?;
        self.review(delivery, &refs, &shipments, check)?;
        if options.dry_run {
            return self.rehearse(&repository, exists.then_some(&refs), &shipments);
        }
        if !exists {
            ui::status("Creating", repository.page(""));
            repository.create(options.private)?;
            // Another job may have created it first, and public.
            access::inspect(&repository, &destination, options)?;
            if !options.private && repository.is_private()? {
                ui::notice(format_args!("{} is private, as is the default of {}", repository.id, repository.owner()));
            }
        }
        self.ship(&repository, &shipments)?;
        if options.repo.repo_type == RepoType::Kernel {
            self.report.usage = Some(page::usage(&destination));
        }
        Ok(())
    }

    /// Holds the release against what its branches have now.
    fn review(&mut self, delivery: Delivery, refs: &Refs, shipments: &[Shipment], check: ReleaseCheck) -> Result<()> {
        let mut reviews = Vec::new();
        let mut refusals = Vec::new();
        for shipment in shipments.iter().filter(|shipment| shipment.has_build) {
            let listing = published::listing(delivery.repository, refs, shipment.branch)?;
            match stale::review(delivery, shipment.branch, &listing) {
                Ok(review) => reviews.push(review),
                Err(refusal) => refusals.push(refusal),
            }
        }
        // Both kinds of refusal are shown at once, so that nobody removes variants for a release that needs a new version anyway.
        let branch = shipments[0].branch;
        Error::all(published::check_with(delivery, branch, refs, check).err().into_iter().chain(refusals))?;

        reviews.iter().flat_map(|review| &review.warnings).for_each(ui::warning);
        self.report.stale.clone_from(&reviews[0].kept);
        if let Some(kernel) = delivery.kernel {
            self.report.missing = missing::warn(kernel, delivery.bundle, branch, &reviews[0].current)?;
        }
        Ok(())
    }

    fn rehearse(&mut self, repository: &Repository, found: Option<&Refs>, shipments: &[Shipment]) -> Result<()> {
        let create_pr = self.options.create_pr;
        let access = access::check_token(repository, found, shipments[0].branch, create_pr);
        let may_ask = access.is_ok() && found.is_some();
        match access {
            Err(error) => ui::warning(&error.context("the upload would fail")),
            Ok(()) if found.is_none() => ui::notice(format_args!("{} would be created", repository.page(""))),
            Ok(()) => {}
        }
        for shipment in shipments {
            let comparison = landing::compare(repository, found.unwrap_or(&Refs::default()), shipment)?;
            if may_ask {
                let branch = if comparison.is_new_branch { MAIN } else { shipment.branch };
                commit::check_accepted(Target { repository, branch, create_pr }, &comparison.changes)?;
            }
            self.report.changes.push(BranchChanges::new(shipment.branch, comparison));
        }
        self.report.status = Status::DryRun;
        Ok(())
    }

    fn ship(&mut self, repository: &Repository, shipments: &[Shipment]) -> Result<()> {
        let page = repository.page(&format!("/tree/{}", percent_encode(shipments[0].branch)));
        for shipment in shipments {
            self.save_progress()?;
            let branch = shipment.branch.to_owned();
            match landing::publish(repository, shipment, self.options.create_pr)? {
                Landed::Unchanged => ui::status("Unchanged", branch),
                Landed::Committed => {
                    self.report.url = Some(page.clone());
                    self.committed.push(branch);
                }
                Landed::Proposed(url) => self.report.pull_requests.push(PullRequest { branch, url }),
            }
        }
        self.report.status = if !self.report.pull_requests.is_empty() {
            Status::PullRequestCreated
        } else if !self.committed.is_empty() {
            Status::Uploaded
        } else {
            Status::NoChanges
        };
        Ok(())
    }

    /// Leaves the report that is true if we are killed now. It also finds a bad path before anything is published.
    fn save_progress(&mut self) -> Result<()> {
        if self.options.output_json.as_ref().is_some_and(|path| path.exists() && !path.is_file() && !path.is_dir()) {
            // A pipe gets one report alone.
            return Ok(());
        }
        self.report.failure = Some(PartialFailure { error: "interrupted".into(), committed: self.committed.clone() });
        let written = self.report.save(self.options);
        self.report.failure = None;
        written
    }
}

/// A nightly's variant has the name of a coming release, so that release's users would load it.
fn check_no_nightly(bundle: &Bundle, kernel: Option<&Kernel>, destination: &Destination) -> Result<()> {
    let mut lines = Vec::new();
    for variant in bundle.built() {
        if let Some(version) = nightly::of_variant(variant, kernel)? {
            lines.push(format!("{}: torch {version}", variant.label));
        }
    }
    let Some(error) = Error::listing("variants were built with a nightly or another pre-release of torch", lines)
    else {
        return Ok(());
    };
    let error = error.note("the loader gives them to users of the final release, whose ABI may differ");
    if !destination.is_release() {
        ui::warning(&error);
        return Ok(());
    }
    Err(error
        .hint("build with a released torch; `kernel-builder lock --torch VERSION` pins one in the nightly's place")
        .hint("to share them for testing, upload to a branch that is no version, such as `--branch nightly`"))
}
