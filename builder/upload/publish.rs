//! Brings one branch to the state that a shipment wants, in one step that either happens or does not.
//!
//! Each attempt starts from what the Hub holds now: read the head, compare, send the large files, commit
//! with that head as the required parent. A commit is never resent blindly. Whether its reply was lost or
//! another job came first, the next attempt compares again and finds only what is still to do.
//!
//! A branch starts as a copy of `main`, which may hold another version's build. So a new branch gets its
//! commit on a staging branch, and is then created at that commit: it is whole from the moment it exists.

use std::{thread, time::Duration};

use serde::Deserialize;

use super::{
    changes::{Changes, Shipment},
    client::{Backoff, Failure, Reply, random},
    commit::{Commit, Prepared},
    destination::MAIN,
    repository::{Refs, Repository, Tree},
};
use crate::support::{Error, Result, digest::Sha256, ui};

/// Each lost race is another job's win, so this many jobs can finish at the same moment.
const RACES: u32 = 30;

pub enum Outcome {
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
}

pub fn compare<'a>(repository: &Repository, refs: &Refs, shipment: &Shipment<'a>) -> Result<Comparison<'a>> {
    let is_new_branch = !refs.branches.contains_key(shipment.branch);
    let tree = match refs.branches.get(shipment.branch).or(refs.branches.get(MAIN)) {
        Some(head) => repository.tree(head)?,
        None => Tree::new(),
    };
    let warnings = if is_new_branch { Vec::new() } else { shipment.shadows(&tree) };
    Ok(Comparison { is_new_branch, changes: shipment.changes(&tree, is_new_branch)?, warnings })
}

pub fn publish(repository: &Repository, shipment: &Shipment, create_pr: bool) -> Result<Outcome> {
    let mut publisher = Publisher {
        repository,
        shipment,
        create_pr,
        title: shipment.title(),
        prepared: Prepared::default(),
        may_have_landed: false,
        last_pull_request: None,
        has_warned: false,
        staging: Vec::new(),
    };
    let outcome = publisher.run();
    for branch in &publisher.staging {
        if let Err(error) = repository.delete_branch(branch) {
            ui::warning(&error.context(format_args!("the spare branch {branch} stays until the next upload")));
        }
    }
    outcome
}

struct Publisher<'a> {
    repository: &'a Repository,
    shipment: &'a Shipment<'a>,
    create_pr: bool,
    title: String,
    prepared: Prepared<'a>,
    /// Set once a write has ended without a clear answer.
    may_have_landed: bool,
    /// The highest number in use before our first attempt.
    last_pull_request: Option<u64>,
    has_warned: bool,
    /// The staging branches to delete at the end.
    staging: Vec<String>,
}

