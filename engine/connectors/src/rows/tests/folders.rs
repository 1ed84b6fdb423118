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

#[test]
fn globs_choose_by_name_or_by_the_path_inside_the_folder() {
    let folder = folder_with(&["a.csv", "notes.txt", "old/b.csv", "x/c.csv", "x/y/d.csv"]);
    let found = |source: Result<RowSource>| {
        let splits = source.unwrap().plan(None).unwrap();
        let names = splits.iter().flat_map(Split::files).map(|it| it.path().file_stem().unwrap());
        Vec::from_iter(names.map(|name| name.to_str().unwrap())).concat()
    };
    let all = || source(folder.path());
    assert_eq!(found(all().include_glob("*.csv")), "abcd");
    assert_eq!(found(all().include_glob("x/*")), "c");
    assert_eq!(found(all().include_glob("x/**/*.csv")), "cd");
    assert_eq!(found(all().exclude_glob("*.txt").unwrap().exclude_glob("old/")), "acd");
    assert_eq!(all().include_glob("[").unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn a_file_counts_once_under_all_its_names_and_its_copy_counts_too() {
    let folder = folder_with(&["a.csv", "copy.csv"]);
    let path = |name| folder.path().join(name);
    fs::hard_link(path("a.csv"), path("hard.csv")).unwrap();
    std::os::unix::fs::symlink(path("a.csv"), path("soft.csv")).unwrap();
    let splits = RowSource::new([path(""), path("a.csv")], ["key"]).plan(None).unwrap();
    let found: Vec<_> = splits.iter().flat_map(Split::files).map(Position::path).collect();
    assert_eq!(found, [path("a.csv"), path("copy.csv")]);
}

#[test]
fn a_half_read_file_resumes_under_another_name_or_is_skipped_on_request() {
    let folder = folder_with(&[]);
    let source = source(folder.path());
    fs::write(folder.path().join("a"), "key,value\na,1\nb,2\n").unwrap();
    let saved = read_from(&source, None).unwrap().remove(0).1;
    fs::rename(folder.path().join("a"), folder.path().join("b")).unwrap();
    assert_eq!(texts(read_from(&source, Some(saved.clone())).unwrap()), ["3:b|2"]);

    fs::remove_file(folder.path().join("b")).unwrap();
    let error = source.plan(Some(vec![saved.clone()])).unwrap_err();
    assert!(error.hint().unwrap().contains("--skip-missing"));
    assert!(source.skip_missing(true).plan(Some(vec![saved])).unwrap().is_empty());
}

#[test]
fn without_following_a_file_that_is_rotated_after_the_start_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (folder.path().join("app.log"), folder.path().join("other"));
    let source = source(&path);
    let plan = || {
        fs::write(&path, "key,value\na,1\n").unwrap();
        source.plan(None).unwrap()[0].files().next().unwrap().clone()
    };
    let refusal = |file: &Position| source.planned.open(file).err().map(|error| error.to_string());

    let file = plan();
    fs::write(&path, "key,value\na,1\nb,2\n").unwrap();
    assert_eq!(refusal(&file), None);
    fs::write(&path, "key,value\n").unwrap();
    assert!(refusal(&file).unwrap().contains("replaced or truncated"));
    fs::write(&other, "key,value\na,1\nb,2\n").unwrap();
    fs::rename(&other, &path).unwrap();
    assert!(refusal(&file).unwrap().contains("replaced or truncated"));

    let open = source.planned.open(&plan()).unwrap();
    fs::write(&path, "key,value\n").unwrap();
    let error = Input::open(file, open, &source, &|| Ok(())).err().unwrap();
    assert!(error.to_string().contains("truncated or rewritten while it was being read"));
}
