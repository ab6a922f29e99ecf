//! Makes the names that compilers write readable.

use cpp_demangle::DemangleOptions;

/// Template arguments that are nested more deeply than this are left as they are.
const MAX_NESTING: u32 = 32;

/// A function's or a variable's name, from its symbol.
pub fn demangle(symbol: &str) -> String {
    demangled(symbol).unwrap_or_else(|| without_suffixes(symbol).trim_start_matches("__GI_").to_owned())
}

/// A variable's name, from its symbol. Rust's `thread_local!` nests a variable of its own within the name
/// that the user wrote, and that suffix is left out.
pub fn variable(symbol: &str) -> String {
    let name = demangle(symbol);
    match name.split_once("::{") {
        Some((written, _)) if name.ends_with("VAL") => written.to_owned(),
        _ => name,
    }
}

/// The class that a vtable's symbol belongs to, or `None` for any other symbol.
pub fn class_of_vtable(symbol: &str) -> Option<String> {
    let name = demangle_cpp(without_suffixes(symbol))?;
    Some(name.strip_prefix("vtable for ")?.to_owned())
}

/// The demangled name, or `None` if the symbol is mangled neither as Rust nor as C++.
pub fn demangled(symbol: &str) -> Option<String> {
    if let Some((coroutine, _)) = coroutine_of(symbol) {
        return Some(coroutine);
    }
    demangle_rust(symbol).or_else(|| demangle_cpp(without_suffixes(symbol)))
}

/// Recognizes the frame type and the body of a coroutine, which gcc names with the coroutine's symbol and
/// `.Frame`. The result is the coroutine's name and the text that follows `.Frame`.
fn coroutine_of(name: &str) -> Option<(String, &str)> {
    let (before, after) = name.split_once(".Frame")?;
    Some((demangle_cpp(&before[before.rfind("_Z")?..])?, after))
}

/// A C++ function's full name with its parameters, as other tools print it.
pub fn with_parameters(symbol: &str) -> Option<String> {
    parse_cpp(without_suffixes(symbol))?.demangle().ok()
}

fn parse_cpp(symbol: &str) -> Option<cpp_demangle::Symbol<&str>> {
    // Without this test, a C function called `f` would be read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    cpp_demangle::Symbol::new(symbol).ok()
}

/// Leaves out a symbol's version, and the suffixes that compilers add to a copy or a part of a function, such
/// as `.isra.0`, `.cold` and `.llvm.123`.
fn without_suffixes(symbol: &str) -> &str {
    symbol.split(['@', '.']).next().filter(|stem| !stem.is_empty()).unwrap_or(symbol)
}

fn demangle_rust(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    let name = format!("{demangled:#}");
    // A C++ variable's symbol also reads as Rust's legacy mangling, but has no hash to leave out.
    if symbol.starts_with("_Z") && name == demangled.to_string() {
        return None;
    }
    // A dot in the last segment begins a compiler's suffix, such as `.cold`.
    let last_segment = name.rfind([':', '>', '}']).unwrap_or(0);
    let end = name[last_segment..].find('.').map_or(name.len(), |dot| last_segment + dot);
    let name = &name[..end];
    // The newer mangling writes `<Type>::method` where the older writes `Type::method`.
    if let Some((inside, rest)) = name.strip_prefix('<').and_then(split_arguments)
        && let [self_type] = inside[..]
        && self_type.starts_with(char::is_alphabetic)
        && !self_type.contains(" as ")
    {
        return Some(format!("{self_type}{rest}"));
    }
    Some(name.to_owned())
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    let parsed = parse_cpp(symbol)?;
    let options = DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    Some(tidy_cpp(&parsed.demangle_with_options(&options).ok()?))
}

