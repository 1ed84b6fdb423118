//! The folder tree is the architecture: who may import whom, and where `unsafe` may stand.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// A module imports only from the rows below its own.
const ROWS: &[&[&str]] = &[
    &["internals", "testing"],
    &["sim"],
    &["connectors"],
    &["dataflow"],
    &["runtime"],
    &["checkpoint", "operator", "cluster"],
    &["recovery", "state"],
    &["channel"],
    &["spill", "store"],
    &["record", "mailbox", "metrics"],
    &["io"],
    &["memory"],
    &["sync"],
    &["ids", "error"],
];
const MAY_BE_UNSAFE: [&str; 3] = ["sync", "memory", "io"];

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

/// `name` follows `crate::`, so it is a module or else an item of the public API.
fn may_import(module: &str, name: &str) -> bool {
    match row(name) {
        _ if name == module => true,
        Some(other) => module != "connectors" && row(module) < Some(other),
        None => row(module) <= row("connectors"),
    }
}

/// What is wrong with the file at `path` under `src`.
fn faults(path: &Path, source: &str) -> Vec<String> {
    let stem = path.with_extension("");
    let names: Vec<_> =
        stem.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod").collect();
    let (module, tokens) = (names[0], source.parse::<TokenStream>().unwrap());
    let mut faults = Vec::new();
    if !MAY_BE_UNSAFE.contains(&module) && has_unsafe(tokens.clone()) {
        faults.push("uses unsafe".to_owned());
    }
    if module != "lib" && row(module).is_none() {
        faults.push("is in no row".to_owned());
    } else if module != "lib" && !names.contains(&"tests") {
        let imports = imports(tokens, names.len()).into_iter();
        let refused = imports.filter(|name| !may_import(module, name));
        faults.extend(refused.map(|name| format!("imports {name}")));
    }
    faults
}

fn has_unsafe(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => has_unsafe(group.stream()),
        other => is(&other, "unsafe"),
    })
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// The names that code `depth` modules down takes from the crate's root. Unit tests are left out.
fn imports(tokens: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let (mut names, mut supers) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        if is(token, "super") {
            supers += 1;
        } else if !is(token, ":") {
            supers = 0;
        }
        let at_root = is(token, "crate") || (is(token, "super") && supers == depth);
        match (&tokens[..at], token, &tokens[at + 1..]) {
            (_, _, [colon, _, next, ..]) if at_root && is(colon, ":") => names.extend(heads(next)),
            ([.., keyword, name], _, _) if is(keyword, "mod") && is(name, "tests") => {}
            ([.., keyword, _], TokenTree::Group(body), _) if is(keyword, "mod") => {
                names.extend(imports(body.stream(), depth + 1));
            }
            (_, TokenTree::Group(group), _) => names.extend(imports(group.stream(), depth)),
            _ => {}
        }
    }
    names
}

/// `a` from `a`, and `a` and `c` from `{a::b, c}`.
fn heads(tree: &TokenTree) -> Vec<String> {
    let TokenTree::Group(list) = tree else { return vec![tree.to_string()] };
    let tokens: Vec<_> = list.stream().into_iter().collect();
    tokens.split(|token| is(token, ",")).filter_map(<[_]>::first).flat_map(heads).collect()
}

fn sources(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn modules_import_only_from_below_and_unsafe_stays_in_its_place() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = sources(&src);
    assert!(files.contains(&src.join("sync/ring.rs")));
    let mut all = Vec::new();
    for file in files {
        let path = file.strip_prefix(&src).unwrap();
        let faults = faults(path, &fs::read_to_string(&file).unwrap());
        all.extend(faults.iter().map(|fault| format!("{} {fault}", path.display())));
    }
    assert!(all.is_empty(), "see ROWS in {}:\n{}", file!(), all.join("\n"));
}

#[test]
fn each_kind_of_breach_is_seen() {
    for (path, source, fault) in [
        ("io/disk.rs", "use crate::{memory::Pool, state::{A, B}};", "imports state"),
        ("io/disk.rs", "fn f() { crate::runtime::start() }", "imports runtime"),
        ("io/disk.rs", "use super::super::store::Run;", "imports store"),
        ("io/mod.rs", "mod inner { use super::super::store::Run; }", "imports store"),
        ("io/disk.rs", "use crate::Job;", "imports Job"),
        ("spill/mod.rs", "use crate::store::Run;", "imports store"),
        ("connectors/csv.rs", "use crate::{Result, io::Io};", "imports io"),
        ("state/table.rs", "fn f() { unsafe { g() } }", "uses unsafe"),
        ("extra.rs", "", "is in no row"),
    ] {
        assert_eq!(faults(Path::new(path), source), [fault], "{path}: {source}");
    }
}
