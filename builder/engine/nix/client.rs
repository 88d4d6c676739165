//! Finds a Nix whose sandbox works, and runs it. Only commands that are the same from Nix 2.8 on are used.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    export,
    graph::{Graph, Key},
    inside::{SANDBOXED, UNSANDBOXED},
};
use crate::{
    cache::Cache,
    engine::Options,
    support::{Error, IoContext, Result, files, process::Command, secrets},
};

#[derive(Debug)]
pub struct Nix {
    /// The `nix` program. The others are beside it.
    program: PathBuf,
    /// Settings, as arguments for every command.
    settings: Vec<String>,
}

/// A graph's derivations, written to the store.
pub struct Instance<'a> {
    nix: &'a Nix,
    pub paths: BTreeMap<Key, Paths>,
}

#[derive(Deserialize)]
pub struct Paths {
    pub derivation: String,
    pub output: String,
}

impl Nix {
    /// The installed Nix, once a derivation has run in its sandbox. The first call's answer is kept.
    pub fn find(options: &Options) -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Nix>> = OnceLock::new();
        let find = || {
            let nix = Self::installed(options)?;
            nix.probe(options.max_jobs == Some(0)).map(|()| nix)
        };
        FOUND.get_or_init(find).as_ref().map_err(Clone::clone)
    }

    /// The installed Nix, with the settings that we need and then the user's.
    pub fn installed(options: &Options) -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(Error::new("the nix engine runs on Linux only"));
        }
        let program = which::which("nix").map_err(|_| {
            Error::new("Nix is not installed").hint("install Nix 2.8 or later, and put `nix` on the PATH")
        })?;
        let mut nix = Self { program, settings: Vec::new() };
        nix.set("extra-experimental-features", "nix-command flakes");
        let configured: Value = nix.json(nix.command("nix").arguments(["show-config", "--json"]))?;
        nix.set("sandbox", "true");
        nix.set("sandbox-fallback", "false");

        // Nix's own public cache has none of our paths, so asking it would only cost time.
        let substituters = |field: &str| configured["substituters"][field].as_array().cloned().unwrap_or_default();
        let address = |value: &Value| value.as_str().unwrap_or_default().trim_end_matches('/').to_owned();
        let public: Vec<String> = substituters("defaultValue").iter().map(address).collect();
        let mut own = substituters("value");
        own.retain(|substituter| !public.contains(&address(substituter)));
        nix.set("substituters", &own.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "));
        if options.offline {
            nix.set("substitute", "false");
        }
        // Run by root, Nix expects a group of build users that only its daemon's package creates.
        if configured["build-users-group"]["value"].as_str().is_some_and(is_missing_group) {
            nix.set("build-users-group", "");
        }
        options.nix_options.iter().for_each(|(name, value)| nix.set(name, value));
        Ok(nix)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.settings.extend(["--option", name, value].map(str::to_owned));
    }

    pub(super) fn command(&self, program: &str) -> Command {
        // Nix reads many variables, and so do ssh and the clients of binary caches.
        let command = Command::new(self.program.with_file_name(program)).inheriting(|name| !name.starts_with("HF_"));
        Command { supervises: true, ..command }.arguments(&self.settings)
    }

    /// Its stdout and stderr. Failing is an error.
    pub(super) fn output(&self, command: Command) -> Result<(String, String)> {
        let output = command.prepare().output().doing("run", &command.program)?;
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if !output.status.success() {
            let said = secrets::hide_in_mirrors(stderr.trim());
            return Err(Error::new(format!("{} failed", command.program.display())).note(said));
        }
        Ok((stdout, stderr))
    }

    fn json<T: DeserializeOwned>(&self, command: Command) -> Result<T> {
        serde_json::from_str(&self.output(command)?.0)
            .map_err(|cause| Error::new(format!("Nix's answer cannot be read: {cause}")).hint("use Nix 2.8 or later"))
    }

    /// Calls the function in `file` with strings, which stay strings whatever they hold.
    pub(super) fn evaluate<T: DeserializeOwned>(
        &self,
        file: &Path,
        arguments: &[(&str, &Path)],
        flags: &[OsString],
    ) -> Result<T> {
        let mut command = self.command("nix-instantiate").arguments(["--eval", "--strict", "--json"]).arguments(flags);
        for (name, path) in arguments {
            command = command.arguments(["--argstr", name]).arguments([path.canonicalize().doing("find", path)?]);
        }
        self.json(command.arguments([file]))
    }

    fn probe(&self, is_remote: bool) -> Result<()> {
        let flake = export::cached(&Cache::open()?)?;
        let here = ["--max-jobs", "1", "--builders", ""];
        let command = self.command("nix-build").arguments(["--no-out-link", "--option", "substitute", "false"]);
        let command = command.arguments(if is_remote { &["--max-jobs", "0"] } else { &here[..] });
        let output = command.arguments([flake.join("lib/nix/probe.nix")]).run()?.output;
        if output.contains(SANDBOXED) {
            return Ok(());
        }
        if output.contains(UNSANDBOXED) {
            return Err(Error::new("Nix builds without its sandbox here")
                .hint("set `sandbox = true` in /etc/nix/nix.conf, and restart the Nix daemon"));
        }
        let mentions = |words: &[&str]| words.iter().any(|word| output.contains(word));
        let (what, cure) = if is_remote {
            ("no remote builder takes Nix's builds", "name one with --nix-option builders=..., or raise --max-jobs")
        } else if mentions(&["namespace", "sandbox", "mount", "Operation not permitted"]) {
            ("Nix cannot start its sandbox", "allow user namespaces; a container needs --privileged for that")
        } else {
            (
                "Nix cannot build here",
                "start the Nix daemon and join its group, or give Nix a store of your own: --nix-option store=FOLDER",
            )
        };
        let cause = output.find("error:").map_or(output.as_str(), |start| &output[start..]);
        Err(Error::new(what).note(cause.trim()).hint(cure))
    }

    pub(super) fn instantiate(&self, graph: &Graph) -> Result<Instance<'_>> {
        graph.write()?;
        let file = export::cached(&Cache::open()?)?.join("lib/nix/engine.nix");
        let arguments = [("graph", graph.folder.as_path()), ("kernel", &graph.root)];
        Ok(Instance { nix: self, paths: self.evaluate(&file, &arguments, &["--read-write-mode".into()])? })
    }
}

