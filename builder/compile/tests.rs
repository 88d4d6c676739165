//! The attempts at a compile and the choice of its keys, with a script in the place of the tools.

use std::{collections::BTreeMap, sync::Arc};

use super::*;
use crate::{
    action::{
        Entry,
        fake::{FakeRunner, Reply},
    },
    support::digest::Sha256,
};

const UNDECLARED: &str = "src/a.cpp:1:2: error: 'cut' was not declared in this scope";
const NO_HEADER: &str = "src/a.cpp:1:10: fatal error: hidden.h: No such file or directory";

/// A compile of `a.cpp` beside `hidden.h`, which it is not expected to include.
struct Case {
    flags: Vec<&'static str>,
    toolchain: Vec<(String, Input)>,
    source: &'static str,
    may_trim: bool,
    withheld: &'static str,
    no_variables: BTreeMap<String, String>,
}

fn part(folder: &str, release: &str) -> (String, Input) {
    (folder.to_owned(), Input::Toolchain(Sha256::of(release), Arc::default()))
}

fn text(name: &str, text: &str) -> (String, Entry) {
    (name.to_owned(), Entry::Text(text.to_owned()))
}

fn has_input(action: &Action, folder: &str) -> bool {
    action.inputs.iter().any(|(path, _)| path == folder)
}

impl Case {
    fn new() -> Self {
        let toolchain = vec![part("cc", "gcc"), part("torch", "2.13")];
        Self {
            flags: Vec::new(),
            toolchain,
            source: "",
            may_trim: false,
            withheld: "hidden.h",
            no_variables: BTreeMap::new(),
        }
    }

    fn trimmed() -> Self {
        Self { may_trim: true, ..Self::new() }
    }

    fn with_toolkit(release: &str) -> Self {
        let mut case = Self { flags: vec!["-isystem", "cuda/include"], ..Self::new() };
        case.toolchain.push(part("cuda", release));
        case
    }

    fn request(&self) -> Compile<'_> {
        let files = Files {
            source: Input::files([text("a.cpp", self.source)]),
            headers: Input::files([]),
            folders: Vec::new(),
            withheld: Some(Input::files([(self.withheld.to_owned(), Entry::Withheld)])),
            generated: Input::files([]),
            all: Some(Box::new(|| Input::files([text("a.cpp", self.source), text("hidden.h", "")]))),
            are_read_throughout: false,
        };
        Compile {
            arguments: ["g++"].iter().chain(&self.flags).map(|&argument| argument.to_owned()).collect(),
            environment: &self.no_variables,
            source: "a.cpp",
            identity: "a.cpp",
            driver: Driver::Gcc { is_cxx: true },
            toolchain: &self.toolchain,
            shell: None,
            files,
            conversion: None,
            may_trim: self.may_trim,
            python_for_gpu: None,
            unique_name: None,
            has_debug_information: false,
            real_folders: &self.no_variables,
            memory: 1,
        }
    }

    fn compile(&self, runner: &FakeRunner) -> Compiled {
        Compiler::default().compile(&self.request(), runner).unwrap()
    }

    /// The kinds of the actions that it executes.
    fn executed(&self, runner: &FakeRunner) -> Vec<String> {
        self.compile(runner);
        runner.take_kinds()
    }
}

/// Tools that succeed, except that `compile` decides what the compiler does.
fn tools(compile: impl Fn(&Action) -> Option<&'static str> + Sync) -> impl Fn(&Action) -> Reply + Sync {
    move |action| match action.kind.as_str() {
        "trim" if has_input(action, "missing") => Reply::writing("needs-all-headers", ""),
        "trim" => Reply::writing(trim::OVERLAY, "trimmed"),
        _ => compile(action).map_or_else(|| Reply::writing(OBJECT, "# 1 \"src/a.cpp\""), Reply::failing),
    }
}

#[test]
fn what_is_listed_is_what_runs_first_and_nothing_runs_twice() {
    let script = tools(|_| None);
    let mut runner = FakeRunner::new(&script);
    let case = Case::trimmed();
    runner.is_looking = true;
    assert!(matches!(Compiler::default().compile(&case.request(), &runner), Err(Halt::NotStored)));

    runner.is_looking = false;
    assert!(case.compile(&runner).fell_back.is_none());
    let arguments = |actions: Vec<Action>| Vec::from_iter(actions.into_iter().map(|it| (it.kind, it.arguments)));
    let executed = runner.take_executed();
    assert!(has_input(&executed[1], trim::OVERLAY) && !has_input(&executed[1], "torch"));
    assert_eq!(arguments(executed), arguments(Compiler::default().first_actions(&case.request())));

    runner.is_looking = true;
    assert!(case.compile(&runner).outcome.failure.is_none());
}

