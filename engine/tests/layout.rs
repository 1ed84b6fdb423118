//! The folder tree is the architecture: who may import whom, and where `unsafe` may stand.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// The modules of `core/src`. Each imports only from the rows below its own.
const ROWS: &[&[&str]] = &[
    &["internals", "testing", "test_support"],
    &["sim"],
    &["connectors"],
    &["dataflow"],
    &["runtime"],
    &["recovery"],
    &["graph"],
    &["checkpoint", "operator", "cluster"],
    &["state"],
    &["channel"],
    &["spill", "store"],
    &["record", "mailbox", "metrics"],
    &["io", "schema"],
    &["memory"],
    &["sync"],
    &["ids", "error", "retry"],
];
/// The only modules of the engine, all in the core, that may say `unsafe`.
const MAY_BE_UNSAFE: [&str; 3] = ["sync", "memory", "io"];
const NOT_IN_CONNECTORS: [&str; 2] = ["unsafe", "internals"];

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

/// `name` follows `crate::`, so it is a module or else an item of the public API.
fn may_import(module: &str, name: &str) -> bool {
    match row(name) {
        _ if name == module => true,
        // The blocking adapter is written as a user's connector would be.
        Some(other) => module != "connectors" && row(module) < Some(other),
        // The public API is built from `dataflow` down, so only the rows above that may use it.
        None => row(module) < row("dataflow"),
    }
}

/// What is wrong with the file at `path` under `core/src`.
fn core_faults(path: &Path, source: &str) -> Vec<String> {
    let stem = path.with_extension("");
    let names: Vec<_> =
        stem.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod").collect();
    let (module, tokens) = (names[0], source.parse::<TokenStream>().unwrap());
    let mut faults = Vec::new();
    if !MAY_BE_UNSAFE.contains(&module) && mentions(tokens.clone(), "unsafe") {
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

/// A fault for each of the `forbidden` words in the code.
fn uses(source: &str, forbidden: &[&str]) -> Vec<String> {
    let tokens = source.parse::<TokenStream>().unwrap();
    let used = forbidden.iter().filter(|word| mentions(tokens.clone(), word));
    used.map(|word| format!("uses {word}")).collect()
}

/// Whether the code has this word outside its comments and strings.
fn mentions(tokens: TokenStream, word: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), word),
        other => is(&other, word),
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

fn engine(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Fails with all that `faults` finds in the crate whose sources are in `src`.
#[track_caller]
fn assert_no_faults(src: &str, faults: impl Fn(&Path, &str) -> Vec<String>) {
    let root = engine(src);
    let files = sources(&root);
    assert!(files.contains(&root.join("lib.rs")), "{src} holds no crate");
    let mut all = Vec::new();
    for file in files {
        let path = file.strip_prefix(&root).unwrap();
        let faults = faults(path, &fs::read_to_string(&file).unwrap());
        all.extend(faults.iter().map(|fault| format!("{src}/{} {fault}", path.display())));
    }
    assert!(all.is_empty(), "the rules are in {}:\n{}", file!(), all.join("\n"));
}

#[test]
fn core_modules_import_only_from_below_and_unsafe_stays_in_its_place() {
    assert_no_faults("core/src", core_faults);
}

#[test]
fn the_rows_name_only_modules_that_exist() {
    for module in ROWS.concat() {
        let path = engine("core/src").join(module);
        assert!(path.is_dir() || path.with_extension("rs").is_file(), "there is no {module}");
    }
}

#[test]
fn connectors_use_only_the_public_api() {
    assert_no_faults("connectors/src", |_, source| uses(source, &NOT_IN_CONNECTORS));
    let manifest = fs::read_to_string(engine("connectors/Cargo.toml")).unwrap();
    assert!(!manifest.contains("internals\""), "the connectors turn on `internals`");
    assert_no_faults("../connectors/kafka/src", |_, source| uses(source, &["internals"]));
}

#[test]
fn the_facade_has_no_unsafe() {
    assert_no_faults("src", |_, source| uses(source, &["unsafe"]));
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
        ("runtime/task/step.rs", "use super::super::super::sim::World;", "imports sim"),
        ("connectors/sink.rs", "use crate::{Result, io::Io};", "imports io"),
        ("dataflow/flow.rs", "use crate::Job;", "imports Job"),
        ("state/table.rs", "fn f() { unsafe { g() } }", "uses unsafe"),
        ("extra.rs", "", "is in no row"),
    ] {
        assert_eq!(core_faults(Path::new(path), source), [fault], "{path}: {source}");
    }
    for (source, fault) in [
        ("use resurge_core::{Result, internals::Pool};", "uses internals"),
        ("fn f() { resurge_core::internals::encode() }", "uses internals"),
        ("unsafe impl Send for Row {}", "uses unsafe"),
    ] {
        assert_eq!(uses(source, &NOT_IN_CONNECTORS), [fault], "{source}");
    }
}
