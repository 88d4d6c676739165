//! Brings one branch to the state that a shipment wants, so that a loader never sees part of a variant.
//!
//! Each attempt starts from what the Hub holds now: read the head, compare, send the large files, commit
//! with that head as the required parent. A commit is never resent blindly. Whether its reply was lost or
//! another job came first, the next attempt compares again and finds only what is still to do.
//!
//! One commit holds only so much (`batches`). Commits go straight to the branch if each holds whole variants.
//! Otherwise they are gathered where no loader looks: on a staging branch if the branch is new (`new_branch`),
//! and else in a pull request (`pull_request`).

mod batches;
mod new_branch;
mod pull_request;

use std::{mem, thread, time::Duration};

use serde::Deserialize;

use self::{
    batches::{Batches, Pace},
    pull_request::Draft,
};
use super::{
    changes::{Changes, Shipment},
    client::{Failure, random},
    commit::{Commit, Prepared},
    destination::MAIN,
    repository::{Refs, RemoteTree, Repository},
};
use crate::support::{Error, Result, ui};

/// Each lost race is another job's commit, so jobs that finish at the same moment can make this many together.
const RACES: u32 = 100;

pub enum Landed {
    Unchanged,
    Committed,
    /// The address of the pull request.
    Proposed(String),
}

/// What a shipment would do to the repository as `refs` shows it.
pub struct Comparison<'a> {
    pub is_new_branch: bool,
    pub changes: Changes<'a>,
    pub warnings: Vec<Error>,
    /// The files to which the changes apply.
    tree: RemoteTree,
}

/// Compares the shipment with its branch or, if that is new, with `main`.
pub fn compare<'a>(repository: &Repository, refs: &Refs, shipment: &Shipment<'a>) -> Result<Comparison<'a>> {
    let is_new_branch = !refs.branches.contains_key(shipment.branch);
    let tree = match refs.branches.get(shipment.branch).or(refs.branches.get(MAIN)) {
        Some(head) => repository.tree(head)?,
        None => RemoteTree::new(),
    };
    let warnings = if is_new_branch { Vec::new() } else { shipment.shadows(&tree) };
    Ok(Comparison { is_new_branch, changes: shipment.changes(&tree, is_new_branch)?, warnings, tree })
}

/// Lands the shipment on its branch, or proposes it, and clears away what it needed on the way.
pub fn publish(repository: &Repository, shipment: &Shipment, create_pr: bool) -> Result<Landed> {
    let mut publisher = Publisher {
        repository,
        shipment,
        create_pr,
        title: shipment.title(),
        prepared: Prepared::default(),
        pace: Pace::default(),
        may_have_landed: false,
        last_pull_request: None,
        has_warned: false,
        staging: None,
        spare_branches: Vec::new(),
        draft: None,
        abandoned_drafts: Vec::new(),
    };
    let outcome = publisher.run();
    publisher.delete_spare_branches();
    publisher.close_drafts(&outcome);
    match outcome {
        Err(error) if publisher.may_have_landed => {
            Err(error.note("commits may have landed all the same: a rerun sends what is missing"))
        }
        other => other,
    }
}

struct Publisher<'a> {
    repository: &'a Repository,
    shipment: &'a Shipment<'a>,
    create_pr: bool,
    title: String,
    prepared: Prepared<'a>,
    pace: Pace,
    /// Set once a write that users would see has succeeded, or has ended without a clear answer.
    may_have_landed: bool,
    /// The highest number in use before our first attempt.
    last_pull_request: Option<u64>,
    has_warned: bool,
    /// The staging branch that this run fills.
    staging: Option<String>,
    /// The staging branches to delete at the end.
    spare_branches: Vec<String>,
    /// The pull request that this run fills.
    draft: Option<Draft>,
    abandoned_drafts: Vec<Draft>,
}