#[test]
fn a_name_that_trimming_has_cut_brings_the_full_headers_and_is_remembered() {
    let script = tools(|action| has_input(action, trim::OVERLAY).then_some(UNDECLARED));
    let runner = FakeRunner::new(&script);
    assert_eq!(Case::trimmed().executed(&runner), ["trim", "compile", "trim", "compile"]);
    assert_eq!(Case::trimmed().compile(&runner).fell_back.as_deref(), Some(UNDECLARED));
    assert_eq!(runner.take_kinds(), [""; 0]);
}

#[test]
fn the_authors_own_error_gets_one_attempt_and_is_never_stored() {
    let script = tools(|_| Some("src/a.cpp:1:2: error: expected ';' before '}' token"));
    let runner = FakeRunner::new(&script);
    assert_eq!(Case::trimmed().executed(&runner), ["trim", "compile"]);
    assert!(Case::trimmed().compile(&runner).outcome.failure.is_some());
    assert_eq!(runner.take_kinds(), ["compile"]);
}

#[test]
fn a_crash_is_tried_again_with_the_same_headers_and_is_not_remembered() {
    let script = tools(|action| has_input(action, trim::OVERLAY).then_some("Segmentation fault"));
    let runner = FakeRunner::new(&script);
    assert_eq!(Case::trimmed().executed(&runner), ["trim", "compile", "compile", "compile"]);
    assert_eq!(Case::trimmed().executed(&runner), ["compile", "compile"]);
}

#[test]
fn a_header_that_was_not_foreseen_brings_every_file() {
    let has_header = |action: &Action| {
        let mut listings = action.inputs.iter().filter_map(|(_, input)| input.listing());
        listings.any(|listing| matches!(listing.entries().get("hidden.h"), Some(Entry::Text(_))))
    };
    let script = tools(|action| (!has_header(action)).then_some(NO_HEADER));
    let runner = FakeRunner::new(&script);
    assert!(Case::new().compile(&runner).outcome.failure.is_none());
    assert_eq!(runner.take_kinds(), ["compile", "compile"]);
    assert_eq!(Case::new().executed(&runner), [""; 0]);
}

#[test]
fn a_toolkit_is_in_the_key_only_if_the_source_reads_it() {
    for (text, second) in
        [("# 1 \"src/cuda/a.h\" 1", &["preprocess"][..]), ("# 1 \"cuda/a.h\" 1", &["preprocess", "compile"])]
    {
        let script = |_: &Action| Reply::writing(OBJECT, text);
        let runner = FakeRunner::new(&script);
        assert_eq!(Case::with_toolkit("12.8").executed(&runner), ["preprocess", "compile"]);
        assert_eq!(Case::with_toolkit("13.0").executed(&runner), second);
        assert_eq!(Case::with_toolkit("13.0").executed(&runner), [""; 0]);
    }
}

#[test]
fn a_search_path_is_in_the_key_only_if_it_changes_the_text() {
    let script = |action: &Action| {
        let is_shadowed = action.arguments.iter().any(|argument| argument == "-Isrc/shadow");
        Reply::writing(OBJECT, format!("# {is_shadowed}"))
    };
    let runner = FakeRunner::new(&script);
    let with = |flag| Case { flags: vec![flag], ..Case::new() };
    assert_eq!(Case::new().executed(&runner), ["compile"]);
    assert_eq!(with("-Isrc/unread").executed(&runner), ["preprocess", "preprocess"]);
    assert_eq!(Case { withheld: "new.h", ..Case::new() }.executed(&runner), ["preprocess"]);
    assert_eq!(with("-Isrc/shadow").executed(&runner), ["preprocess", "compile"]);
    // The text is the same for these, and the object need not be.
    assert_eq!(with("-O2").executed(&runner), ["compile"]);
    assert_eq!(Case { source: "// moved", ..Case::new() }.executed(&runner), ["compile"]);
}
