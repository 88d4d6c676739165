//! The options of a port, and what `port.json` may record of them.
//!
//! Any value for `setup.py` can be a credential, whatever its name. So a value is private unless it is too plain to be
//! one, or the user says that it is public. The file has [`HIDDEN`] in its place, and the next port needs it again.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::original::Files;
use crate::{
    platform::{Backend, Capability, Version},
    project::source::normalised,
    support::{
        Error, Result,
        secrets::{self, HIDDEN},
        ui,
    },
};

pub const STATE_FILE: &str = "port.json";
const SWITCH_WORDS: [&str; 7] = ["", "on", "off", "true", "false", "yes", "no"];
/// A shorter value is in some file of any kernel by chance.
const SHORTEST_SEARCHED: usize = 6;

/// What decides a port beside the project. A later run reuses each option that it is not given.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct PortOptions {
    pub name: Option<String>,
    pub backends: Vec<Backend>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub torch: Vec<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subfolder: Option<String>,
    /// Whether it had `--settings`. The path is not recorded: such a file may give the build any of the user's files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_settings: bool,
    pub variables: BTreeMap<String, String>,
    pub packages: Vec<String>,
    pub functions: Vec<String>,
    pub arguments: Vec<String>,
    /// The values that are known to be no secret.
    #[serde(skip)]
    pub public: BTreeSet<String>,
}

/// A value that may be a credential.
pub struct PrivateValue<'a> {
    /// The variable, package or option that it belongs to.
    name: &'a str,
    pub value: &'a str,
    /// How the user gives it, with [`HIDDEN`] for the value.
    usage: String,
}

impl PortOptions {
    /// These options, with what is not given taken from `earlier`. Variables and packages are taken one by one.
    pub fn or(mut self, mut earlier: Self) -> Self {
        fn either<T>(given: Vec<T>, earlier: Vec<T>) -> Vec<T> {
            if given.is_empty() { earlier } else { given }
        }
        let name_of = |package: &str| normalised(split_package(package).0);
        for package in &self.packages {
            if let Some(index) = earlier.packages.iter().position(|other| name_of(other) == name_of(package)) {
                earlier.packages.remove(index);
            }
        }
        earlier.packages.append(&mut self.packages);
        earlier.packages.sort();
        earlier.variables.append(&mut self.variables);
        earlier.public.append(&mut self.public);
        Self {
            name: self.name.or(earlier.name),
            backends: either(self.backends, earlier.backends),
            torch: either(self.torch, earlier.torch),
            subfolder: self.subfolder.or(earlier.subfolder),
            has_settings: self.has_settings || earlier.has_settings,
            functions: either(self.functions, earlier.functions),
            arguments: either(self.arguments, earlier.arguments),
            ..earlier
        }
    }

    fn is_private(&self, value: &str) -> bool {
        !is_plain(value) && !self.public.contains(value)
    }

    /// `start`, and after it `value` or what hides it.
    fn shown(&self, (start, value): (&str, &str)) -> String {
        format!("{start}{}", if self.is_private(value) { HIDDEN } else { value })
    }

    /// These options as `port.json` has them.
    pub fn recorded(&self) -> Self {
        Self {
            variables: self.variables.iter().map(|(name, value)| (name.clone(), self.shown(("", value)))).collect(),
            packages: self.packages.iter().map(|package| self.shown(split_package(package))).collect(),
            arguments: self.arguments.iter().map(|argument| self.shown(split_argument(argument))).collect(),
            ..self.clone()
        }
    }

