//! The rules of ARCHITECTURE.md that the compiler does not enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The segments of a Rust path. An absolute one leaves out `crate`.
type Segments = Vec<String>;

#[test]
fn no_modules_import_each_other() {
    let cycles: Vec<_> = product_crates()
        .flat_map(|folder| {
            let name = folder.file_name().unwrap().display().to_string();
            let imports = Crate::read(&folder.join("src")).imports_between_siblings();
            imports_on_cycles(&imports).into_iter().map(move |import| format!("{name}: {import}"))
        })
        .collect();
    assert!(cycles.is_empty(), "these imports form cycles:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_between_folders() {
    let cycles = |files: &[(&str, &str)]| {
        let dir = testkit::Dir::new();
        files.iter().for_each(|(name, text)| drop(dir.write(name, text)));
        imports_on_cycles(&Crate::read(dir.path()).imports_between_siblings()).len()
    };
    let root = ("lib.rs", "mod a; mod b; pub use a::A; pub use b::{B, other as f};");
    assert_eq!(cycles(&[root, ("a.rs", "use crate::B;"), ("b.rs", "")]), 0);
    assert_eq!(cycles(&[root, ("a.rs", "fn g() { crate::f() }"), ("b.rs", "use super::{A};")]), 2);
    let (a, b) = (("a/x.rs", "use crate::b::B;"), ("b.rs", "use crate::a::y::Y;"));
    assert_eq!(cycles(&[root, ("a.rs", ""), a, ("a/y.rs", ""), b]), 2);
}

#[test]
fn only_the_agent_and_the_binary_have_both_the_nodes_keys_and_a_kubernetes_client() {
    let with_both: BTreeSet<_> = product_crates()
        .map(|folder| folder.file_name().unwrap().display().to_string())
        .filter(|name| depends_on(name, "certshift-node") && depends_on(name, "certshift-kube"))
        .collect();
    assert_eq!(with_both, ["certshift-agent", "certshift-cli"].map(str::to_owned).into());
}

fn product_crates() -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(CRATES).unwrap().map(|entry| entry.unwrap().path());
    folders.filter(|folder| !folder.ends_with("testkit"))
}

/// Whether the crate `name` is `other`, or depends on it directly or indirectly.
fn depends_on(name: &str, other: &str) -> bool {
    let manifest = fs::read_to_string(format!("{CRATES}/{name}/Cargo.toml")).unwrap();
    let section =
        manifest.split("\n[").find(|section| section.starts_with("dependencies]")).unwrap();
    let mut own = section
        .lines()
        .filter_map(|line| line.split(['.', ' ']).next())
        .filter(|it| it.starts_with("certshift"));
    name == other || own.any(|dependency| depends_on(dependency, other))
}

/// Each file of a crate is one module.
struct Crate(BTreeMap<Segments, Module>);

#[derive(Default)]
struct Module {
    /// The names that its `use` lines bring into scope.
    names: BTreeMap<String, Segments>,
    /// The paths that its code uses. A re-export is not a use.
    paths: Vec<Segments>,
}

impl Crate {
    fn read(source: &Path) -> Self {
        let (mut modules, mut waiting) = (BTreeMap::new(), vec![source.to_owned()]);
        while let Some(path) = waiting.pop() {
            if path.is_dir() {
                waiting.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
                continue;
            }
            let text = fs::read_to_string(&path).unwrap();
            let mut module = Module::default();
            module.scan(text.split("#[cfg(test)]").next().unwrap().parse().unwrap());
            let stem = path.strip_prefix(source).unwrap().with_extension("");
            let name = stem.iter().map(|part| part.display().to_string());
            modules.insert(name.filter(|part| part != "lib" && part != "main").collect(), module);
        }
        Self(modules)
    }

