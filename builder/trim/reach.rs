//! Finds the items that a unit can reach, by following names from its own text. `Kind` gives the rule for each item.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{
    Names,
    directives::Role, index::Index,
    item::{FileId, Item, ItemId, Kind},
    mention::{Mention, Usage},
    words::{NONE, PASTE, TENSOR_LIST, TORCH, Word},
};
use crate::support::assets;

pub struct Reached {
    /// By item.
    pub needed: Vec<bool>,
    /// By word, whether the unit or a needed item mentions it.
    pub mentioned: Vec<bool>,
    /// By word, whether a needed item mentions it as `std::` would be.
    pub mentioned_in_std: Vec<bool>,
}

/// How much of an item is needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Need {
    Nothing,
    /// It must compile, but nothing uses it: a class that it knows only as `class A;` may stay undefined.
    Compiled,
    Used,
    /// The unit names it, and may follow the pointers that it holds or returns.
    Named,
}

impl Need {
    /// The need for what an item mentions.
    fn through(self, usage: Usage) -> Self {
        match (self, usage) {
            (Self::Named, _) => Self::Used,
            (_, Usage::Pointer) => Self::Compiled,
            _ => self,
        }
    }
}

/// What an item may still be waiting for once it is wanted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Gate {
    Class(ItemId),
    /// A mention of its namespace.
    Namespace(Word),
}

struct Search<'a> {
    index: &'a Index,
    /// By word, the items of that name in the unit's headers.
    named: Vec<Vec<ItemId>>,
    wanted: Vec<Need>,
    needed: Vec<Need>,
    pending: VecDeque<ItemId>,
    waiting: HashMap<Gate, Vec<ItemId>>,
    /// By type, the items that are wanted as soon as it is needed.
    about: HashMap<ItemId, Vec<ItemId>>,
    /// By item, whether it has been entered there.
    has_subjects_noted: Vec<bool>,
    /// By word, whether the unit can name what is in a namespace of that name.
spelled: Vec<bool>,
/// By word.
mentioned: Vec<bool>,
    mentioned_in_std: Vec<bool>,

    /// Whether with arguments, once it has been.
    called_as_member: Vec<Option<bool>>,
    followed: HashSet<(Word, Usage, Option<FileId>, bool, Need)>,
}

pub fn reach(index: &Index, included: &[bool], names: &Names) -> Reached {
    let (items, words) = (index.items.len(), index.dictionary.len());
    let mut search = Search {
        index,
        named: vec![Vec::new(); words],
        wanted: vec![Need::Nothing; items],
        needed: vec![Need::Nothing; items],
        pending: VecDeque::new(),
        waiting: HashMap::new(),
        about: HashMap::new(),
        has_subjects_noted: vec![false; items],
        spelled: vec![false; words], mentioned: vec![false; words],
        mentioned_in_std: vec![false; words],

        called_as_member: vec![None; words],
        followed: HashSet::new(),
    };
    let files = || index.files.iter().zip(included).filter(|(_, included)| **included).map(|(file, _)| file);
    for id in files().flat_map(|file| file.items.clone()).filter(|id| index.items[*id].name != NONE) {
        search.named[index.items[id].name as usize].push(id);
    }
    for file in files() {
        file.items.clone().for_each(|id| search.want_if_unnamed(id));
        for line in &file.lines {
            if let (Role::Embed(embedded), false) = (&line.role, file.is_cut) {
                index.files[*embedded].items.clone().for_each(|id| search.need(id, Need::Used));
            }
        }
    }
    search.follow_unit(names);
    while let Some(id) = search.pending.pop_front() {
        search.visit(id);
    }
    Reached {
        needed: search.needed.iter().map(|need| *need != Need::Nothing).collect(),
        mentioned: search.mentioned,
        mentioned_in_std: search.mentioned_in_std,
    }
}