impl Publisher<'_> {
    fn run(&mut self) -> Result<Outcome> {
        let branch = self.shipment.branch;
        let mut backoff = Backoff::default();
        let mut races = 0;
        while races < RACES {
            match self.attempt() {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => {
                    races += 1;
                    ui::status("Retrying", format_args!("{branch} has moved meanwhile"));
                    thread::sleep(Duration::from_millis(random() % (100 << races.min(5))));
                }
                Err(failure) => backoff.wait_after(failure).map_err(|failure| match self.may_have_landed {
                    true => failure.error.note("the commit may have landed all the same: a rerun finds out"),
                    false => failure.error,
                })?,
            }
        }
        Err(Error::new(format!("{branch} moved {RACES} times during the upload")).hint("try again when it is quiet"))
    }

    /// `None` if another job came first.
    fn attempt(&mut self) -> Result<Option<Outcome>, Failure> {
        let (repository, branch) = (self.repository, self.shipment.branch);
        let gone = |what: &str| Error::new(format!("cannot find {what}")).hint("check that the token may read it");
        let refs = repository.refs(self.create_pr)?.ok_or_else(|| gone(&repository.id))?;
        let Comparison { is_new_branch, changes, warnings } = compare(repository, &refs, self.shipment)?;
        if !std::mem::replace(&mut self.has_warned, true) {
            warnings.iter().for_each(ui::warning);
        }
        if !is_new_branch {
            self.note_spare_branches(&refs);
            if changes.is_empty() {
                return Ok(Some(if self.may_have_landed { Outcome::Committed } else { Outcome::Unchanged }));
            }
        }
        if self.create_pr
            && let Some(number) = self.find_pull_request(&refs)?
        {
            return Ok(Some(self.proposed(number)));
        }
        let base = if is_new_branch && !self.create_pr { MAIN } else { branch };
        let head = refs.branches.get(base).ok_or_else(|| gone(&format!("the branch {base} of {}", repository.id)))?;
        self.prepared.add(repository, base, self.create_pr, &changes)?;
        ui::status("Committing", format_args!("to {branch}: {}", changes.summary()));
        if is_new_branch {
            return self.start_branch(head, &changes);
        }
        let reply = match self.commit(branch, head, &changes) {
            Err(Failure { status: Some(412), .. }) => return Ok(None),
            Err(failure) => {
                self.may_have_landed |= failure.transient && failure.status != Some(429);
                return Err(failure);
            }
            Ok(reply) => reply,
        };
        let receipt: Receipt = reply.json()?;
        if !self.create_pr {
            return Ok(Some(Outcome::Committed));
        }
        let number = receipt.pull_request_url.and_then(|url| url.rsplit_once("/discussions/")?.1.parse().ok());
        let unnamed = || Error::new("the Hub took the commit but named no pull request").hint("look for it on the Hub");
        Ok(Some(self.proposed(number.ok_or_else(unnamed)?)))
    }

    fn commit(&self, branch: &str, parent: &str, changes: &Changes) -> Result<Reply, Failure> {
        Commit { branch, parent, title: &self.title, changes, create_pr: self.create_pr }
            .send(self.repository, &self.prepared)
    }

    fn start_branch(&mut self, main: &str, changes: &Changes) -> Result<Option<Outcome>, Failure> {
        let (repository, branch) = (self.repository, self.shipment.branch);
        let mut start = main.to_owned();
        if !changes.is_empty() {
            let staging = format!("{}{:016x}", self.staging_prefix(), random());
            repository.create_branch(&staging, main)?;
            self.staging.push(staging.clone());
            start = match self.commit(&staging, main, changes) {
                // A job that has created the branch clears away everyone's staging.
                Err(Failure { status: Some(404), .. }) if self.head()?.is_some() => return Ok(None),
                reply => reply?.json::<Receipt>()?.commit_oid,
            };
        }
        let created = repository.create_branch(branch, &start);
        let refs = repository.refs(false)?.unwrap_or_default();
        let Some(head) = refs.branches.get(branch) else { return created.map(|_| None) };
        self.note_spare_branches(&refs);
        Ok((matches!(created, Ok(true)) || *head == start).then_some(Outcome::Committed))
    }

    fn head(&self) -> Result<Option<String>> {
        Ok(self.repository.refs(false)?.and_then(|mut refs| refs.branches.remove(self.shipment.branch)))
    }

    fn staging_prefix(&self) -> String {
        format!("kernel-builder-staging-{}-", Sha256::of(self.shipment.branch).short(8))
    }

    /// Once the branch exists, its staging branches are of no use to anyone, including those that a killed job left.
    fn note_spare_branches(&mut self, refs: &Refs) {
        let prefix = self.staging_prefix();
        let spare = refs.branches.keys().filter(|name| !self.create_pr && name.starts_with(&prefix));
        self.staging = spare.cloned().collect();
    }

    /// A pull request that proposes this very shipment: one whose reply we lost, or that an earlier run left open.
    fn find_pull_request(&mut self, refs: &Refs) -> Result<Option<u64>> {
        let highest = refs.pull_requests.keys().max().copied().unwrap_or_default();
        let last = *self.last_pull_request.get_or_insert(highest);
        let titled = self.repository.open_pull_requests(&self.title)?;
        for (number, head) in &refs.pull_requests {
            let is_candidate = titled.contains(number) || (self.may_have_landed && *number > last);
            if is_candidate && self.shipment.changes(&self.repository.tree(head)?, false)?.is_empty() {
                ui::status("Found", format_args!("these changes in pull request {number}"));
                return Ok(Some(*number));
            }
        }
        Ok(None)
    }

    fn proposed(&self, number: u64) -> Outcome {
        Outcome::Proposed(self.repository.page(&format!("/discussions/{number}")))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    commit_oid: String,
    pull_request_url: Option<String>,
}