/// Where a commit goes.
#[derive(Clone, Copy)]
enum LandingPlace<'a> {
    /// The shipment's own branch.
    Branch,
    /// A staging branch, or the ref of a pull request.
    Aside(&'a str),
    /// A new pull request to the shipment's branch, with this title.
    NewPullRequest(&'a str),
}

impl<'a> Publisher<'a> {
    fn run(&mut self) -> Result<Landed> {
        let branch = self.shipment.branch;
        let mut races = 0;
        while races < RACES {
            match self.attempt() {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) | Err(Failure { status: Some(412), .. }) => {
                    races += 1;
                    self.pace.start_again();
                    ui::status("Retrying", format_args!("{branch} has moved meanwhile"));
                    thread::sleep(Duration::from_millis(random() % (100 << races.min(5))));
                }
                Err(failure) => self.pace.wait_after(failure)?,
            }
        }
        Err(Error::new(format!("{branch} moved {RACES} times during the upload")).hint("try again when it is quiet"))
    }

    /// `None` if another job came first.
    fn attempt(&mut self) -> Result<Option<Landed>, Failure> {
        let (repository, branch) = (self.repository, self.shipment.branch);
        let gone = |what: &str| Error::new(format!("cannot find {what}")).hint("check that the token may read it");
        let refs = repository.refs(self.create_pr || self.draft.is_some())?.ok_or_else(|| gone(&repository.id))?;
        let comparison = compare(repository, &refs, self.shipment)?;
        let Comparison { is_new_branch, changes, warnings, .. } = &comparison;
        if !mem::replace(&mut self.has_warned, true) {
            warnings.iter().for_each(ui::warning);
        }
        if !is_new_branch {
            self.note_spare_branches(&refs);
            if changes.is_empty() {
                return Ok(Some(if self.may_have_landed { Landed::Committed } else { Landed::Unchanged }));
            }
        }
        if self.create_pr
            && let Some(number) = self.find_pull_request(&refs)?
        {
            return Ok(Some(self.proposed(number)));
        }
        let base = if *is_new_branch && !self.create_pr { MAIN } else { branch };
        let head = refs.branches.get(base).ok_or_else(|| gone(&format!("the branch {base} of {}", repository.id)))?;
        self.prepared.add(repository, base, self.create_pr, changes)?;
        if *is_new_branch {
            return self.start_branch(&refs, head, changes);
        }
        if self.draft.is_none() {
            let batches = self.plan(changes);
            if self.create_pr && batches.commits.len() == 1 {
                return self.propose_at_once(head, changes).map(Some);
            }
            if !self.create_pr && !batches.divides_a_variant {
                self.commit_all(LandingPlace::Branch, head, &batches.commits)?;
                return Ok(Some(Landed::Committed));
            }
        }
        self.go_through_draft(&refs, head, &comparison)
    }

    /// Divides all that is still to do into commits. The files must have been prepared.
    fn plan(&mut self, changes: &Changes<'a>) -> Batches<'a> {
        self.pace.note_remaining(changes.len());
        Batches::of(changes, &self.prepared, self.pace.capacity())
    }

    /// Makes each commit the parent of the next, and returns the last.
    fn commit_all(&mut self, target: LandingPlace, parent: &str, commits: &[Changes]) -> Result<String, Failure> {
        let mut head = parent.to_owned();
        for changes in commits {
            head = self.commit(target, &head, changes)?.commit_oid;
        }
        Ok(head)
    }

    fn commit(&mut self, target: LandingPlace, parent: &str, changes: &Changes) -> Result<Receipt, Failure> {
        let (branch, title) = match target {
            LandingPlace::Branch => (self.shipment.branch, self.title.as_str()),
            LandingPlace::Aside(name) => (name, self.title.as_str()),
            LandingPlace::NewPullRequest(title) => (self.shipment.branch, title),
        };
        ui::status("Committing", format_args!("to {}: {}", self.shipment.branch, changes.summary()));
        let create_pr = matches!(target, LandingPlace::NewPullRequest(_));
        let reply = Commit { branch, parent, title, changes, create_pr }.send(self.repository, &self.prepared);
        if matches!(target, LandingPlace::Branch) {
            self.note_write(&reply);
        }
        match &reply {
            Ok(_) => self.pace.note_landed(changes.len()),
            Err(failure) => self.pace.note_failed(failure),
        }
        Ok(reply?.json()?)
    }

    /// Remembers if a write that users would see may have taken effect.
    fn note_write<T>(&mut self, reply: &Result<T, Failure>) {
        self.may_have_landed |= match reply {
            Ok(_) => true,
            Err(failure) => failure.transient && failure.status != Some(429),
        };
    }

    /// The head of the shipment's branch now.
    fn head(&self) -> Result<Option<String>> {
        Ok(self.repository.refs(false)?.and_then(|mut refs| refs.branches.remove(self.shipment.branch)))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    commit_oid: String,
    pull_request_url: Option<String>,
}
