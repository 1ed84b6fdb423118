//! What a restart may change about how values are read.

use super::*;

#[test]
fn a_choice_may_be_added_but_not_changed_once_rows_have_been_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "key,value\na,1\nb,2\n").unwrap();
    let plain = || source(file.path());
    let [point, comma] =
        [DecimalMark::Point, DecimalMark::Comma].map(|it| plain().decimal_mark(it));
    let [days, months] =
        [TimeFormat::DayFirst, TimeFormat::MonthFirst].map(|it| plain().time_format(it));
    let after_a_row = read_from(&plain(), None).unwrap().remove(0).1;
    let [unquoted, quoted] = [Quoting::None, Quoting::Double].map(|it| plain().quoting(it));
    for (first, other, flag) in [
        (point, comma, "--decimal point"),
        (days, months, "day-first"),
        (unquoted, quoted, "--quote none"),
    ] {
        assert!(other.plan(Some(first.plan(None).unwrap())).is_ok(), "nothing was read");
        let saved = first.plan(Some(vec![after_a_row.clone()])).unwrap();
        assert!(first.plan(Some(saved.clone())).is_ok());
        for changed in [other, plain()] {
            let error = changed.plan(Some(saved.clone())).unwrap_err();
            assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(flag));
        }
    }
}

#[test]
fn choices_are_stored_as_in_version_1() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "key,value\n").unwrap();
    let source =
        source(file.path()).decimal_mark(DecimalMark::Comma).time_format(TimeFormat::Seconds);
    let stored = postcard::to_stdvec(source.plan(None).unwrap().last().unwrap()).unwrap();
    assert_eq!(stored, b"\x02\x01\x05comma\x01\x07seconds");
}
