//! Reads the steps that `nvcc --dryrun` lists.

use std::collections::BTreeMap;

/// How the names end of the programs whose steps we know.
const PROGRAMS: [&str; 6] = ["g++", "cudafe++", "cicc", "ptxas", "nvlink", "fatbinary"];

/// With these nvcc lists its steps, which then keep their files in `out/`.
pub const DRY_RUN: [&str; 3] = ["--dryrun", "--keep", "--keep-dir=out"];

/// One line of the dry run.
pub struct ListedStep {
    pub words: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

impl ListedStep {
    /// Its program's name. That of the C++ compiler says what it is asked to do.
    pub fn kind(&self) -> &'static str {
        match PROGRAMS.into_iter().find(|name| self.words[0].ends_with(name)).unwrap_or_default() {
            "g++" if self.words.iter().any(|word| word == "-E") => "preprocess",
            "g++" => "compile",
            program => program,
        }
    }
}

/// The word after `option`.
pub fn value_of<'a>(words: &'a mut [String], option: &str) -> Option<&'a mut String> {
    let index = words.iter().position(|word| word == option)?;
    words.get_mut(index + 1)
}

/// Each line of the listing sets a variable or is a command, quoted for a shell. `None` if one is more than that.
pub fn parse(listing: &str, environment: &BTreeMap<String, String>) -> Option<Vec<ListedStep>> {
    let mut environment = environment.clone();
    let mut steps = Vec::new();
    for line in listing.lines().filter_map(|line| line.strip_prefix("#$ ")) {
        let is_name = |name: &str| name.chars().all(|it| it.is_ascii_uppercase() || it == '_');
        if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) {
            environment.insert(name.to_owned(), value.to_owned());
            continue;
        }
        let mut words = shlex::split(line).filter(|words| !words.is_empty())?;
        if let Some((name, program)) = words[0].strip_prefix('$').and_then(|path| path.split_once('/')) {
            words[0] = format!("{}/{program}", environment.get(name).map_or("", String::as_str));
        }
        // Neither a clean-up nor one of nvcc's own `-- steps --` makes anything that we keep.
        if ["rm", "--"].contains(&words[0].as_str()) {
            continue;
        }
        let is_known = PROGRAMS.iter().any(|program| words[0].ends_with(program));
        let is_for_shell = |word: &String| word.trim_start_matches(['1', '2']).starts_with(['<', '>', '|', '&', ';']);
        if !is_known || words.iter().any(is_for_shell) {
            return None;
        }
        steps.push(ListedStep { words, environment: environment.clone() });
    }
    (!steps.is_empty()).then_some(steps)
}

/// Chains of steps that share no file and can run side by side, then the steps that join them.
pub fn split(steps: Vec<ListedStep>) -> (Vec<Vec<ListedStep>>, Vec<ListedStep>) {
    let is_product = |word: &&String| word.starts_with("out/") && !word.ends_with(".module_id");
    let mut chains: Vec<Vec<ListedStep>> = Vec::new();
    let mut steps = steps.into_iter().peekable();
    while let Some(step) = steps.peek() {
        let feeds = |earlier: &ListedStep| {
            earlier.words.iter().filter(is_product).any(|file| step.words.iter().any(|word| word.ends_with(file)))
        };
        let feeding: Vec<usize> = (0..chains.len()).filter(|&index| chains[index].iter().any(feeds)).collect();
        match feeding[..] {
            _ if step.words[0] == "fatbinary" => break,
            [] => chains.push(steps.next().into_iter().collect()),
            [index] => chains[index].extend(steps.next()),
            _ => break,
        }
    }
    (chains, steps.collect())
}
