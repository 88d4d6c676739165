//! Gets an architecture's PTX, and runs cicc only if no run so far is known to give the same.
//!
//! cicc reads the whole preprocessed source, though most of that decides nothing. So it has two looser keys:
//!
//! 1. Its *text*: that source without the positions in other people's headers. This costs next to nothing.
//! 2. Its *front end's* output, which has only the GPU's code. Getting it is a part of a run of cicc, so it is used only
//!    where that is likely to pay. It is given the source without line numbers, and so stays the same through
//!    edits to host code, and between releases of torch.
//!
//! Both keys name the first architecture of a family in place of the real one. The PTX of a family's members then
//! differs only in its `.target` line, which we rewrite.

use std::{path::Path, sync::Arc};

use memchr::memmem;

use super::{fingerprint, steps::value_of};
use crate::{
    action::{Action, Input, Listing, Node, OUT, Outcome, Output, Runner},
    backend::{
        Compile, Recipe,
        cuda::{nvcc::has_other_release, toolkit::OTHER_RELEASE},
    },
    platform::Capability,
    support::{Error, IoContext, Result, digest::Sha256, files},
};

/// cicc needs several seconds for this many bytes of PTX.
const LARGE_PTX: u64 = 1 << 20;
const TEXT: &str = "device.ii";
const PTX: &str = "device.ptx";
/// The host's side of each kernel, which the front end writes.
const STUB: &str = "device.stub.c";

/// One run of cicc, and the keys that it may be found under.
struct Run<'a> {
    action: Action,
    /// The same with the architecture of its family, and with its text named by a fingerprint. It is only for keys.
    neutral: Action,
    text: Output,
    /// Whether another architecture or release of torch may want the same PTX.
    is_likely_shared: bool,
    /// Makes its text without line numbers.
    flat: Arc<Node>,
    /// The hashes of the kernel's files that the unit reads.
    sources: Vec<Sha256>,
    /// The topic of the note that says whether this source's PTX is large.
    size: Sha256,
    runner: &'a dyn Runner,
}

/// What stands for a run: its outcome, which has the right messages and the stub, and the node that has the PTX.
struct Ptx {
    outcome: Outcome,
    code: Arc<Node>,
}

/// Returns the outcome and the files that later steps read.
pub fn run(mut action: Action, compile: &Compile, runner: &dyn Runner) -> Result<(Outcome, Vec<Output>)> {
    action.kept = vec![PTX.to_owned(), STUB.to_owned()];
    let text = action.inputs.iter().position(|(path, _)| *path == format!("{OUT}/{TEXT}"));
    let arch = value_of(&mut action.words, "-arch").cloned();
    let (Some(text), Some(arch)) = (text, arch) else {
        let outcome = Outcome::of(action, runner)?;
        let outputs = outcome.node.outputs();
        return Ok((outcome, outputs));
    };
    let Input::Output(source) = action.inputs[text].1.clone() else { unreachable!("a step has made it") };
    let is_for_debugging = has_debug_information(compile.recipe);
    let flat = Node::new(fingerprint::flattening(source.clone(), is_for_debugging));
    let fingerprint = Node::new(fingerprint::action(source.clone(), is_for_debugging));
    let is_arch_aware = runner.run(&fingerprint)?.outputs.contains_key(fingerprint::ARCH_AWARE);

    let mut neutral = action.clone();
    neutral.inputs[text].1 = Input::Output(fingerprint.output(fingerprint::HASH));
    let family = first_of_family(compile, &arch).filter(|_| !is_arch_aware && !compile.recipe.needs_device_link);
    if let Some((first, word)) = family.as_ref().zip(value_of(&mut neutral.words, "-arch")) {
        word.clone_from(first);
    }
    let toolchain: Vec<Sha256> = action.toolchain().map(|(_, component)| component.id()).collect();
    let size = Sha256::of_value(&("size of PTX", without_standard(&neutral.words), toolchain));

    let sources = compile.action.inputs.iter().filter(|(path, _)| path == "src");
    let sources = sources.filter_map(|(_, input)| input.listing()).map(Listing::sha256).collect();

    let is_relative =
        |other: &&Capability| family.is_some() && first_of_family(compile, &other.virtual_name()) == family;
    let is_likely_shared = compile.reads_torch || compile.recipe.archs.iter().filter(is_relative).count() > 1;

    let run = Run { action, neutral, text: source, is_likely_shared, flat, sources, size, runner };
    let Ptx { outcome, code } = run.find()?;
    if outcome.failure.is_some() {
        return Ok((outcome, Vec::new()));
    }
    let mut ptx = code.output(PTX);
    if family.is_some() {
        let target = arch.replace("compute_", "sm_");
        let node = Node::new(Action::function(retarget, &["retarget-1", &target], "family.ptx", ptx));
        runner.run(&node)?;
        ptx = node.output(PTX);
    }
    let stub = outcome.node.output(STUB);
    Ok((outcome, vec![ptx, stub]))
}

