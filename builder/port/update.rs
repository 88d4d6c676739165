//! Puts a ported kernel's files into a folder, which may hold an earlier port with the author's changes.
//!
//! `port.json` has the options, and git's blob id for each file as it was written. The id tells whether the author has
//! changed the file, and gets the base of a three-way merge from git.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::{
    options::{PortOptions, STATE_FILE},
    original::Files,
};
use crate::support::{Error, Result, error::Place, files, git, lock::Lock, relative, text, ui};

/// Format 1 differs in that it has the values of the options, credentials among them.
const FORMAT: u32 = 2;
/// Ends the name of the project's new text, beside a file that could not take it.
const UNMERGED: &str = ".new";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PortState {
    pub format: u32,
    pub snapshot: String,
    pub options: PortOptions,
    files: BTreeMap<String, String>,
    /// What an update was about to write. For each file: the id of its content, and the id for `files` once it has that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pending: BTreeMap<String, (String, String)>,
}

#[derive(Default)]
pub struct Update {
    pub written: Files,
    pub removed: Vec<String>,
    /// The files that hold changes of the author's.
    pub changed: Vec<String>,
    pub conflicts: Vec<Error>,
}

/// Neither path has a link or `..` in it.
pub fn refuse_inside(path: &Path, project: &Path) -> Result<()> {
    if path.starts_with(project) {
        return Err(Error::new(format!("{} is inside the project, which `port` never changes", path.display()))
            .hint("name another folder with --out, or remove the link that leads there"));
    }
    Ok(())
}

impl PortState {
    pub fn new(snapshot: String, options: &PortOptions) -> Self {
        Self { format: FORMAT, snapshot, options: options.recorded(), ..Self::default() }
    }

    /// The state of the port in `folder`, if there is one.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(STATE_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let text = files::read_text(&path)?;
        let mut state: Self = serde_json::from_str(&text).map_err(|cause| {
            Error::new(format!("{STATE_FILE} cannot be read: {cause}"))
                .at(Place::of_line(&path, &text, cause.line()))
                .hint("restore it from git, or port into a new folder")
        })?;
        let refuse = |what: String, hint| Err(Error::new(format!("{} {what}", path.display())).hint(hint));
        if !(1..=FORMAT).contains(&state.format) {
            return refuse(format!("has format {}", state.format), "upgrade kernel-builder");
        }
        let is_outside = |name: &&String| relative::join("", name).as_ref() != Some(name);
        if let Some(name) = state.files.keys().chain(state.pending.keys()).find(is_outside) {
            return refuse(format!("lists `{name}`, which is outside its folder"), "remove that line");
        }
        for (name, (content, base)) in std::mem::take(&mut state.pending) {
            if files::read(&folder.join(&name)).is_ok_and(|own| is_same(&own, &content)) {
                state.files.insert(name, base);
            }
        }
        Ok(Some(state))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self).expect("the keys are strings");
        files::write_atomic(&folder.join(STATE_FILE), text + "\n")?;
        git::track(folder, [&STATE_FILE.to_owned()])
    }
}

/// Writes the `new` files and `state` into `folder`. Nothing is written if any of them must not be.
/// The paths are absolute and have no links, and `scratch` is an empty folder.
pub fn write(folder: &Path, project: &Path, new: &Files, mut state: PortState, scratch: &Path) -> Result<Update> {
    files::create_dir(folder)?;
    let _lock = Lock::for_changes(folder)?;
    // Another port may have ended since this one read its options.
    let earlier = PortState::read(folder)?;
    if earlier.is_none() {
        let is_free = |name: &String| present(folder, name).is_ok_and(|own| own.is_none_or(|own| own == new[name]));
        let message = format!("{} has files that `port` did not write", folder.display());
        let refusal = Error::listing(message, new.keys().filter(|name| !is_free(name)).cloned());
        Error::all(refusal.map(|error| error.hint("name another folder with --out")))?;
    }
    let old = earlier.map(|it| it.files).unwrap_or_default();

    let mut update = Update::default();
    for name in new.keys() {
        let is_taken = update.take(folder, name, new, old.get(name), scratch)?;
        let base = if is_taken { Some(blob_id(&new[name])) } else { old.get(name).cloned() };
        state.files.extend(base.map(|base| (name.clone(), base)));
    }
    for (name, base) in old.iter().filter(|(name, _)| !new.contains_key(*name)) {
        match present(folder, name)? {
            Some(own) if is_same(&own, base) => {
                files::refuse_outside(folder, &folder.join(name))?;
                update.removed.push(name.clone());
            }
            Some(_) => ui::notice(format_args!("the project no longer has {name}, which stays since you changed it")),
            None => {}
        }
    }
    // The project may lie inside the folder, or a link may lead there. The folder itself may be beside loose files.
    for name in update.written.keys().chain(&update.removed).chain([&STATE_FILE.to_owned()]) {
        let real = files::resolve(&folder.join(name))?;
        if !folder.starts_with(project) || !real.starts_with(folder) {
            refuse_inside(&real, project)?;
        }
    }

    // Whenever this is killed, the next port can tell what we have written from what the author has.
    let change_of =
        |(name, bytes): (&String, &Vec<u8>)| Some((name.clone(), (blob_id(bytes), state.files.get(name)?.clone())));
    let pending = update.written.iter().filter_map(change_of).collect();
    PortState { files: old.clone(), pending, ..state.clone() }.write(folder)?;
    let fresh = new.iter().filter(|(name, bytes)| old.get(*name) != Some(&blob_id(bytes)));
    keep_in_git(folder, fresh.map(|(_, bytes)| bytes), scratch)?;
    update.written.iter().try_for_each(|(name, bytes)| files::write_atomic(&folder.join(name), bytes))?;
    update.removed.iter().try_for_each(|name| files::remove(&folder.join(name)))?;
    git::untrack(folder, &Vec::from_iter(&update.removed));
    git::track(folder, new.keys().filter(|name| !old.contains_key(*name) && !update.changed.contains(name)))?;
    state.write(folder)?;
    Ok(update)
}

