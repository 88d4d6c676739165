//! Pull requests: those that the user asks for, and those that carry a variant too large for one commit.
//!
//! A merge is the Hub's only way to move a branch by several commits at once without losing another job's. Until a
//! pull request has all its commits it is a *draft*, and its title says so.
//!
//! Anyone can open a pull request under any title. So a run fills and merges only a draft that it has opened itself.

use super::{Comparison, Landed, LandingPlace, Publisher, Receipt, compare};
use crate::{
    publish::hub::{
        changes::Changes,
        client::{Failure, random},
        repository::{OpenPullRequests, Refs},
    },
    support::{Error, Result, digest::Sha256, ui},
};

/// Starts the title of every draft.
const UNFINISHED: &str = "Unfinished, do not merge: ";

/// A pull request that takes several commits.
pub struct Draft {
    /// The branch's head when it was begun.
    base: String,
    /// A hash of the branch's files that it changes.
    replaced: Sha256,
    /// One for each request to open it. Each ends in a random number, by which we find it if the reply is lost.
    titles: Vec<String>,
    number: Option<u64>,
}

impl Draft {
    /// The number of one that we asked for. A title that occurs twice has been copied, and proves nothing.
    fn find(&self, open: &OpenPullRequests) -> Option<u64> {
        for title in &self.titles {
            let mut titled = open.iter().filter(|(_, other)| *other == title);
            if let (Some((number, _)), None) = (titled.next(), titled.next()) {
                return Some(*number);
            }
        }
        None
    }
}

impl<'a> Publisher<'a> {
    /// Opens a pull request whose only commit holds all the changes.
    pub(super) fn propose_at_once(&mut self, head: &str, changes: &Changes) -> Result<Landed, Failure> {
        let title = self.title.clone();
        let receipt = self.commit(LandingPlace::NewPullRequest(&title), head, changes);
        self.note_write(&receipt);
        Ok(self.proposed(receipt?.pull_request()?))
    }

    /// Fills a draft, and then proposes or merges it. `None` if another job came first.
    pub(super) fn go_through_draft(
        &mut self,
        refs: &Refs,
        head: &str,
        comparison: &Comparison<'a>,
    ) -> Result<Option<Landed>, Failure> {
        let replaced = comparison.replaced();
        let fresh = Draft { base: head.to_owned(), replaced, titles: Vec::new(), number: None };
        let mut draft = self.draft.take().unwrap_or(fresh);
        // Merging over another job's changes to the same variant would mix the two.
        if draft.replaced != replaced {
            self.abandoned_drafts.push(draft);
            return Ok(None);
        }
        let outcome = self.finish_draft(&mut draft, refs, head, &comparison.changes);
        if let Err(Failure { status: Some(status @ (400 | 403 | 404 | 409)), .. }) = outcome
            && self.is_overtaken(&draft, status)
        {
            self.abandoned_drafts.push(draft);
            return Ok(None);
        }
        self.draft = Some(draft);
        match outcome {
            Err(failure) if !self.create_pr => {
                let why = "a variant has more changes than one commit holds, so it goes through a pull request";
                let error = failure.error.note(why);
                let hint = "the repository must allow pull requests and the token must open and merge them; \
                            a branch that is new needs neither";
                Err(Failure { error: if failure.status == Some(403) { error.hint(hint) } else { error }, ..failure })
            }
            other => other,
        }
    }

    fn finish_draft(
        &mut self,
        draft: &mut Draft,
        refs: &Refs,
        head: &str,
        changes: &Changes<'a>,
    ) -> Result<Option<Landed>, Failure> {
        let repository = self.repository;
        let open = if draft.titles.is_empty() { OpenPullRequests::new() } else { repository.open_pull_requests()? };
        draft.number = draft.number.or(draft.find(&open));
        let number = match draft.number {
            None => self.open_draft(draft, head, changes)?,
            Some(number) => {
                // It may have appeared since the refs were read.
                let Some(tip) = refs.pull_requests.get(&number) else { return Ok(None) };
                let missing = self.shipment.changes(&repository.tree(tip)?, false)?;
                let batches = self.plan(&missing);
                self.commit_all(LandingPlace::Aside(&format!("refs/pr/{number}")), tip, &batches.commits)?;
                number
            }
        };
        if open.get(&number) != Some(&self.title) {
            repository.rename_pull_request(number, &self.title)?;
        }
        if !self.create_pr {
            return self.merge(number, head);
        }
        // It is the user's now, and not ours to close.
        draft.number = None;
        Ok(Some(self.proposed(number)))
    }

