use super::*;

/// A part of task 0, read as from a checkpoint, since only the engine can construct one.
fn part(output: usize, run: u64, number: u64, bytes: u64) -> Part {
    postcard::from_bytes(&postcard::to_stdvec(&(output, run, 0, number, bytes)).unwrap()).unwrap()
}

/// A folder in which `parts` are sealed and not yet published.
fn folder_with(parts: &[Part]) -> (tempfile::TempDir, Folder) {
    let scratch = tempfile::tempdir().unwrap();
    let mut folder = Folder::new(scratch.path().to_owned(), "txt");
    folder.add_subfolder("side");
    for part in parts {
        fs::write(folder.pending_path(part.id), vec![b'x'; part.bytes as usize]).unwrap();
    }
    (scratch, folder)
}

fn listing(folder: &Path) -> Vec<String> {
    names_in(folder, "").unwrap().into_iter().collect()
}

#[test]
fn a_restore_publishes_listed_parts_and_sweeps_the_rest() {
    let parts = [part(0, 1, 0, 3), part(1, 1, 0, 2), part(0, 1, 1, 5)];
    let (scratch, folder) = folder_with(&parts);
    for _ in 0..2 {
        folder.restore(Some(&parts[..2])).unwrap();
        assert_eq!(listing(scratch.path()), ["part-000001-0000-000000000.txt", "side"]);
        assert_eq!(listing(&scratch.path().join("side")), ["part-000001-0000-000000000.txt"]);
    }
}

#[test]
fn a_published_file_is_never_replaced() {
    let parts = [part(0, 1, 0, 3)];
    let (_scratch, folder) = folder_with(&parts);
    fs::write(folder.published_path(parts[0].id), "old").unwrap();
    assert_eq!(folder.publish(&parts).unwrap_err().kind(), ErrorKind::Mismatch);
    assert_eq!(fs::read(folder.published_path(parts[0].id)).unwrap(), b"old");
}

#[test]
fn a_missing_or_short_pending_file_fails_with_its_name() {
    let (_scratch, folder) = folder_with(&[part(0, 1, 0, 2)]);
    for listed in [part(0, 1, 0, 3), part(0, 1, 1, 3)] {
        let error = folder.restore(Some(&[listed])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains(folder.pending_path(listed.id).to_str().unwrap()));
    }
}

#[test]
fn parts_published_after_the_restored_checkpoint_are_refused() {
    let parts = [part(0, 1, 7, 1), part(0, 2, 0, 1), part(0, 2, 1, 1)];
    let (_scratch, folder) = folder_with(&parts);
    folder.publish(&parts).unwrap();
    for too_old in [None, Some(&parts[..1]), Some(&parts[1..2]), Some(&[part(0, 2, 1, 0)])] {
        assert_eq!(folder.restore(too_old).unwrap_err().kind(), ErrorKind::Mismatch);
    }
    for newest in [parts[2], part(0, 2, 2, 0), part(0, 3, 0, 0)] {
        folder.restore(Some(&[newest])).unwrap();
    }
}

#[test]
fn a_second_job_cannot_take_the_folder() {
    let (scratch, first) = folder_with(&[]);
    first.restore(None).unwrap();
    let second = Folder::new(scratch.path().to_owned(), "txt");
    assert_eq!(second.restore(None).unwrap_err().kind(), ErrorKind::Locked);
}

#[test]
fn a_job_that_goes_back_keeps_newer_parts_and_numbers_its_own_above_them() {
    let parts = [part(1, 7, 0, 1)];
    let (_scratch, folder) = folder_with(&parts);
    folder.publish(&parts).unwrap();
    folder.restore(Some(&[])).unwrap();
    assert!(folder.published_path(parts[0].id).exists());
    assert_eq!([1, 9].map(|run| folder.run_number(run)), [8, 9]);
}
