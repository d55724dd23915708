//! Reads a command: a list of arguments, which no shell ever sees.

use crate::Invalid;
use crate::yaml::Field;

/// A list, or a string that is split as a shell would split it.
pub(super) fn words(field: &Field) -> Option<Vec<String>> {
    if field.scalar().is_none() || field.is_null() {
        let items: Vec<_> = field.items().iter().map(Field::verbatim).collect();
        return items.into_iter().map(|word| word.map(str::to_owned)).collect();
    }
    field.parse(|text| {
        if text.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            let problem = format!("{} has a no-break space, which parts no words", field.name());
            return Err(Invalid::new(
                problem,
                "use plain spaces, or write the arguments as a list",
            ));
        }
        shell_words::split(text).map_err(|_| {
            let problem = format!("{} has a quote that is never closed", field.name());
            Invalid::new(problem, "close it, or write the arguments as a list")
        })
    })
}

/// Reads a program and its arguments.
pub(crate) fn read(field: &Field) -> Option<Vec<String>> {
    let words = words(field)?;
    let hint = match words.first().map(String::as_str) {
        None | Some("") => "write one, as in `[./server, --verbose]`",
        Some("CMD") => "remove `CMD`, which is Compose's notation",
        Some("CMD-SHELL") => "write `sh, -c` in place of Compose's `CMD-SHELL`",
        Some(_) => {
            let operators = ["&&", "||", "|", ">", ">>", "<", "2>&1"];
            if field.scalar().is_some() && words.iter().any(|word| operators.contains(&&**word)) {
                field.warn(
                    &format!("{} has shell operators, but no shell runs it", field.name()),
                    "write `[sh, -c, \"...\"]`, or a list if they are meant as arguments",
                );
            }
            return Some(words);
        }
    };
    field.error(&format!("{} does not start with a program", field.name()), hint);
    None
}
