//! Reads the modules of a crate, and notes what each declares and mentions. Code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// The segments of a Rust path. An absolute path starts with `crate`, or with the name of another crate.
pub type Segments = Vec<String>;

/// A path as the source has it.
pub struct Mention {
    pub path: Segments,
    pub line: usize,
}

#[derive(Default)]
pub struct Module {
    /// The file, relative to the package. An inline module has the file of its parent.
    pub file: String,
    /// The names of the types, functions, constants and modules that are defined here.
    pub items: BTreeSet<String>,
    /// The path behind each name that a `use` brings in. A `use` in a function counts for the whole module.
    pub imports: BTreeMap<String, Segments>,
    /// The paths before `::*`.
    pub globs: Vec<Segments>,
    /// Every path in a `use`, in code, and in the arguments of a macro. A macro's own name ends in `!`.
    pub mentions: Vec<Mention>,
    /// The type of each `impl` block that is not for a trait.
    pub inherent_impls: Vec<Segments>,
    /// Every identifier, whatever it names, with the first line on which it stands.
    pub identifiers: BTreeMap<String, usize>,
}

/// The modules of the library of `package`, by their absolute paths.
pub fn read_modules(package: &Path) -> BTreeMap<Segments, Module> {
    let mut reader = Reader { package, modules: BTreeMap::new(), current: vec!["crate".into()], is_test: false };
    reader.read_file("src/lib.rs".into());
    reader.modules
}

struct Reader<'a> {
    package: &'a Path,
    modules: BTreeMap<Segments, Module>,
    /// The absolute path of the module that is being visited.
    current: Segments,
    /// Whether the node that is being visited is under `#[cfg(test)]`.
    is_test: bool,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn read_file(&mut self, file: String) {
        let text = fs::read_to_string(self.package.join(&file)).unwrap_or_else(|error| panic!("{file}: {error}"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.module().file = file;
        self.visit_file(&syntax);
    }

    fn mention(&mut self, path: Segments, at: &Ident) {
        if !self.is_test {
            self.module().mentions.push(Mention { path, line: at.span().start().line });
        }
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use(path.clone(), item);
                }
                return;
            }
            UseTree::Glob(glob) => {
                let line = glob.star_token.span.start().line;
                self.module().mentions.push(Mention { path: path.clone(), line });
                self.module().globs.push(path);
                return;
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if let Some(name) = name.or_else(|| path.last().cloned()) {
            self.module().imports.insert(name, path.clone());
        }
        self.visit_ident(last);
        self.mention(path, last);
    }
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let Ok(list) = attribute.meta.require_list() else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}

fn segments(path: &syn::Path) -> Segments {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Mod(item) => Some(&item.ident),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_punctuation(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(found)) if found.as_char() == wanted)
}

/// `syn` visits a node's attributes before the rest of it. These methods end the effect of `#[cfg(test)]` with its
/// node.
macro_rules! limit_cfg_test_to {
    ($($method:ident($node:ident)),*) => {$(
        fn $method(&mut self, node: &syn::$node) {
            let outer = self.is_test;
            visit::$method(self, node);
            self.is_test = outer;
        }
    )*};
}

impl Visit<'_> for Reader<'_> {
    limit_cfg_test_to!(
        visit_arm(Arm),
        visit_expr(Expr),
        visit_field(Field),
        visit_field_value(FieldValue),
        visit_file(File),
        visit_fn_arg(FnArg),
        visit_impl_item(ImplItem),
        visit_stmt(Stmt),
        visit_trait_item(TraitItem),
        visit_variant(Variant)
    );

    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.is_test |= is_cfg_test(attribute);
        visit::visit_attribute(self, attribute);
    }

    fn visit_item(&mut self, item: &Item) {
        if self.is_test {
            return;
        }
        visit::visit_item(self, item);
        if let Some(name) = name_of(item).filter(|_| !self.is_test) {
            self.module().items.insert(name.to_string());
        }
        self.is_test = false;
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.is_test = item.attrs.iter().any(is_cfg_test);
        if self.is_test {
            return;
        }
        let parent_file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        if item.content.is_some() {
            self.module().file = parent_file;
            visit::visit_item_mod(self, item);
        } else {
            let stem = format!("src/{}", self.current[1..].join("/"));
            let ending = if self.package.join(&stem).join("mod.rs").exists() { "/mod.rs" } else { ".rs" };
            self.read_file(stem + ending);
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !item.attrs.iter().any(is_cfg_test) {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        visit::visit_item_impl(self, item);
        if let syn::Type::Path(implemented) = &*item.self_ty
            && item.trait_.is_none()
            && !self.is_test
        {
            self.module().inherent_impls.push(segments(&implemented.path));
        }
    }

    /// The path in `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_ident(&mut self, identifier: &Ident) {
        if !self.is_test {
            self.module().identifiers.entry(identifier.to_string()).or_insert(identifier.span().start().line);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone word in lower case is mostly a variable, which may have the name of a module.
        let first = &path.segments[0].ident;
        if path.segments.len() > 1 || first.to_string().starts_with(char::is_uppercase) {
            self.mention(segments(path), first);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if let Some(last) = call.path.segments.last() {
            self.mention(vec![format!("{}!", last.ident)], &last.ident);
        }
        visit::visit_macro(self, call);
    }

    /// The arguments of a macro or an attribute have no grammar, so any `a::b` in them counts as a path.
    fn visit_token_stream(&mut self, stream: &TokenStream) {
        let tokens = Vec::from_iter(stream.clone());
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            match token {
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Ident(first) => {
                    self.visit_ident(first);
                    let mut path = vec![first.to_string()];
                    while let [one, two, TokenTree::Ident(next), after @ ..] = rest
                        && is_punctuation(Some(one), ':')
                        && is_punctuation(Some(two), ':')
                    {
                        self.visit_ident(next);
                        path.push(next.to_string());
                        rest = after;
                    }
                    if is_punctuation(rest.first(), '!') {
                        self.mention(vec![format!("{}!", path[path.len() - 1])], first);
                    }
                    if path.len() > 1 {
                        self.mention(path, first);
                    }
                }
                _ => {}
            }
        }
    }
}
