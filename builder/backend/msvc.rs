//! GCC's options in MSVC's words.

/// In rising order. MSVC heeds only the last that it is given.
const INSTRUCTION_SETS: [&str; 3] = ["/arch:AVX", "/arch:AVX2", "/arch:AVX512"];

/// An author's flags as MSVC takes them. Each that has no counterpart adds to `warnings`.
pub fn translate<'a>(flags: impl IntoIterator<Item = &'a str>, warnings: &mut Vec<String>) -> Vec<String> {
    let mut flags = flags.into_iter().peekable();
    let (mut translated, mut instruction_set) = (Vec::new(), None);
    while let Some(flag) = flags.next() {
        if let Some(option) = with_value(flag) {
            translated.extend(flags.next().map(|value| format!("{option}{value}")));
        } else if flag.starts_with('/') || ["-D", "-U", "-I"].iter().any(|start| flag.starts_with(start)) {
            translated.push(flag.to_owned());
        } else if let Some(level) = instruction_level(flag) {
            instruction_set = instruction_set.max(Some(level));
        } else if let Some(counterparts) = counterparts(flag) {
            translated.extend(counterparts.iter().map(|&word| word.to_owned()));
        } else {
            let value = flags.next_if(|next| !next.starts_with(['-', '/'])).map(|value| format!(" {value}"));
            warnings.push(format!("`{flag}{}` is left out: MSVC has no such option", value.unwrap_or_default()));
        }
    }
    translated.extend(instruction_set.map(|level| INSTRUCTION_SETS[level].to_owned()));
    translated
}

/// Options whose value is the next entry.
fn with_value(flag: &str) -> Option<&str> {
    match flag {
        "-D" | "-U" | "-I" => Some(flag),
        "-isystem" => Some("-I"),
        "-include" => Some("/FI"),
        _ => None,
    }
}

fn instruction_level(flag: &str) -> Option<usize> {
    match flag {
        "-mavx" | "-mf16c" => Some(0),
        "-mavx2" | "-mfma" | "-march=x86-64-v3" => Some(1),
        _ => (flag.starts_with("-mavx512") || flag == "-march=x86-64-v4").then_some(2),
    }
}

/// Empty for a flag that asks for what MSVC does anyway, or that changes nothing in the library.
fn counterparts(flag: &str) -> Option<&'static [&'static str]> {
    if let Some(year) = flag.strip_prefix("-std=c++").or_else(|| flag.strip_prefix("-std=gnu++")) {
        return match year {
            "11" | "14" => Some(&["/std:c++14"]),
            "17" | "1z" => Some(&["/std:c++17"]),
            "20" | "2a" => Some(&["/std:c++20"]),
            "23" | "2b" | "26" => Some(&["/std:c++latest"]),
            _ => None,
        };
    }
    Some(match flag {
        "-O0" | "-Og" => &["/Od"],
        "-O" | "-O1" | "-Os" | "-Oz" => &["/O1"],
        "-O2" | "-O3" => &["/O2"],
        "-Ofast" => &["/O2", "/fp:fast"],
        "-ffast-math" => &["/fp:fast"],
        "-fno-fast-math" => &["/fp:precise"],
        "-g" | "-g1" | "-g2" | "-g3" => &["/Z7"],
        "-fopenmp" => &["/openmp"],
        "-fno-rtti" => &["/GR-"],
        "-funsigned-char" => &["/J"],
        "-w" => &["/w"],
        "-Wall" => &["/W3"],
        "-Wextra" => &["/W4"],
        "-fPIC" | "-fpic" | "-pipe" | "-pthread" | "-fexceptions" | "-fno-strict-aliasing" => &[],
        _ if ["-Wno-", "-fvisibility", "-msse", "-mssse"].iter().any(|start| flag.starts_with(start)) => &[],
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_translated_or_named_in_a_warning() {
        for (given, expected, left_out) in [
            ("-O3 -std=gnu++17 -fopenmp -fPIC -Wno-psabi", "/O2 /std:c++17 /openmp", ""),
            ("-mavx512f -mfma -mavx2 -g", "/Z7 /arch:AVX512", ""),
            ("-D A=1 -DB -include x.h /fp:strict", "-DA=1 -DB /FIx.h /fp:strict", ""),
            ("--param inline=1 -march=native -O0", "/Od", "--param inline=1,-march=native"),
            ("-std=c++98 -D", "", "-std=c++98"),
        ] {
            let mut warnings = Vec::new();
            assert_eq!(translate(given.split(' '), &mut warnings).join(" "), expected);
            let named: Vec<_> = warnings.iter().filter_map(|warning| warning.split('`').nth(1)).collect();
            assert_eq!(named.join(","), left_out);
        }
    }
}