    pub fn private_values(&self) -> Vec<PrivateValue<'_>> {
        let mut values = Vec::new();
        for (name, value) in &self.variables {
            values.push(PrivateValue { name, value, usage: format!("--env {name}={HIDDEN}") });
        }
        for package in &self.packages {
            let (name, value) = split_package(package);
            values.push(PrivateValue { name, value, usage: format!("--with '{name}{HIDDEN}'") });
        }
        let usage = format!("-- {}", self.recorded().arguments.join(" "));
        let mut previous = "";
        for argument in &self.arguments {
            let (option, value) = split_argument(argument);
            let name = if option.is_empty() { previous } else { option };
            values.push(PrivateValue { name, value, usage: usage.clone() });
            previous = option;
        }
        values.retain(|it| self.is_private(it.value));
        values
    }

    /// Takes the values that were read from `port.json` as public: the user has seen them there, or put them there.
    /// Format 1 recorded values unasked, so there those that look like credentials stay private.
    pub fn trust_recorded(&mut self, format: u32) {
        let mut values = self.private_values();
        if format == 1 {
            ui::notice(format_args!(
                "an earlier release wrote {STATE_FILE}. If it has a credential, revoke it. It lacks any variable with \
                 a name such as HF_TOKEN, so give that again with --env"
            ));
            values.retain(|it| !secrets::is_suspect(it.name, it.value));
        }
        self.public = values.iter().filter(|it| it.value != HIDDEN).map(|it| it.value.to_owned()).collect();
    }

    /// Fails if `port.json` hides a value that this run was not given. Without it, `setup.py` could build other code.
    pub fn refuse_missing(&self) -> Result<()> {
        let mut missing = self.private_values();
        missing.retain(|it| it.value == HIDDEN);
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("the last port had values that {STATE_FILE} does not record"))
            .hint(format!("give them again: {}", usages(&missing)))
            .hint(format!("or there, write a value that is no secret in place of {HIDDEN}, or remove its entry")))
    }

    /// Says which values the next port will need again.
    pub fn tell_of_private_values(&self) {
        let private = usages(&self.private_values());
        if !private.is_empty() {
            ui::notice(format_args!(
                "{STATE_FILE} records no value that could be a credential, so porting again needs: {private}"
            ));
        }
    }

    /// Looks for private values that `setup.py` has put into the kernel's `files`, as a macro or a generated source.
    /// Leaving one out would change the code, so this fails for one that looks like a credential, and tells of others.
    pub fn check_files(&self, files: &Files) -> Result<()> {
        for PrivateValue { name, value, usage } in self.private_values() {
            let holders = files.iter().filter(|(_, bytes)| memmem::find(bytes, value.as_bytes()).is_some());
            let holders = Vec::from_iter(holders.map(|(path, _)| path.as_str())).join(", ");
            if holders.is_empty() || value.len() < SHORTEST_SEARCHED {
                continue;
            }
            if secrets::is_suspect(name, value) && value.parse::<u32>().is_err() {
                let message = format!("the value of `{usage}` looks like a credential, and would be in {holders}");
                return Err(Error::new(message)
                    .hint("have setup.py keep it out of the flags and of the files that it generates")
                    .hint("if it is no secret, give it with --public-env"));
            }
            ui::notice(format_args!("the value of `{usage}` is in {holders}, for every reader of the kernel to see"));
        }
        Ok(())
    }
}

fn usages(values: &[PrivateValue]) -> String {
    let mut usages: Vec<&str> = values.iter().map(|it| it.usage.as_str()).collect();
    usages.dedup();
    usages.join(" ")
}

/// Whether a value is a switch, a small number or a list of GPU architectures.
fn is_plain(value: &str) -> bool {
    let is_small_number = value.len() <= 2 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_arch = |word: &str| {
        let is_amds = word.len() <= "gfx1201".len() && word.starts_with("gfx");
        is_amds || (word.len() <= "12.0a+PTX".len() && word.contains('.') && word.parse::<Capability>().is_ok())
    };
    is_small_number || SWITCH_WORDS.contains(&value.to_lowercase().as_str()) || value.split([';', ' ']).all(is_arch)
}

/// A requirement as its start and its address, which may be empty: `tool @ ` and `https://...`.
fn split_package(package: &str) -> (&str, &str) {
    match package.find(['@', ':', '/', '\\']) {
        Some(at) if package[at..].starts_with('@') => {
            package.split_at(package.len() - package[at + 1..].trim_start().len())
        }
        None if package != HIDDEN => (package, ""),
        _ => ("", package),
    }
}

/// An argument as its option and its value, either of which may be empty: `--index=` and `https://...`.
fn split_argument(argument: &str) -> (&str, &str) {
    let end = match argument.as_bytes() {
        [b'-', b'-', ..] => argument.find('=').map_or(argument.len(), |equals| equals + 1),
        [b'-', letter, ..] if letter.is_ascii_alphabetic() => 2,
        b"build_ext" | b"build_py" => argument.len(),
        _ => 0,
    };
    let is_option = argument[..end].bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=".contains(&byte));
    argument.split_at(if is_option { end } else { 0 })
}