/// Splits what follows a `<` into the arguments and what follows the matching `>`.
pub fn split_arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let mut arguments = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    for (at, letter) in text.char_indices() {
        match letter {
            '<' | '(' | '[' | '{' => depth += 1,
            // The arrow of a function type closes no bracket.
            '>' if text[..at].ends_with('-') => {}
            ',' | '>' if depth == 0 => {
                arguments.push(text[start..at].trim());
                start = at + 1;
                if letter == '>' {
                    return Some((arguments, &text[start..]));
                }
            }
            '>' | ')' | ']' | '}' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Rewrites every `template<arguments>` in a name, innermost first. `edit` is given all that
/// precedes the `<`, and returns whether the arguments are still to be written.
fn rewrite(name: &str, edit: &impl Fn(&mut String, &mut Vec<String>) -> bool, depth: u32) -> String {
    let mut out = String::new();
    let mut rest = name;
    while let Some((head, tail)) = rest.split_once('<') {
        out += head;
        let is_operator = out.trim_end_matches('<').ends_with("operator");
        let split = if is_operator || depth >= MAX_NESTING { None } else { split_arguments(tail) };
        let Some((arguments, after)) = split else {
            out.push('<');
            rest = tail;
            continue;
        };
        let mut arguments = arguments.iter().map(|argument| rewrite(argument, edit, depth + 1)).collect();
        if edit(&mut out, &mut arguments) {
            out += &format!("<{}>", arguments.join(", "));
        }
        rest = after;
    }
    out + rest
}

/// Leaves out inline namespaces, ABI tags and default template arguments.
pub fn tidy_cpp(name: &str) -> String {
    const SPELLINGS: [(&str, &str); 11] = [
        ("__cxx11::", ""),
        ("std::__1::", "std::"),
        ("(anonymous namespace)::", ""),
        ("long long unsigned int", "unsigned long long"),
        ("long unsigned int", "unsigned long"),
        ("short unsigned int", "unsigned short"),
        ("long int", "long"),
        ("short int", "short"),
        (" *", "*"),
        (" &", "&"),
        (", (__gnu_cxx::_Lock_policy)2", ""),
    ];
    if !name.contains('<')
        && let Some((coroutine, after)) = coroutine_of(name)
    {
        return format!("coroutine {coroutine}{}", after.replace(' ', ""));
    }
    let mut name = SPELLINGS.iter().fold(name.to_owned(), |name, (long, short)| name.replace(long, short));
    while let Some((before, after)) = name.split_once("[abi:") {
        name = format!("{before}{}", after.split_once(']').map_or("", |(_, rest)| rest));
    }
    rewrite(&name, &shorten_standard_template, 0)
}

/// Drops the default arguments of a standard C++ template, and turns `basic_string<char>` into `string`. It
/// is an `edit` for [`rewrite`].
fn shorten_standard_template(head: &mut String, arguments: &mut Vec<String>) -> bool {
    const DEFAULTS: [&str; 6] =
        ["allocator<", "char_traits<", "less<", "hash<", "equal_to<", "default_delete<"];
    const ALIASES: [(&str, &str); 2] = [("basic_string", "string"), ("basic_string_view", "string_view")];
    let template = head.rsplit([' ', '(']).next().unwrap_or_default();
    // In `pair<int, std::less<int>>` or in a user's own template, such an argument is no default.
    if !template.starts_with("std::") || matches!(template, "std::pair" | "std::tuple") {
        return true;
    }
    let is_default = |argument: &String| {
        let Some(name) = argument.strip_prefix("std::") else { return false };
        DEFAULTS.iter().any(|start| name.starts_with(start))
    };
    while arguments.len() > 1 && arguments.last().is_some_and(is_default) {
        arguments.pop();
    }
    if arguments[..] == ["char"]
        && let Some((long, short)) = ALIASES.into_iter().find(|(long, _)| head.ends_with(long))
    {
        head.replace_range(head.len() - long.len().., short);
        return false;
    }
    true
}

/// Leaves out the standard library's paths and default arguments: `Vec<String>`.
pub fn tidy_rust(name: &str) -> String {
    let is_path = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | ':');
    let words = name.split_inclusive(|letter| !is_path(letter)).map(|word| match word.split_once("::") {
        Some(("std" | "alloc" | "core", _)) => word.rsplit("::").next().unwrap_or(word),
        _ => word,
    });
    let edit = |_: &mut String, arguments: &mut Vec<String>| {
        while arguments.len() > 1
            && arguments.last().is_some_and(|last| last == "Global" || last == "RandomState")
        {
            arguments.pop();
        }
        true
    };
    rewrite(&words.collect::<String>(), &edit, 0)
}

/// Leaves `std::` out of a type's name, as in `vector<std::string>`. It stays before `string`, which people
/// commonly write with its namespace.
pub fn without_std(name: &str) -> String {
    let mut parts = name.split("std::");
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_other_namespace = out.ends_with(|letter: char| letter.is_alphanumeric() || letter == ':');
        if is_other_namespace || part.starts_with("string") {
            out += "std::";
        }
        out += part;
    }
    out
}

