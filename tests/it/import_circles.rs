//! No files under src/ import each other in a circle, so they can be read from the bottom up.
//!
//! A file imports another if it names something that the other defines, through any number of
//! re-exports. Declaring a module is no import, and code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree, Visibility};

use crate::config::folder_with;

/// A path such as `a::b::C`, as its segments. A module's own starts below the crate.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    defines: BTreeSet<String>,
    /// What each `use` brings into scope.
    names: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// What it offers to a glob, beside its own definitions.
    re_exports: Vec<Segments>,
    /// Every path that it spells out, in a `use` or elsewhere.
    mentions: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_public: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree, is_public));
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), None),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => {
                self.globs.push(path.clone());
                ("*".into(), None)
            }
        };
        path.extend((name != "self").then_some(name));
        self.names.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.re_exports.extend(is_public.then(|| path.clone()));
        self.mentions.push(path);
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(item.ident.to_string()),
            Item::Enum(item) => Some(item.ident.to_string()),
            Item::Fn(item) => Some(item.sig.ident.to_string()),
            Item::Static(item) => Some(item.ident.to_string()),
            Item::Struct(item) => Some(item.ident.to_string()),
            Item::Trait(item) => Some(item.ident.to_string()),
            Item::Type(item) => Some(item.ident.to_string()),
            // Any word of a macro's that starts with a capital may be a type that it defines.
            Item::Macro(item) => {
                let words = item.mac.tokens.clone().into_iter().map(|token| token.to_string());
                self.defines.extend(words.filter(|word| word.starts_with(char::is_uppercase)));
                item.ident.as_ref().map(ToString::to_string)
            }
            _ => None,
        };
        self.defines.extend(name);
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        match item.content {
            _ if is_test_only(&item.attrs) => {}
            None => self.children.push(item.ident.to_string()),
            Some(_) => visit::visit_item_mod(self, item),
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_test_only(&item.attrs) {
            self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

/// Where a path leads.
enum Found {
    Module(Segments),
    DefinedIn(Segments),
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(&mut self, src: &Path, name: Segments) {
        let stem = name.join("/");
        let candidates = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
        let file = candidates.into_iter().find(|file| !name.is_empty() && src.join(file).exists());
        let mut module = Module { file: file.unwrap_or("lib.rs".into()).into(), ..Module::default() };
        module.visit_file(&syn::parse_file(&fs::read_to_string(src.join(&module.file)).unwrap()).unwrap());
        for child in &module.children {
            self.read(src, [&name[..], std::slice::from_ref(child)].concat());
        }
        self.0.insert(name, module);
    }

    /// `None` for a path into another crate. `open` holds the lookups under way, as a name's
    /// `use` may start with that same name.
    fn find(&self, from: &Segments, path: &[String], open: &[(&Segments, &str)]) -> Option<Found> {
        let Some((name, rest)) = path.split_first() else { return Some(Found::Module(from.clone())) };
        let module = &self.0[from];
        let deeper = [open, &[(from, name)]].concat();
        let found = match name.as_str() {
            "crate" => Found::Module(Vec::new()),
            "self" => Found::Module(from.clone()),
            "super" => Found::Module(from[..from.len() - 1].to_vec()),
            _ if module.children.contains(name) => Found::Module([from, &path[..1]].concat()),
            _ if open.contains(&(from, name)) => return None,
            _ if module.defines.contains(name) => Found::DefinedIn(from.clone()),
            _ if let Some(source) = module.names.get(name) => self.find(from, source, &deeper)?,
            _ => module.globs.iter().find_map(|glob| match self.find(from, glob, &deeper)? {
                Found::Module(source) => self.find(&source, &path[..1], &deeper),
                Found::DefinedIn(_) => None,
            })?,
        };
        match found {
            Found::Module(next) => self.find(&next, rest, open),
            defined => Some(defined),
        }
    }

    /// The modules that define what `path` names.
    fn sources(&self, from: &Segments, path: &[String]) -> Vec<Segments> {
        let before_glob = path.strip_suffix(&["*".to_owned()]);
        match self.find(from, before_glob.unwrap_or(path), &[]) {
            Some(Found::DefinedIn(source)) => vec![source],
            Some(Found::Module(source)) if before_glob.is_some() => {
                let module = &self.0[&source];
                let offered = module.re_exports.iter().flat_map(|path| self.sources(&source, path));
                offered.chain((!module.defines.is_empty()).then(|| source.clone())).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Each import that is part of a circle, as `importer -> imported`.
fn circular_imports(src: &Path) -> Vec<String> {
    let mut all = Crate::default();
    all.read(src, Vec::new());
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, module) in &all.0 {
        let sources = module.mentions.iter().flat_map(|path| all.sources(name, path));
        let files = sources.filter(|source| source != name).map(|source| &all.0[&source].file);
        imports.insert(&module.file, files.collect());
    }
    let leads_to = |from, to| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(file) = next.pop() {
            next.extend(imports[file].iter().filter(|&&imported| seen.insert(imported)));
        }
        seen.contains(to)
    };
    let pairs = imports.iter().flat_map(|(&file, imported)| imported.iter().map(move |&other| (file, other)));
    let circular = pairs.filter(|&(file, other)| leads_to(other, file));
    circular.map(|(file, other)| format!("{} -> {}", file.display(), other.display())).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let found = circular_imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(found.is_empty(), "these imports make circles:\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_through_re_exports_globs_and_paths_in_code() {
    let found = |parent: &str, first: &str, second: &str| {
        let files = [("lib.rs", "mod m;"), ("m/mod.rs", parent), ("m/a.rs", first), ("m/b.rs", second)];
        circular_imports(folder_with(&files).path())
    };
    let parent = "mod a; mod b; pub use a::A; pub use b::*;";
    let (first, circle) = ("use crate::m::B; pub struct A;", ["m/a.rs -> m/b.rs", "m/b.rs -> m/a.rs"]);
    assert_eq!(found(parent, first, "use super::A; pub struct B;"), circle);
    assert_eq!(found(parent, first, "use crate::m; pub struct B(m::A);"), circle);
    assert_eq!(found(parent, first, "pub struct B; #[cfg(test)] mod tests { use crate::m::A; }"), [""; 0]);
    assert_eq!(
        found("mod a; mod b; use a::A; pub struct Top;", "use super::Top; pub struct A;", ""),
        ["m/a.rs -> m/mod.rs", "m/mod.rs -> m/a.rs"]
    );
}