impl Search<'_> {
    fn want_if_unnamed(&mut self, id: ItemId) {
        let item = &self.index.items[id];
        let has_template = |search: &Self| search.any_named(item.name, |kind| kind != Kind::Specialisation);
        let is_declared = |search: &Self| {
            let mut others = search.named[item.name as usize].iter().map(|other| &search.index.items[*other]);
            others.any(|other| {
                other.owner == item.owner && matches!(other.kind, Kind::Method | Kind::Virtual | Kind::Function)
            })
        };
        match item.kind {
            Kind::Virtual => self.want(id, Need::Compiled),
            Kind::Fixed => self.want(id, Need::Used),
// It may be a `using namespace`.
Kind::Unread => { item.mentions.iter().for_each(|mention| self.spelled[mention.word as usize] = true); self.want(id, Need::Used); }
            Kind::Implicit => self.want_with_subject(id),
            // Its declaration is in something that we could not read.
            Kind::Definition if !is_declared(self) => self.want_with_subject(id),
            Kind::Type | Kind::Forward | Kind::Alias if item.class.is_some() => self.want(id, Need::Used),
            Kind::Specialisation if self.index.namespaces.is_foreign(item.namespace) || !has_template(self) => {
                self.want_with_subject(id);
            }
            _ => {}
        }
    }

    fn follow_unit(&mut self, names: &Names) {
        let dictionary = &self.index.dictionary;
        names.words.keys().filter_map(|text| dictionary.find(text)).for_each(|word| self.spelled[word as usize] = true);
for (text, usages) in &names.words {
            let Some(word) = dictionary.find(text) else { continue };
            usages.iter().for_each(|usage| self.follow(Mention { word, usage: *usage }, None, true, Need::Named));
        }
        for word in 0..self.named.len() as Word {
            if !self.named[word as usize].is_empty() && names.could_paste(dictionary.spelling(word)) {
                self.follow(Mention { word, usage: Usage::Call }, None, true, Need::Used);
            }
        }
        let implicit = assets::text("trim/implicit-calls.txt").lines().filter(|line| !line.starts_with('#'));
        for text in implicit.flat_map(str::split_whitespace) {
            match dictionary.find(text.trim_start_matches('.').as_bytes()) {
                Some(word) if text.starts_with('.') => self.call_member(word, true),
                Some(word) => self.want_named_with_subject(word, Kind::Function),
                None => {}
            }
        }
    }

    fn any_named(&self, word: Word, test: impl Fn(Kind) -> bool) -> bool {
        self.named[word as usize].iter().any(|id| test(self.index.items[*id].kind))
    }

    fn want_named(&mut self, word: Word, need: Need, test: impl Fn(&Self, ItemId) -> bool) {
        for position in 0..self.named[word as usize].len() {
            let id = self.named[word as usize][position];
            if self.wanted[id] < need && test(self, id) {
                self.want(id, need);
            }
        }
    }

    fn want(&mut self, id: ItemId, need: Need) {
        if self.wanted[id] < need {
            self.wanted[id] = need;
            self.admit(id);
        }
    }

    /// Makes a wanted item needed, or has it wait for its class or namespace.
    fn admit(&mut self, id: ItemId) {
        let item = &self.index.items[id];
        let mut path = self.index.namespaces.path(item.namespace);
        let gate = match item.class {
            Some(class) => (self.needed[class] == Need::Nothing).then_some(Gate::Class(class)),
            None => path.find(|name| !self.mentioned[*name as usize]).map(Gate::Namespace),
        };
        match gate {
            Some(gate) => self.waiting.entry(gate).or_default().push(id),
            None => self.need(id, self.wanted[id]),
        }
    }

    fn want_named_with_subject(&mut self, word: Word, kind: Kind) {
        for position in 0..self.named[word as usize].len() {
            let id = self.named[word as usize][position];
            if self.index.items[id].kind == kind {
                self.want_with_subject(id);
            }
        }
    }

    /// Wants an item once any of the types that it is about is needed, or now if none of them is torch's.
    fn want_with_subject(&mut self, id: ItemId) {
        if std::mem::replace(&mut self.has_subjects_noted[id], true) {
            return;
        }
        let mut types = Vec::new();
        if self.is_list_overload(id) {
            types.extend(&self.named[TENSOR_LIST as usize]);
        } else {
            self.add_types(id, &mut types, &mut Vec::new());
        }
        if types.is_empty() || types.iter().any(|subject| self.needed[*subject] != Need::Nothing) {
            return self.want(id, Need::Used);
        }
        for subject in types {
            self.about.entry(subject).or_default().push(id);
        }
    }

    /// Adds the types that an item's subjects may mean, looking through aliases.
    fn add_types(&self, id: ItemId, types: &mut Vec<ItemId>, seen: &mut Vec<ItemId>) {
        let items = &self.index.items;
        for (qualifier, name) in items[id].subjects.chunks(2).map(|pair| (pair[0], pair[1])) {
            let is_type = |other: &ItemId| match items[*other].kind {
                Kind::Alias => items[*other].class.is_none(),
                kind => matches!(kind, Kind::Type | Kind::Forward | Kind::Specialisation),
            };
            let mut meanings: Vec<ItemId> = self.named[name as usize].iter().copied().filter(is_type).collect();
            let owner = if qualifier == NONE { self.index.namespaces.name(items[id].namespace) } else { qualifier };
            let is_nearest = |other: &ItemId| items[*other].owner == owner;
            if meanings.iter().any(|other| is_nearest(other) && self.index.sees(items[id].file, items[*other].file)) {
                meanings.retain(is_nearest);
            }
            for meaning in meanings {
                match items[meaning].kind {
                    Kind::Forward => {}
                    Kind::Alias if seen.contains(&meaning) => {}
                    Kind::Alias => {
                        seen.push(meaning);
                        self.add_types(meaning, types, seen);
                    }
                    _ => types.push(meaning),
                }
            }
        }
    }

    fn open(&mut self, gate: Gate) {
        self.waiting.remove(&gate).into_iter().flatten().for_each(|id| self.admit(id));
    }

    fn need(&mut self, id: ItemId, need: Need) {
        if self.needed[id] < need {
            self.needed[id] = need;
            self.pending.push_back(id);
        }
    }

    fn visit(&mut self, id: ItemId) {
        let index = self.index;
        let item = &index.items[id];
        self.open(Gate::Class(id));
        if let Some(group) = item.group {
            self.need(group, Need::Compiled);
        }
        for part in (id + 1..item.end).filter(|part| index.items[*part].group == Some(id)) {
            self.need(part, Need::Compiled);
        }
        self.want_relatives(id);

        let need = if item.kind == Kind::Type { Need::Used } else { self.needed[id] };

        for mention in &item.mentions {
            if item.kind == Kind::Unread {
                self.want_named_with_subject(mention.word, Kind::Specialisation);
            }
            // A call that finds a member of the class looks no further.
            let is_sibling = |search: &Self, other: ItemId| {
                let other = &search.index.items[other];
                other.class == item.class && matches!(other.kind, Kind::Method | Kind::Virtual)
            };
            let is_member_call = item.class.is_some()
                && matches!(mention.usage, Usage::Call | Usage::EmptyCall)
                && self.named[mention.word as usize].iter().any(|other| is_sibling(self, *other));
            if is_member_call {
                self.want_named(mention.word, Need::Used, is_sibling);
            } else {
                self.follow(*mention, Some(item.file), item.is_template, need.through(mention.usage));
            }
        }
    }

    /// Wants the other declarations of the same thing: its definition, its specialisations.
    fn want_relatives(&mut self, id: ItemId) {
        let item = &self.index.items[id];
        let (kind, need) = (item.kind, self.needed[id]);
        let has_same_subjects =
            |other: &Item| other.subjects.iter().skip(1).step_by(2).eq(item.subjects.iter().skip(1).step_by(2));
        // A definition may spell its parameters differently.
        if kind == Kind::Function && item.is_prototype {
            for other in self.named[item.name as usize].clone() {
                let found = &self.index.items[other];
                if found.kind == Kind::Function && found.owner == item.owner && !found.is_prototype {
                    self.want_with_subject(other);
                }
            }
        }
        self.about.remove(&id).into_iter().flatten().for_each(|other| self.want(other, Need::Used));
        if matches!(kind, Kind::Type | Kind::Forward | Kind::Value) {
            self.want_named_with_subject(item.name, Kind::Specialisation);
        }
        self.want_named(item.name, need, |search, other| {
            let other = &search.index.items[other];
            let has_same_owner = other.owner == item.owner && (other.class.is_none() || item.class.is_none());
            match (kind, other.kind) {
                (Kind::Forward, Kind::Type) => has_same_owner && need >= Need::Used,
                (Kind::Type | Kind::Forward, Kind::Forward) | (Kind::Value, Kind::Value) => has_same_owner,
                (Kind::Function, Kind::Function) => {
                    has_same_owner && item.is_prototype && !other.is_prototype && has_same_subjects(other)
                }
                (Kind::Function | Kind::Method | Kind::Virtual, Kind::Definition)
                | (Kind::Definition, Kind::Function | Kind::Method) => has_same_owner,
                (Kind::Method, Kind::Method) => other.class == item.class,
                // A method overrides a virtual one whether or not it says so.
                (Kind::Virtual, Kind::Method) => other.class.is_some_and(|class| search.index.items[class].has_base),
                _ => false,
            }
        });
    }

    /// Wants what a name may mean in the file `from`, or anywhere.
    fn follow(&mut self, Mention { word, usage }: Mention, from: Option<FileId>, is_template: bool, need: Need) {
        self.mentioned_in_std[word as usize] |= usage == Usage::Foreign;
        if !std::mem::replace(&mut self.mentioned[word as usize], true) {
            self.open(Gate::Namespace(word));
        }
        if self.named[word as usize].is_empty() || !self.followed.insert((word, usage, from, is_template, need)) {
            return;
        }
        match usage {
            Usage::Call | Usage::Callable | Usage::Qualified | Usage::Member => self.call_member(word, true),
            Usage::EmptyCall | Usage::EmptyMember => self.call_member(word, false),
            _ => {}
        }
        // A template's calls also find what is declared later, by the types of their arguments.
        if usage == Usage::Call && is_template {
            self.want_named_with_subject(word, Kind::Function);
            self.want_named_with_subject(word, Kind::Using);
        }
        if need == Need::Named && matches!(usage, Usage::Call | Usage::Member) {
            self.want_named(word, need, |search, id| {
                matches!(search.index.items[id].kind, Kind::Method | Kind::Virtual)
            });
        }
        let index = self.index;
        let is_visible = |id: ItemId| from.is_none_or(|from| index.sees(from, index.items[id].file));
        // Some headers count on what was included before them.
        let is_unknown = !matches!(usage, Usage::Plain | Usage::Local)
            && !self.named[word as usize].iter().any(|id| is_visible(*id));
        for position in 0..self.named[word as usize].len() {
            let id = self.named[word as usize][position];
            if index.items[id].kind == Kind::Macro {
                self.follow_macro(id, from, is_template, need);
            }
        }

        for position in 0..self.named[word as usize].len() {
            let id = self.named[word as usize][position];
            if self.is_list_overload(id) {
                self.want_with_subject(id);
            }
        }
        self.want_named(word, need, |search, id| {
            let item = &index.items[id];
            match item.kind {
                _ if search.is_list_overload(id) => false,
_ if from.is_none() && is_template && !search.is_spelled(item) => false,
                Kind::Function if usage == Usage::InAten && item.owner == TORCH => false,
                _ if matches!(usage, Usage::Member | Usage::EmptyMember | Usage::Foreign) => false,
                Kind::Method => item.is_static && is_visible(id),
                _ if item.class.is_some() => false,

                Kind::Function if matches!(usage, Usage::Local | Usage::Type | Usage::Pointer) => false,
                Kind::Function | Kind::Using => is_visible(id) || is_unknown && usage != Usage::Callable,
                Kind::Value | Kind::Type | Kind::Forward | Kind::Alias => is_visible(id) || is_unknown,
                _ => false,
            }
        });
    }

    /// Whether it takes a list of tensors where another overload takes something else, as `device_of` does. The list's
    /// type brings in all of `IValue`, and a list converts to nothing else, so a call that needs it fails without it.
    fn is_list_overload(&self, id: ItemId) -> bool {
        let item = &self.index.items[id];
        let is_other_overload = |other: &ItemId| {
            let other = &self.index.items[*other];
            other.kind == Kind::Function && other.file == item.file && !other.subjects.contains(&TENSOR_LIST)
        };
        item.kind == Kind::Function
            && item.subjects.ends_with(&[TENSOR_LIST])
            && self.named[item.name as usize].iter().any(is_other_overload)
    }

    /// Whether the unit could refer to it by name. A top-level namespace may be reached through another.
