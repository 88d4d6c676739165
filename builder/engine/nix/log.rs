//! Turns Nix's JSON log into our progress and errors.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::{
    client::Instance,
    graph::{Graph, Role},
    inside::{FAILED, STARTED, SUCCEEDED},
};
use crate::{
    engine::{End, Request, Tally, diagnose, progress::Progress},
    support::{Error, secrets, ui},
};

// Nix's numbers for the kinds of activities, of their results, and for the levels of messages.
const BUILD: u64 = 105;
const SUBSTITUTE: u64 = 108;
const LOG_LINE: u64 = 101;
const ERROR: u64 = 0;
const WARNING: u64 = 1;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    action: String,
    id: u64,
    #[serde(rename = "type")]
    kind: u64,
    level: u64,
    msg: String,
    fields: Vec<Value>,
}

struct Build<'a> {
    role: &'a Role,
    /// What it has printed since its last mark.
    output: String,
    is_explained: bool,
}

pub struct Log<'a> {
    request: &'a Request<'a>,
    progress: &'a Progress,
    tallies: &'a mut [Tally],
    roles: BTreeMap<&'a str, &'a Role>,
    /// By the derivation's path.
    builds: BTreeMap<String, Build<'a>>,
    activities: HashMap<u64, String>,
    unexplained: Vec<String>,
}

impl<'a> Log<'a> {
    pub fn new(
        request: &'a Request,
        graph: &'a Graph,
        instance: &'a Instance,
        progress: &'a Progress,
        tallies: &'a mut [Tally],
    ) -> Self {
        let roles = instance.paths.iter().map(|(key, paths)| (paths.derivation.as_str(), graph.role(key))).collect();
        let (builds, activities, unexplained) = Default::default();
        Self { request, progress, tallies, roles, builds, activities, unexplained }
    }

    /// Nix's errors that belong to no variant.
    pub fn finish(self) -> String {
        self.unexplained.join("\n")
    }

    pub fn read(&mut self, line: &str) {
        let Some(event) = line.strip_prefix("@nix ").and_then(|json| serde_json::from_str::<Event>(json).ok()) else {
            return self.unexplained.push(plain(line));
        };
        let field = |index: usize| event.fields.get(index).and_then(Value::as_str).unwrap_or_default();
        match (event.action.as_str(), event.kind) {
            ("start", BUILD) => self.start(event.id, field(0), field(1)),
            ("start", SUBSTITUTE) => ui::detail("Copying", format_args!("{} from {}", field(0), plain(field(1)))),
            ("result", LOG_LINE) => self.build_line(event.id, field(0)),
            ("msg", _) if event.level == ERROR => self.error(plain(&event.msg)),
            ("msg", _) if event.level == WARNING => ui::line(plain(&event.msg)),
            _ => {}
        }
    }

    fn start(&mut self, activity: u64, derivation: &str, machine: &str) {
        let Some(&role) = self.roles.get(derivation) else { return };
        self.activities.insert(activity, derivation.to_owned());
        // A remote build starts twice: here, and there.
        if self
            .builds
            .insert(derivation.to_owned(), Build { role, output: String::new(), is_explained: false })
            .is_some()
        {
            return;
        }
        let place = if machine.is_empty() { String::new() } else { format!(" on {machine}") };
        match role {
            Role::Unpack(name) => ui::status("Unpacking", format_args!("{name}{place}")),
            _ => ui::detail("Building", format_args!("{derivation}{place}")),
        }
    }

    fn build_line(&mut self, activity: u64, line: &str) {
        let Some(derivation) = self.activities.get(&activity).cloned() else { return };
        let Some(build) = self.builds.get_mut(&derivation) else { return };
        let role = build.role;
        let unit = |name: &str| role.sources().iter().find(|source| *source == name);
        if let Some(name) = line.strip_prefix(STARTED) {
            build.output.clear();
            unit(name).inspect(|source| self.progress.start(source));
        } else if let Some(name) = line.strip_prefix(SUCCEEDED) {
            build.output.clear();
            if let Some((source, index)) = unit(name).zip(self.plan_of(role)) {
                self.progress.finish(source, 1.0);
                self.tallies[index].compiled += 1;
                ui::detail("Compiled", format_args!("{source} ({})", self.request.plans[index].variant));
            }
        } else if let Some(name) = line.strip_prefix(FAILED) {
            build.is_explained = true;
            let output = std::mem::take(&mut build.output);
            let Some(index) = self.plan_of(role) else { return };
            let plan = self.request.plans[index];
            let unit = plan.units().iter().find(|unit| unit.source == name);
            let error = diagnose::explain(self.request.root, plan, unit, &output);
            self.fail(index, &error.hint(format!("`nix-store --read-log {derivation}` prints the full log")));
        } else if !build.is_explained {
            build.output.extend([line, "\n"]);
            if self.request.options.print_logs {
                ui::line(line);
            }
        }
    }

    /// Nix names the derivation that failed, and then each that needed it.
    fn error(&mut self, message: String) {
        let failed = self.builds.iter_mut().find(|(derivation, _)| message.contains(derivation.as_str()));
        let Some((_, build)) = failed else { return self.unexplained.push(message) };
        if std::mem::replace(&mut build.is_explained, true) {
            return;
        }
        // Our own error is the builder's last word; without one, it was killed or never ran.
        let said = build.output.find("error: ").map(|start| build.output[start + "error: ".len()..].to_owned());
        let role = build.role;
        let (Some(index), Some(said)) = (self.plan_of(role), &said) else {
            return self.unexplained.push(said.unwrap_or(message));
        };
        let (first, rest) = said.split_once('\n').unwrap_or((said, ""));
        let rest: Vec<&str> = rest.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect();
        self.fail(index, &Error::new(first).note(rest.join("\n")));
    }

    fn plan_of(&self, role: &Role) -> Option<usize> {
        let (Role::Units { variant, .. } | Role::Variant(variant)) = role else { return None };
        self.request.plans.iter().position(|plan| plan.variant == *variant)
    }

    fn fail(&mut self, plan: usize, error: &Error) {
        ui::error(error);
        if self.tallies[plan].end == End::Abandoned {
            self.tallies[plan].end = End::Failed(error.message().to_owned());
        }
    }
}

/// Without the colours that Nix puts in its messages, and the tokens in the addresses of binary caches.
fn plain(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let rest: String = parts.map(|part| part.split_once('m').map_or(part, |(_, rest)| rest)).collect();
    secrets::hide_in_mirrors(&format!("{first}{rest}"))
}