impl Run<'_> {
    fn find(&self) -> Result<Ptx> {
        let by_text = Node::new(Action { known_as: Some(self.neutral.key()?), ..self.action.clone() });
        if self.runner.recall(&by_text)? {
            return self.found_in(by_text);
        }
        // The first to meet a source learns its size, for which the other architectures and variants wait.
        let turn = self.runner.take_turn(self.size);
        let size = self.runner.remembered(self.size);
        let _turn = size.is_none().then_some(turn);
        if size.as_deref() == Some("large") && !self.runner.recall(&by_text)? {
            return self.find_by_front_end(by_text);
        }

        let found = self.found_in(by_text)?;
        if found.outcome.failure.is_some() {
            return Ok(found);
        }
        if size.as_deref() != Some("large") && self.is_large(&found.code)? {
            if let Some((flat, key)) = self.front_end()? {
                self.runner.store_as(&found.code, key)?;
                self.runner.store_as(&found.code, self.key_of_warnings(&flat.log))?;
            }
            self.runner.remember(self.size, "large")?;
        } else if size.is_none() {
            self.runner.remember(self.size, "small")?;
        }
        Ok(found)
    }

    fn find_by_front_end(&self, by_text: Arc<Node>) -> Result<Ptx> {
        let Some((mut outcome, key)) = self.front_end()? else { return self.found_in(by_text) };
        let Ptx { outcome: whole, code } =
            self.found_in(Node::new(Action { known_as: Some(key), ..self.action.clone() }))?;
        if whole.failure.is_some() {
            return Ok(Ptx { outcome: whole, code });
        }
        if !outcome.log.is_empty() {
            // Warnings must name their real lines.
            let action = Action { inputs: self.action.inputs.clone(), ..self.front_end_action() };
            outcome.log =
                Outcome::of(Action { known_as: Some(self.key_of_warnings(&outcome.log)), ..action }, self.runner)?.log;
        }
        Ok(Ptx { outcome, code })
    }

    /// Runs the front end alone, on the flat text. Returns its outcome and cicc's second key, unless it fails. It may for
    /// the sake of the family's architecture, and otherwise cicc itself will say why.
    fn front_end(&self) -> Result<Option<(Outcome, Sha256)>> {
        let mut action = self.front_end_action();
        action.known_as = Some(action.key()?);
        remove_text(&mut action);
        action.add(&format!("{OUT}/{TEXT}"), Input::Output(self.flat.output(fingerprint::FLAT)));
        let outcome = Outcome::of(action, self.runner)?;
        if outcome.failure.is_some() {
            return Ok(None);
        }
        // The language's standard has done all that it does.
        let mut second = Action { words: without_standard(&self.neutral.words), ..self.neutral.clone() };
        remove_text(&mut second);
        second.add("front end", Input::Output(outcome.node.output(PTX)));
        Ok(Some((outcome, second.key()?)))
    }

    fn front_end_action(&self) -> Action {
        let mut action =
            Action { kind: "cicc front end".to_owned(), kept: vec![STUB.to_owned()], ..self.neutral.clone() };
        action.words.extend(["-lto", "-O0"].map(str::to_owned));
        action
    }

    /// Architectures and variants that get the same warnings without lines share one run that has the lines.
    fn key_of_warnings(&self, without_lines: &str) -> Sha256 {
        Sha256::of_value(&("warnings", &self.sources, without_lines))
    }

    /// Whether the PTX is large enough for the second key to pay. The front end's time grows with the text: on CUTLASS,
    /// whose text outweighs its PTX, it takes half as long as all of cicc, which a rare edit to host code does not repay.
    fn is_large(&self, code: &Arc<Node>) -> Result<bool> {
        let bytes = self.bytes_of(&code.output(PTX))?;
        Ok(bytes >= LARGE_PTX && (self.is_likely_shared || bytes >= self.bytes_of(&self.text)?))
    }

    fn bytes_of(&self, output: &Output) -> Result<u64> {
        let path = self.runner.open(output)?;
        Ok(path.metadata().doing("examine", &path)?.len())
    }

    fn found_in(&self, node: Arc<Node>) -> Result<Ptx> {
        Ok(Ptx { code: Arc::clone(&node), outcome: Outcome::of_node(node, self.runner)? })
    }
}

fn remove_text(action: &mut Action) {
    action.inputs.retain(|(path, _)| *path != format!("{OUT}/{TEXT}"));
}

fn without_standard(words: &[String]) -> Vec<String> {
    words.iter().filter(|word| !word.starts_with("--c++")).cloned().collect()
}

/// Whether the positions of lines go into the code of the GPU or of the host.
fn has_debug_information(recipe: &Recipe) -> bool {
    recipe.has_debug_information()
        || recipe.options().iter().any(|flag| {
            flag.contains("lineinfo")
                || flag.contains("line-info")
                || flag.contains("options-file")
                || flag.starts_with("-optf")
        })
}

/// `compute_80` for `compute_89`, if the toolkit that has cicc lists them as a family.
fn first_of_family(compile: &Compile, arch: &str) -> Option<String> {
    let mount = if has_other_release(compile) { OTHER_RELEASE } else { "cuda" };
    let (_, toolkit) = compile.action.toolchain().find(|(path, _)| *path == mount)?;
    let family = toolkit.families.iter().find(|family| family.iter().any(|member| member.virtual_name() == arch))?;
    family.first().map(|first| first.virtual_name())
}

/// Copies the family's PTX, with the architecture in its `.target` line replaced by the second word.
fn retarget(words: &[String], out: &Path) -> Result<()> {
    let ptx = files::read(&out.join("family.ptx"))?;
    let line = memmem::find(&ptx, b"\n.target ").ok_or_else(|| Error::new("cicc has written PTX without a target"))?;
    let (head, rest) = ptx.split_at(line + "\n.target ".len());
    let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    files::write(&out.join(PTX), [head, words[1].as_bytes(), &rest[length..]].concat())
}
