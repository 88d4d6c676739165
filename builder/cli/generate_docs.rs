//! `generate-docs`: the pages of `docs/` that come from the code.

use std::{collections::BTreeMap, path::PathBuf};

use clap::{Arg, Args, Command};

use crate::{
    kernel::manifest::schema,
    support::{Result, files, ui},
};

#[derive(Args)]
pub struct Arguments {
    /// Write the command reference and the schemas into this folder, and print nothing
    folder: Option<PathBuf>,
}

pub fn run(Arguments { folder }: Arguments, root: Command) -> Result<()> {
    let Some(folder) = folder else {
        ui::data(reference(root).trim_end());
        return Ok(());
    };
    files::update(&folder.join("reference/commands.md"), reference(root))?;
    [("build", schema::manifest()), ("kernel-builder", schema::settings()), ("project", schema::project_settings())]
        .iter()
        .try_for_each(|(name, schema)| {
            files::update(&folder.join(format!("schemas/{name}.schema.json")), format!("{schema:#}\n"))
        })
}

fn reference(root: Command) -> String {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    let mut commands = Vec::new();
    add_commands(&root, "", &mut commands);
    let shared = shared_options(&commands);

    let links: Vec<String> = visible(&root).map(|command| format!("[`{0}`](#{0})", command.get_name())).collect();
    let of_all: String = root.get_arguments().filter(|argument| argument.is_global_set()).map(entry).collect();
    let mut page = format!(
        "<!-- Written by `cargo run -- generate-docs docs`. Change the code, not this file. -->\n\n\
        # Commands\n\n{}\n\n\
        Status goes to stderr and data to stdout. The exit status is 0, 1 for a failure, or 2 for wrong usage.\n\
        Every command takes these:\n\n{of_all}",
        links.join(", ")
    );
    page.extend(commands.iter().map(|(name, command)| section(name, command, &shared)));
    page += "\n## Shared options\n\nThese hold for the commands that list them as shared.\n\n";
    page.extend(shared.into_values());
    page
}

fn visible(parent: &Command) -> impl Iterator<Item = &Command> {
    parent.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help")
}

/// Adds the commands below `parent`, each with its whole name.
fn add_commands<'a>(parent: &'a Command, prefix: &str, all: &mut Vec<(String, &'a Command)>) {
    for command in visible(parent) {
        let name = format!("{prefix}{}", command.get_name());
        all.push((name.clone(), command));
        add_commands(command, &format!("{name} "), all);
    }
}

fn own_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_common = |argument: &Arg| ["help", "quiet", "verbose"].contains(&argument.get_id().as_str());
    command.get_arguments().filter(move |argument| !argument.is_hide_set() && !is_common(argument))
}

/// By an option's name, the entry that most commands have for it, if several do.
fn shared_options<'a>(commands: &[(String, &'a Command)]) -> BTreeMap<&'a str, String> {
    let mut entries: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for argument in commands.iter().flat_map(|(_, command)| own_arguments(command)) {
        // The commands below one repeat its global options.
        if let Some(name) = argument.get_long()
            && !argument.is_global_set()
        {
            entries.entry(name).or_default().push(entry(argument));
        }
    }
    let mut shared = BTreeMap::new();
    for (name, all) in entries {
        let count = |text: &&String| all.iter().filter(|other| other == text).count();
        if let Some(commonest) = all.iter().filter(|text| count(text) > 1).max_by_key(count) {
            shared.insert(name, commonest.clone());
        }
    }
    shared
}

/// Help is plain text, apart from its code spans.
fn escaped(text: &str) -> String {
    let parts = text.split('`').enumerate().map(|(index, part)| match index % 2 {
        0 => part.replace('<', "\\<").replace('*', "\\*"),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join("`").replace('\n', " ")
}

fn section(name: &str, command: &Command, shared: &BTreeMap<&str, String>) -> String {
    let about = escaped(&command.get_about().map(ToString::to_string).unwrap_or_default());
    let aliases: String = command.get_visible_aliases().map(|alias| format!(" Also called `{alias}`.")).collect();
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let mut own = String::new();
    let mut shared_names = Vec::new();
    for argument in own_arguments(command) {
        let text = entry(argument);
        match argument.get_long() {
            Some(long) if shared.get(long) == Some(&text) => shared_names.push(format!("`--{long}`")),
            _ => own += &text,
        }
    }
    if !shared_names.is_empty() {
        own += &format!("- [Shared options](#shared-options): {}\n", shared_names.join(", "));
    }
    let gap = if own.is_empty() { "" } else { "\n" };
    format!("\n## {name}\n\n{about}.{aliases}\n\n```text\n{usage}\n```\n{gap}{own}")
}

/// A line of a list.
fn entry(argument: &Arg) -> String {
    let short = argument.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let values: Vec<_> =
            argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        meaning.extend((!values.is_empty()).then(|| format!(": {}", values.join(", "))));
        let defaults = argument.get_default_values().iter().filter(|default| !default.is_empty());
        meaning.extend(defaults.map(|default| match default.to_string_lossy() {
            // The page must not depend on where it is written.
            system if system == crate::platform::System::host().as_str() => " [default: this machine's]".to_owned(),
            default => format!(" [default: `{default}`]"),
        }));
    }
    meaning.extend(argument.get_env().map(|name| format!(" [variable: `{}`]", name.display())));
    format!("- {short}`{argument}`: {}\n", escaped(&meaning))
}