impl Instance<'_> {
    /// The derivations that Nix would build for `roots`: neither the store nor a binary cache has their outputs.
    pub fn missing<'k>(&self, roots: impl IntoIterator<Item = &'k Key>) -> Result<BTreeSet<&Key>> {
        let roots = roots.into_iter().map(|key| &self.paths[key].derivation);
        let (_, listing) = self.nix.output(self.store(["--realise", "--dry-run"]).arguments(roots))?;
        Ok(self.listed(&listing, |paths| &paths.derivation))
    }

    /// Those of `keys` whose outputs the store lacks.
    pub fn absent(&self, keys: &[&Key]) -> Result<BTreeSet<&Key>> {
        let outputs = keys.iter().map(|&key| &self.paths[key].output);
        let (listing, _) = self.nix.output(self.store(["--check-validity", "--print-invalid"]).arguments(outputs))?;
        Ok(self.listed(&listing, |paths| &paths.output))
    }

    /// Builds, and hands each line of the JSON log to `read`. False if anything failed.
    pub fn realise(
        &self,
        roots: &[&Key],
        flags: impl Iterator<Item = String>,
        mut read: impl FnMut(&str),
    ) -> Result<bool> {
        let command = self.store(["--realise", "--no-gc-warning", "--log-format", "internal-json"]).arguments(flags);
        let command = command.arguments(roots.iter().map(|&key| &self.paths[key].derivation));
        let mut run = || {
            let mut child = command.prepare().stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
            for line in BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n') {
                read(&String::from_utf8_lossy(&line?));
            }
            Ok(child.wait()?.success())
        };
        run().doing("run", &command.program)
    }

    /// Copies an output to `folder`. The store need not be one that we can open.
    pub fn copy_out(&self, key: &Key, folder: &Path) -> Result<()> {
        let (output, archive) = (&self.paths[key].output, folder.with_added_extension("nar"));
        let command = self.nix.command("nix").arguments(["store", "dump-path", output]);
        let dumped = command.prepare().stdout(files::create(&archive)?).output().doing("run", &command.program)?;
        let failure = |cause: String| Error::new(format!("cannot copy {output} from the store")).note(cause.trim());
        if !dumped.status.success() {
            return Err(failure(String::from_utf8_lossy(&dumped.stderr).into_owned()));
        }
        let reader = BufReader::new(std::fs::File::open(&archive).doing("read", &archive)?);
        nix_nar::Decoder::new(reader).and_then(|nar| nar.unpack(folder)).map_err(|cause| failure(cause.to_string()))?;
        files::remove(&archive)
    }

    fn store<const N: usize>(&self, arguments: [&str; N]) -> Command {
        self.nix.command("nix-store").arguments(arguments)
    }

    fn listed(&self, listing: &str, path: impl Fn(&Paths) -> &String) -> BTreeSet<&Key> {
        let listed: BTreeSet<&str> = listing.lines().map(str::trim).collect();
        self.paths.iter().filter(|(_, paths)| listed.contains(path(paths).as_str())).map(|(key, _)| key).collect()
    }
}

fn is_missing_group(name: &str) -> bool {
    #[cfg(unix)]
    // SAFETY: the name ends in NUL, and the answer is only compared.
    let is_missing = std::ffi::CString::new(name).is_ok_and(|name| unsafe { libc::getgrnam(name.as_ptr()).is_null() });
    #[cfg(not(unix))]
    let is_missing = false;
    !name.is_empty() && is_missing
}