/// The content of a file in the kernel's folder, if it is there.
fn present(folder: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let path = folder.join(name);
    path.symlink_metadata().is_ok().then(|| files::read(&path)).transpose()
}

impl Update {
    /// Decides about one of the `new` files, which was `base` at the last port. False if its text has nowhere to go.
    fn take(&mut self, folder: &Path, name: &str, new: &Files, base: Option<&String>, scratch: &Path) -> Result<bool> {
        let bytes = &new[name];
        let is_base = |text: &[u8]| base.is_some_and(|base| is_same(text, base));
        let own = match present(folder, name)? {
            Some(own) if own != *bytes && !is_base(&own) => own,
            own => {
                let is_current = base == Some(&blob_id(bytes)) || own.as_ref() == Some(bytes);
                if !is_current && own.is_none() && base.is_some() {
                    ui::notice(format_args!("{name} has changed in the project, and stays deleted here"));
                } else if !is_current {
                    self.written.insert(name.to_owned(), bytes.clone());
                }
                return Ok(true);
            }
        };

        self.changed.push(name.to_owned());
        let beside = format!("{name}{UNMERGED}");
        let unmerged = present(folder, &beside);
        // While an earlier conflict is open, `own` lacks the changes up to `base`.
        let is_open = !new.contains_key(&beside) && !matches!(unmerged, Ok(None));
        if !is_open && is_base(bytes) {
            return Ok(true);
        }
        if !is_open && let Some(text) = base.and_then(|base| merged(folder, name, &own, base, bytes, scratch)) {
            ui::status("Merged", format_args!("the project's changes to {name} with yours"));
            self.written.insert(name.to_owned(), text);
            return Ok(true);
        }
        let is_free = !new.contains_key(&beside) && unmerged.is_ok_and(|text| text.is_none_or(|text| is_base(&text)));
        if is_free && !is_base(bytes) {
            self.written.insert(beside.clone(), bytes.clone());
        }
        let is_taken = is_free || is_base(bytes);
        let hint = if is_taken {
            format!("yours is untouched: take what you need of {beside}, and delete that")
        } else if is_open {
            format!("the project's text would go to {beside}, which is yours: move that, and port again")
        } else {
            "yours is untouched: make the project's change in it by hand, or undo yours".to_owned()
        };
        let message = format!("both you and the project have changed {}", folder.join(name).display());
        self.conflicts.push(Error::new(message).hint(hint));
        Ok(is_taken)
    }
}

fn blob_id(bytes: &[u8]) -> String {
    hex::encode(Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize())
}

fn with_line_feeds(bytes: &[u8]) -> Option<String> {
    Some(str::from_utf8(bytes).ok()?.replace("\r\n", "\n"))
}

/// A checkout may have changed the line endings, which is no change of the author's.
fn is_same(bytes: &[u8], id: &str) -> bool {
    let is_either =
        |text: String| blob_id(text.as_bytes()) == id || blob_id(text.replace('\n', "\r\n").as_bytes()) == id;
    blob_id(bytes) == id || with_line_feeds(bytes).is_some_and(is_either)
}

/// Both sides' changes in one text, if git has the text that they started from and they do not touch.
fn merged(folder: &Path, name: &str, own: &[u8], base: &str, new: &[u8], scratch: &Path) -> Option<Vec<u8>> {
    let blob = |id: &str| {
        let found = git::exchange(git::command(folder), folder, &["cat-file", "blob", "--end-of-options", id], &[]);
        found.ok().filter(|text| is_same(text, base))
    };
    // A clone has only what was committed, perhaps with other line endings.
    let in_history = || {
        let commits = git::ask(folder, &["log", "--format=%H", "--", name]).ok()?;
        commits.lines().find_map(|commit| blob(&format!("{commit}:./{name}")))
    };
    let base = blob(base).or_else(in_history)?;
    let paths = ["own", "base", "new"].map(|name| scratch.join(name));
    for (path, bytes) in paths.iter().zip([own, &base, new]) {
        files::write(path, with_line_feeds(bytes).as_ref().map_or(bytes, String::as_bytes)).ok()?;
    }
    let merge = git::command(folder).arguments(["merge-file"]).arguments(&paths).run().ok()?;
    let result = files::read(&paths[0]).ok().filter(|_| merge.status.success())?;
    let saved = str::from_utf8(text::without_mark(&result)).map(|merged| text::saved_like(merged, own));
    Some(saved.map_or(result, String::into_bytes))
}

/// Has git keep these texts for the next merge, though they may never be committed as they are.
fn keep_in_git<'a>(folder: &Path, texts: impl Iterator<Item = &'a Vec<u8>>, scratch: &Path) -> Result<()> {
    let mut paths = String::new();
    for (number, text) in texts.enumerate() {
        let path = scratch.join(format!("kept/{number}"));
        files::write(&path, text)?;
        paths += &format!("{}\n", path.display());
    }
    // Without git, the next update puts the new text beside a changed file.
    let arguments = ["hash-object", "-w", "--no-filters", "--stdin-paths"];
    git::exchange(git::command(folder), folder, &arguments, paths.as_bytes()).ok();
    Ok(())
}
