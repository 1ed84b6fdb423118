//! Which files a folder stands for.

use super::*;

fn folder_with(names: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in names {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "key,value\n").unwrap();
    }
    folder
}

#[test]
fn a_folder_gives_its_tables_at_any_depth_in_order() {
    let tables = ["a.csv", "b/c.log.1", "no-extension"];
    let others =
        [".hidden/x.csv", "_SUCCESS", "d.csv.tmp", "README.md", "Thumbs.db", "out/part.csv"];
    let folder = folder_with(&[&others[..], &tables].concat());
    let splits = source(folder.path()).exclude(folder.path().join("out")).plan(None).unwrap();
    let found: Vec<_> = splits.iter().flat_map(Split::files).map(Position::path).collect();
    assert_eq!(found, tables.map(|name| folder.path().join(name)));
}

#[test]
fn an_empty_folder_and_a_loop_of_links_are_refused() {
    let folder = folder_with(&[]);
    let refusal = || source(folder.path()).plan(None).unwrap_err().to_string();
    assert!(refusal().contains("holds no file"));
    std::os::unix::fs::symlink(folder.path(), folder.path().join("again")).unwrap();
    assert!(refusal().contains("loop"));
}