/// The crate or namespace that a function belongs to. For `<X as Trait>::f` it is that of `X`, or that of the
/// trait if `X` is a parameter or a primitive.
pub fn outermost_namespace(function: &str) -> Option<&str> {
    let (before, _) = function.split_once("::")?;
    let is_template_argument = !function.starts_with('<') && before.contains('<');
    if is_template_argument {
        return None;
    }
    before.rsplit(['<', ' ', '&', '[', '(']).next()
}

/// Leaves out what Rust appends to a function's name for the closures and futures within it.
pub fn without_closures(function: &str) -> &str {
    let Some((outer, inner)) = function.rsplit_once("::{") else { return function };
    let is_last_segment = inner.ends_with('}') && !inner.contains([':', '<']);
    let is_closure = ["{closure}", "closure#", "async_"].iter().any(|kind| inner.starts_with(kind));
    if is_last_segment && is_closure { without_closures(outer) } else { function }
}

/// A name up to its first template or generic argument.
pub fn stem(name: &str) -> &str {
    name.split('<').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_they_were_written() {
        for (symbol, name) in [
            ("f", "f"),
            ("grow.isra.0.cold", "grow"),
            ("__GI___strdup", "__strdup"),
            ("fopen@@GLIBC_2.2.5", "fopen"),
            ("_Z10log_eventsv", "log_events"),
            ("_ZN2ns5Class6methodEi.constprop.0", "ns::Class::method"),
            ("_ZN2ns7g_cacheB5cxx11E", "ns::g_cache"),
            ("_ZN12_GLOBAL__N_14loadEv", "load"),
            ("_ZNSt6vectorI3RowSaIS0_EE7reserveEm", "std::vector<Row>::reserve"),
            ("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_createERmm", "std::string::_M_create"),
            ("_ZN3app6handleEPZNS_6handleEiE22_ZN3app6handleEi.Frame.actor", "app::handle"),
            ("_ZN3app4load17h0123456789abcdefE.llvm.42", "app::load"),
            ("_RNvMNtCs1234_3app5storeNtB2_5Store4grow", "app::store::Store::grow"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn only_default_arguments_are_left_out() {
        let map =
            "std::map<long int, A*, std::less<long int>, std::allocator<std::pair<long int const, A*> > >";
        assert_eq!(tidy_cpp(map), "std::map<long, A*>");
        assert_eq!(tidy_cpp("app::_ZN3app6handleEi.Frame"), "coroutine app::handle");
        assert_eq!(
            tidy_cpp("std::set<int, std::greater<int>, std::allocator<int> >"),
            "std::set<int, std::greater<int>>"
        );
        assert_eq!(
            tidy_cpp("Table<int, std::less<int> >::operator<<"),
            "Table<int, std::less<int>>::operator<<"
        );
        assert_eq!(
            tidy_rust("alloc::vec::Vec<(app::Id, alloc::string::String), alloc::alloc::Global>"),
            "Vec<(app::Id, String)>"
        );
        assert_eq!(tidy_rust("Box<fn(u8) -> u8, alloc::alloc::Global>"), "Box<fn(u8) -> u8>");
    }
}