    /// Opens the draft with its first commit, adds the others, and returns its number.
    fn open_draft(&mut self, draft: &mut Draft, head: &str, changes: &Changes<'a>) -> Result<u64, Failure> {
        let batches = self.plan(changes);
        let (first, others) = batches.commits.split_first().expect("there are changes");
        let title = format!("{UNFINISHED}{} {:016x}", self.title, random());
        draft.titles.push(title.clone());
        let receipt = self.commit(LandingPlace::NewPullRequest(&title), head, first)?;
        let number = receipt.pull_request()?;
        draft.number = Some(number);
        self.commit_all(LandingPlace::Aside(&format!("refs/pr/{number}")), &receipt.commit_oid, others)?;
        Ok(number)
    }

    /// Merges the pull request if the branch is still at `head`, with which it was compared.
    fn merge(&mut self, number: u64, head: &str) -> Result<Option<Landed>, Failure> {
        if self.head()?.as_deref() != Some(head) {
            return Ok(None);
        }
        ui::status("Merging", format_args!("pull request {number} into {}", self.shipment.branch));
        let merged = self.repository.merge_pull_request(number);
        self.note_write(&merged);
        merged?;
        // A merge names no parent, so another job's commit may have come just before it.
        let refs = self.repository.refs(false)?.unwrap_or_default();
        let is_done = compare(self.repository, &refs, self.shipment)?.changes.is_empty();
        Ok(is_done.then_some(Landed::Committed))
    }

    /// Whether another job explains a refusal: it has closed the draft, or made a commit that may conflict with it.
    fn is_overtaken(&self, draft: &Draft, status: u16) -> bool {
        let Some(number) = draft.number else { return false };
        if self.repository.open_pull_requests().is_ok_and(|open| !open.contains_key(&number)) {
            return true;
        }
        let may_conflict = !self.create_pr && matches!(status, 400 | 409);
        may_conflict && self.head().is_ok_and(|head| head.as_ref() != Some(&draft.base))
    }

    fn drafts(&self) -> impl Iterator<Item = &Draft> {
        self.draft.iter().chain(&self.abandoned_drafts)
    }

    /// Closes this run's drafts and, after a success, those that a killed job left for the same content.
    pub(super) fn close_drafts(&self, outcome: &Result<Landed>) {
        if self.drafts().next().is_none() {
            return;
        }
        let open = match self.repository.open_pull_requests() {
            Ok(open) => open,
            Err(error) => return ui::warning(&error.context("an unfinished pull request may still be open")),
        };
        let same_content = format!("{UNFINISHED}{}", self.title);
        for (number, title) in open {
            let is_ours = self.drafts().any(|draft| draft.number == Some(number) || draft.titles.contains(&title));
            if (is_ours || (outcome.is_ok() && title.starts_with(&same_content)))
                && let Err(error) = self.repository.close_pull_request(number)
            {
                ui::warning(&error.context(format_args!("the unfinished pull request {number} stays open")));
            }
        }
    }

    /// A pull request that proposes this very shipment: one whose reply we lost, or that an earlier run left open.
    pub(super) fn find_pull_request(&mut self, refs: &Refs) -> Result<Option<u64>> {
        let highest = refs.pull_requests.keys().max().copied().unwrap_or_default();
        let last = *self.last_pull_request.get_or_insert(highest);
        let open = self.repository.open_pull_requests()?;
        for (number, head) in &refs.pull_requests {
            let title = open.get(number);
            let is_draft = title.is_some_and(|title| title.starts_with(UNFINISHED))
                || self.drafts().any(|draft| draft.number == Some(*number));
            let is_candidate = !is_draft && (title == Some(&self.title) || (self.may_have_landed && *number > last));
            if is_candidate && self.shipment.changes(&self.repository.tree(head)?, false)?.is_empty() {
                ui::status("Found", format_args!("these changes in pull request {number}"));
                return Ok(Some(*number));
            }
        }
        Ok(None)
    }

    /// The outcome that names this pull request.
    pub(super) fn proposed(&self, number: u64) -> Landed {
        Landed::Proposed(self.repository.page(&format!("/discussions/{number}")))
    }
}

impl Comparison<'_> {
    /// A hash of what the branch holds where the changes apply.
    fn replaced(&self) -> Sha256 {
        let mut files = Vec::new();
        for path in self.changes.written().map(|file| &file.path).chain(&self.changes.deleted) {
            files.push((path, self.tree.get(path).map(|file| &file.oid)));
        }
        Sha256::of_value(&files)
    }
}

impl Receipt {
    /// The number of the pull request that the commit opened.
    fn pull_request(&self) -> Result<u64> {
        let number = self.pull_request_url.as_ref().and_then(|url| url.rsplit_once("/discussions/")?.1.parse().ok());
        number.ok_or_else(|| {
            Error::new("the Hub took the commit but named no pull request").hint("look for it on the Hub")
        })
    }
}
