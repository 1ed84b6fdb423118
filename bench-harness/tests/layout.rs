//! The harness's modules form layers, and only the counting allocator may use `unsafe`.

use std::path::{Path, PathBuf};

/// The binary's modules, from the lowest layer up. A module may import only those before it.
const LAYERS: [&str; 5] = ["results", "host", "scenario", "peers", "commands"];
/// The modules of `peers` that every peer may use. The peers may not use each other.
const SHARED_BY_PEERS: [&str; 4] = ["child", "external", "jvm", "kafka"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// The paths in `source` that begin with `crate` or `super`, each from the crate's root.
fn imports<'a>(module: &[&'a str], source: &'a str) -> Vec<Vec<&'a str>> {
    let (code, tests) = source.split_once("#[cfg(test)]\nmod tests").unwrap_or((source, ""));
    let test_module = [module, &["tests"]].concat();
    let mut imports = Vec::new();
    for (text, module) in [(code, module), (tests, &test_module)] {
        for word in text.split(|it: char| !it.is_alphanumeric() && it != '_' && it != ':') {
            let parts: Vec<_> = word.split("::").collect();
            let supers = parts.iter().take_while(|part| **part == "super").count();
            match parts[..] {
                ["crate", _, ..] => imports.push(parts[1..].to_vec()),
                ["super", _, ..] => {
                    imports.push([&module[..module.len() - supers], &parts[supers..]].concat())
                }
                _ => {}
            }
        }
    }
    imports
}

/// The imports that break the layers. `crate::{…}` counts as one, since it hides what it imports.
fn violations(module: &[&str], source: &str) -> Vec<String> {
    let layer = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let own = layer(module[0]).unwrap_or_else(|| panic!("{} is in no layer", module[0]));
    let is_allowed = |import: &[&str]| match (module, import) {
        (["peers", from, ..], ["peers", to, ..]) => from == to || SHARED_BY_PEERS.contains(to),
        _ => layer(import[0]).is_some_and(|other| other <= own),
    };
    let imports = imports(module, source).into_iter();
    imports.filter(|import| !is_allowed(import)).map(|import| import.join("::")).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = rust_files(&root);
    assert!(files.len() > LAYERS.len());
    for file in files.iter().filter(|file| **file != root.join("main.rs")) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<_> = name.to_str().unwrap().split('/').filter(|it| *it != "mod").collect();
        let found = violations(&module, &std::fs::read_to_string(file).unwrap());
        assert!(found.is_empty(), "{} may not import {found:?}", file.display());
    }
}

#[test]
fn the_check_sees_each_way_to_break_the_layers() {
    let flink = ["peers", "flink", "driver"];
    assert!(
        violations(&flink, "use crate::peers::child::A; use super::B; crate::host::c()").is_empty()
    );
    assert_eq!(violations(&flink, "use crate::peers::timely::A;"), ["peers::timely::A"]);
    assert_eq!(violations(&flink, "use super::super::resurge::A;"), ["peers::resurge::A"]);
    assert_eq!(violations(&["host"], "super::scenario::run()"), ["scenario::run"]);
    assert_eq!(violations(&["host"], "use crate::{peers, results};").len(), 1);
}

#[test]
fn outside_the_engine_only_the_counting_allocator_and_the_kafka_calls_allow_unsafe_code() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folders = ["aggregate", "bench-harness", "cli", "connectors", "loom-tests"];
    let mut files: Vec<_> = folders.iter().flat_map(|it| rust_files(&workspace.join(it))).collect();
    let read = |file: &Path| std::fs::read_to_string(file).unwrap();
    // The workspace's lints are what deny `unsafe`, so every crate must inherit them.
    for root in files.iter().filter(|it| it.ends_with("src/lib.rs") || it.ends_with("src/main.rs"))
    {
        let manifest = root.ancestors().nth(2).unwrap().join("Cargo.toml");
        assert!(read(&manifest).contains("[lints]\nworkspace = true"), "{}", manifest.display());
    }
    files.retain(|file| !file.ends_with(file!()) && read(file).contains("unsafe_code"));
    let allowed =
        ["bench-harness/timed/workload/src/allocator.rs", "connectors/kafka/src/native/mod.rs"];
    assert_eq!(files, allowed.map(|file| workspace.join(file)));
}