fn is_spelled(&self, item: &Item) -> bool {
    let mut path: Vec<Word> = self.index.namespaces.path(item.namespace).collect();
    path.pop();
    path.iter().all(|name| self.spelled[*name as usize])
}

fn call_member(&mut self, word: Word, has_arguments: bool) {
        if self.called_as_member[word as usize] >= Some(has_arguments) {
            return;
        }
        self.called_as_member[word as usize] = Some(has_arguments);
        self.want_named(word, Need::Used, |search, id| {
            let item = &search.index.items[id];
            matches!(item.kind, Kind::Method | Kind::Virtual) && (has_arguments || !item.takes_arguments)
        });
    }

    /// A macro's body is read where it is used. In the unit, that is like a template's.
    fn follow_macro(&mut self, id: ItemId, from: Option<FileId>, is_template: bool, need: Need) {
        let item = &self.index.items[id];
        for mention in &item.mentions {
            self.follow(*mention, from.or(Some(item.file)), is_template, need.through(mention.usage));
        }
        if need >= Need::Used {
            item.subjects.split(|word| *word == PASTE).for_each(|pieces| self.follow_paste(pieces, from));
        }
    }

    /// Follows every name that has the fixed `pieces` of a paste, whatever the arguments are.
    fn follow_paste(&mut self, pieces: &[Word], from: Option<FileId>) {
        let dictionary = &self.index.dictionary;
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return };
        let (prefix, suffix) = (dictionary.spelling(*first), dictionary.spelling(*last));
        for word in 0..self.named.len() as Word {
            let name = dictionary.spelling(word);
            let has = |piece: &Word| memchr::memmem::find(name, dictionary.spelling(*piece)).is_some();
            let is_visible = |id: &ItemId| from.is_none_or(|from| self.index.sees(from, self.index.items[*id].file));
            if name.starts_with(prefix)
                && name.ends_with(suffix)
                && pieces.iter().all(has)
                && self.named[word as usize].iter().any(is_visible)
            {
                self.follow(Mention { word, usage: Usage::Callable }, from, false, Need::Used);
            }
        }
    }
}
