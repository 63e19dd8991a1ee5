//! `${VAR}` and `${VAR:-default}`. They expand inside parsed values, so no variable can inject YAML.

/// Looks a variable up.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// `$${` is a literal `${`. A default stands in for an empty variable too, and may hold variables.
pub(super) fn expand(text: &str, environment: Environment<'_>) -> Result<String, String> {
    let mut expanded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let end =
            closing_brace(after).ok_or("a `${` is never closed; close it, or write `$${` for those characters")?;
        expanded.extend([before, &value(&after[..end], environment)?]);
        rest = &after[end + 1..];
    }
    Ok(expanded + rest)
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1_usize;
    text.bytes().position(|byte| {
        depth = depth + usize::from(byte == b'{') - usize::from(byte == b'}');
        depth == 0
    })
}

fn value(reference: &str, environment: Environment<'_>) -> Result<String, String> {
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(format!("`${{{name}}}` is not a variable; write `$${{` for a literal `${{`"));
    }
    match (environment(name), default) {
        (Some(value), None) => Ok(value),
        (Some(value), Some(_)) if !value.is_empty() => Ok(value),
        (_, Some(default)) => expand(default, environment),
        (None, None) => {
            Err(format!("the environment variable `{name}` is not set; set it, or write `${{{name}:-a default}}`"))
        }
    }
}
