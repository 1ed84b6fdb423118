//! Lists of column names as they are typed: `a,b`, and `"City, State"` for a name with a comma.

/// The items of a list. A quote counts only where it encloses a whole item, or all of an item after
/// its colon; any other is part of the name.
pub(crate) fn split(mut list: &str) -> Vec<String> {
    let mut items = Vec::new();
    loop {
        let end = list.find(',').unwrap_or(list.len());
        let after_colon = || {
            let (function, _) = list[..end].split_once(':')?;
            let (name, rest) = take_quoted(&list[function.len() + 1..])?;
            Some((format!("{function}:{name}"), rest))
        };
        let plain = || (list[..end].to_owned(), &list[end..]);
        let (item, rest) = take_quoted(list).or_else(after_colon).unwrap_or_else(plain);
        items.push(item);
        let Some(rest) = rest.strip_prefix(',') else { return items };
        list = rest;
    }
}

fn take_quoted(text: &str) -> Option<(String, &str)> {
    let (mut name, mut rest) = (String::new(), text.trim_start().strip_prefix('"')?);
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        let Some(after) = after.strip_prefix('"') else {
            let after = after.trim_start();
            return (after.is_empty() || after.starts_with(',')).then_some((name, after));
        };
        name.push('"');
        rest = after;
    }
}

/// A list in which names with commas stay apart.
pub(crate) fn join(names: &[String]) -> String {
    let spelled = |name: &String| match name.contains(',') {
        true => format!("\"{}\"", name.replace('"', "\"\"")),
        false => name.clone(),
    };
    Vec::from_iter(names.iter().map(spelled)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_a_comma_in_a_name_and_are_text_elsewhere() {
        assert_eq!(split(r#"a,"City, State", "x ""y"", z""#), ["a", "City, State", r#"x "y", z"#]);
        assert_eq!(split(r#"count,sum:"Revenue, EUR""#), ["count", "sum:Revenue, EUR"]);
        assert_eq!(split(r#"5" disk,"a"b,"open"#), [r#"5" disk"#, r#""a"b"#, r#""open"#]);
        assert_eq!(join(&split(r#"a,"b,c""#)), r#"a,"b,c""#);
    }
}