    /// A module counts with all that is below it, so two folders cannot import each other either.
    /// Each import comes with one example of it.
    fn imports_between_siblings(&self) -> BTreeMap<(Segments, Segments), String> {
        let mut imports = BTreeMap::new();
        for (from, module) in &self.0 {
            for path in &module.paths {
                let Some(to) = self.resolve(from, path).filter(|to| to != from) else { continue };
                let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count() + 1;
                let sibling = |module: &Segments| module.iter().take(depth).cloned().collect();
                let example = format!("crate::{} uses {}", from.join("::"), path.join("::"));
                imports.entry((sibling(from), sibling(&to))).or_insert(example);
            }
        }
        imports
    }

    /// The module that defines what `path` means in the module `from`; `None` for another crate's.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let child = [from, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[from].names.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("self", _) => self.resolve(from, rest),
            ("super", _) => self.resolve(from.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(target)) if target[0] == *first => None,
            (_, Some(target)) => {
                let found = self.resolve(from, &[target, rest].concat());
                found.filter(|module| module != from)
            }
            (_, None) => Some(from.to_vec()),
        }
    }
}

impl Module {
    fn scan(&mut self, stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut rest = tokens.as_slice();
        let mut is_public = false;
        while let [first, tail @ ..] = rest {
            rest = match first {
                TokenTree::Ident(word) if word == "use" => {
                    let (paths, tail) = read_paths(tail);
                    self.paths
                        .extend(paths.iter().filter(|_| !is_public).map(|(_, path)| path.clone()));
                    self.names.extend(paths);
                    tail
                }
                TokenTree::Ident(_) if after_colons(tail).is_some() => {
                    let (paths, tail) = read_paths(rest);
                    self.paths.extend(paths.into_iter().map(|(_, path)| path));
                    tail
                }
                TokenTree::Group(group) => {
                    self.scan(group.stream());
                    tail
                }
                _ => tail,
            };
            is_public = match first {
                TokenTree::Ident(word) => word == "pub",
                TokenTree::Group(group) => is_public && group.delimiter() == Delimiter::Parenthesis,
                _ => false,
            };
        }
    }
}

/// Reads `a::b`, `a::b as c` or `a::{b, c::d}` into each name and its path, and returns the rest.
fn read_paths(tokens: &[TokenTree]) -> (Vec<(String, Segments)>, &[TokenTree]) {
    match tokens {
        [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            let items = inner.split(|token| token.to_string() == ",");
            (items.flat_map(|item| read_paths(item).0).collect(), rest)
        }
        [TokenTree::Ident(word), TokenTree::Ident(keyword), alias, rest @ ..]
            if keyword == "as" =>
        {
            (vec![(alias.to_string(), vec![word.to_string()])], rest)
        }
        [TokenTree::Ident(word), rest @ ..] => {
            let word = word.to_string();
            match after_colons(rest).map(read_paths).filter(|(below, _)| !below.is_empty()) {
                Some((below, rest)) => {
                    let prefixed = below.into_iter().map(|(name, path)| {
                        (
                            if name == "self" { word.clone() } else { name },
                            [vec![word.clone()], path].concat(),
                        )
                    });
                    (prefixed.collect(), rest)
                }
                None => (vec![(word.clone(), vec![word])], rest),
            }
        }
        _ => (Vec::new(), tokens),
    }
}

fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..]
            if [a.as_char(), b.as_char()] == [':'; 2] =>
        {
            Some(rest)
        }
        _ => None,
    }
}

/// The examples of those imports from whose target there is a way back.
fn imports_on_cycles(imports: &BTreeMap<(Segments, Segments), String>) -> Vec<String> {
    let leads_back = |(from, to): &(Segments, Segments)| {
        let (mut reached, mut waiting) = (BTreeSet::new(), vec![to]);
        while let Some(module) = waiting.pop() {
            let next =
                imports.keys().filter(|(source, _)| source == module).map(|(_, target)| target);
            waiting.extend(next.filter(|target| reached.insert(*target)));
        }
        reached.contains(from)
    };
    imports
        .iter()
        .filter(|(import, _)| leads_back(import))
        .map(|(_, example)| example.clone())
        .collect()
}
